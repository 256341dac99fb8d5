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

.PHONY: install demo test test-oldest test-unit test-slow test-node test-aws crashtest kind bench soak ec2-calls rollout-cost admission-cost rest-cost chart-cost manifests lint format constraints

install: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	test -x $(BIN)/uv || $(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/reconciler demo

test: $(READY)
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow'

test-oldest: $(READY)
	RECONCILER_BINARIES=$$($(BIN)/python -c 'from reconciler.testing.cluster.binaries import find_binaries as find; print(find(version="1.30"))') \
		$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'not slow'

# With no binaries to be found, a test that starts a cluster and lacks the mark fails.
test-unit: $(READY)
	RECONCILER_BINARIES=/nonexistent $(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow and not cluster'

test-slow: $(READY)
	$(BIN)/pytest --numprocesses 3 -m slow

test-node: $(READY)
	RECONCILER_TEST_NODE='$(call given,NODE)' $(BIN)/pytest tests/node --verbose

# Short tracebacks, because long ones show arguments, and some of those are credentials.
test-aws: $(READY)
	$(BIN)/pytest tests/aws -vv -ra --tb=short $(strip \
		$(call aws_option,ACCOUNT,account) $(call aws_option,I_ACCEPT_THE_COST,i-accept-the-cost) \
		$(call aws_option,REGION,region) $(call aws_option,AMI,ami) $(call aws_option,SUBNET,subnet) \
		$(call aws_option,HOST_TYPE,host-type) $(call aws_option,READ_LAG,read-lag) \
		$(call aws_option,RESERVATION,reservation) $(call aws_option,DEDICATED,dedicated) \
		$(call aws_option,ROLE,role) $(call aws_option,EXTERNAL_ID,external-id))

# examples/postgres is left out, since it needs a server.
ALL_SCENARIOS := examples/crashtests/*.yaml $(foreach each,website mirror application versions chart external,examples/$(each)/crashtest.yaml)

# Each job's control plane is mostly idle, and spends less on Go's scheduler and collector with these settings.
crashtest: $(READY)
	GOMAXPROCS=1 GOGC=200 $(BIN)/reconciler crashtest $(or $(call given,SCENARIOS),$(ALL_SCENARIOS)) --faults all \
		--shard $(or $(call given,SHARD),1/1) --jobs $(or $(call given,JOBS),4)

kind:
	deploy/kind/up.sh

bench: $(READY)
	$(BIN)/python -m benchmarks.compare

soak: $(READY)
	$(BIN)/python -m benchmarks.soak

ec2-calls: $(READY)
	$(BIN)/python -m benchmarks.ec2_calls

rollout-cost: $(READY)
	$(BIN)/python -m benchmarks.rollout

admission-cost: $(READY)
	$(BIN)/python -m benchmarks.admission

rest-cost: $(READY)
	$(BIN)/python -m benchmarks.at_rest

chart-cost: $(READY)
	$(BIN)/python -m benchmarks.charts $(call given,CHART) $(call given,VALUES)

manifests: $(READY)
	$(BIN)/python deploy/generate.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

# Pins whatever pyproject.toml newly asks for, and keeps the other pins.
constraints:
	printf '%s\n' uv hatchling | $(BIN)/uv pip compile --quiet pyproject.toml - --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt
