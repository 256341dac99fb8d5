#!/usr/bin/env bash
# Runs the operator and a simulated EC2 in a kind cluster, and applies the examples. Running it again updates them.
set -euo pipefail
cd "$(dirname "$0")/../.."

cluster=reconciler
image=reconciler:dev
# A file of its own, so that the user's kubeconfig is neither read nor changed.
export KUBECONFIG="${KIND_KUBECONFIG:-$PWD/deploy/kind/kubeconfig}"

for program in docker kind kubectl; do
    if ! command -v "$program" >/dev/null; then
        echo "error: $program is not on the PATH; this needs docker, kind and kubectl" >&2
        exit 1
    fi
done

docker build --file deploy/Dockerfile --tag "$image" .
if grep -qx "$cluster" <<<"$(kind get clusters)"; then
    kind export kubeconfig --name "$cluster"
else
    kind create cluster --name "$cluster" --config deploy/kind/cluster.yaml --wait 5m
fi
kind load docker-image "$image" --name "$cluster"

running=$(kubectl get deployment reconciler --namespace reconciler-system --ignore-not-found --output name)
kubectl apply --server-side --force-conflicts --kustomize deploy/kind
if [[ -n $running ]]; then
    # The tag is the same as before, so only new Pods get the new image.
    kubectl rollout restart deployment reconciler --namespace reconciler-system
fi
kubectl wait --for condition=Established --timeout 1m crd/{awsaccounts,blueprints,blueprintrevisions,controlplanes,nodepools}.reconciler.dev
kubectl rollout status deployment reconciler --namespace reconciler-system --timeout 5m

kubectl apply --server-side --force-conflicts --namespace default \
    --filename controllers/demo/shop.yaml --filename controllers/demo/virt.yaml
kubectl wait --for condition=Ready --timeout 5m --namespace default controlplane/acme rnp/virt

printf '\nTo look around:  export KUBECONFIG=%q\n' "$KUBECONFIG"
printf 'To remove it:    kind delete cluster --name %s\n' "$cluster"
