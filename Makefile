PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

# A variable's value if it was given on the command line, so that none in the environment counts.
given = $(if $(filter command line,$(origin $1)),$($1))
aws_option = $(if $(call given,$1),'--aws-$2=$($1)')

# Nothing that make starts may reach the user's own cluster or, but for a confirmed test-aws, a real AWS account.
ifneq ($(MAKECMDGOALS) $(call given,I_ACCEPT_THE_COST),test-aws yes)
export AWS_EC2_METADATA_DISABLED := true
export AWS_ACCESS_KEY_ID := testing
export AWS_SECRET_ACCESS_KEY := testing
export AWS_ENDPOINT_URL := http://127.0.0.1:9
export AWS_CONFIG_FILE := /dev/null
export AWS_SHARED_CREDENTIALS_FILE := /dev/null
unexport AWS_PROFILE AWS_SESSION_TOKEN AWS_REGION AWS_DEFAULT_REGION
endif
export KUBECONFIG := /dev/null
# Tests start hundreds of processes, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install demo test test-oldest test-unit test-slow test-node test-aws crashtest soak bench kind manifests reference docs lint format constraints

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-12s %s\n", $$1, $$2 }' Makefile
	@echo; echo 'Benchmarks: $(BENCHMARKS)'

install: $(READY) ## Set up .venv, with the reconciler command in it

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY) ## Kill the operator on a local cluster, and check that nothing leaks
	$(BIN)/reconciler demo

test: $(READY) ## Run the test suite, on a real API server
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow'

test-oldest: $(READY) ## Run the suite on the oldest supported Kubernetes
	RECONCILER_BINARIES=$$($(BIN)/python -c 'from reconciler.testing.cluster.binaries import find_binaries as find; print(find(version="1.30"))') \
		$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow'

# With no binaries to be found, a test that starts a cluster and lacks the mark fails.
test-unit: $(READY) ## Run the tests that need no cluster
	RECONCILER_BINARIES=/nonexistent $(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow and not cluster'

test-slow: $(READY) ## Run the long tests, which include the guides
	$(BIN)/pytest --numprocesses 3 -m slow

test-node: $(READY) ## Test the image in Pods on a real node
	RECONCILER_TEST_NODE='$(call given,NODE)' $(BIN)/pytest tests/node --verbose

# Short tracebacks, because long ones show arguments, and some of those are credentials.
test-aws: $(READY) ## Check the EC2 simulator's assumptions; see CONTRIBUTING.md for a real account
	$(BIN)/pytest tests/aws -vv -ra --tb=short $(strip \
		$(call aws_option,ACCOUNT,account) $(call aws_option,I_ACCEPT_THE_COST,i-accept-the-cost) \
		$(call aws_option,REGION,region) $(call aws_option,AMI,ami) $(call aws_option,SUBNET,subnet) \
		$(call aws_option,HOST_TYPE,host-type) $(call aws_option,READ_LAG,read-lag) \
		$(call aws_option,RESERVATION,reservation) $(call aws_option,DEDICATED,dedicated) \
		$(call aws_option,ROLE,role) $(call aws_option,EXTERNAL_ID,external-id))

# examples/postgres is left out, since it needs a server.
ALL_SCENARIOS := examples/crashtests/*.yaml $(foreach each,website mirror application versions chart external patches,examples/$(each)/crashtest.yaml)

# Each job's control plane is mostly idle, and spends less on Go's scheduler and collector with these settings.
crashtest: $(READY) ## Run the crash trials. SCENARIOS="FILE...", SHARD=2/4 and JOBS=6 are optional
	GOMAXPROCS=1 GOGC=400 $(BIN)/reconciler crashtest $(or $(call given,SCENARIOS),$(ALL_SCENARIOS)) --faults all \
		--shard $(or $(call given,SHARD),1/1) --jobs $(or $(call given,JOBS),4)

soak: $(READY) ## Churn owners under faults for an hour
	$(BIN)/python -m benchmarks.soak

# A benchmark is a module of benchmarks/ that can be run as a program.
BENCHMARKS = compare $(subst _,-,$(basename $(notdir $(shell grep -l '^if __name__ == "__main__"' benchmarks/*.py))))
BENCHMARK = $(or $(call given,NAME),compare)

bench: $(READY) ## Compare with kopf, or run another benchmark: NAME=rollout, with optional ARGS="..."
	$(if $(filter-out $(BENCHMARKS),$(BENCHMARK)),$(error There is no benchmark "$(BENCHMARK)". NAME is one of: $(BENCHMARKS)))
	$(BIN)/python -m benchmarks.$(subst -,_,$(BENCHMARK)) $(call given,ARGS)

kind: ## Build the image, and run the operator in a kind cluster
	deploy/kind/up.sh

manifests: $(READY) ## Write the kustomize base and the Helm chart
	$(BIN)/python deploy/generate.py

reference: $(READY) ## Write the generated pages of docs/reference
	$(BIN)/python -m tools.reference

docs: $(READY) ## Build the manual as a site, in build/site
	$(BIN)/python -m tools.site

lint: $(READY) ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY) ## Format the code, and fix what ruff can
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

constraints: ## Pin new dependencies of pyproject.toml, and keep the other pins
	printf '%s\n' uv hatchling | $(BIN)/uv pip compile --quiet pyproject.toml - --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt
