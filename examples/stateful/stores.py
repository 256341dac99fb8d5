"""A database with a generated password and a claim. No crash changes the one or deletes the other."""

import secrets

from adapters.kubernetes import Manifests
from reconciler import Controller, CustomResource, Model, Operator


class StoreSpec(Model):
    image: str
    """The database's image."""


class Store(CustomResource, group="example.com", version="v1"):
    spec: StoreSpec


stores = Controller(Store, adapter=Manifests("v1/Secret", "v1/PersistentVolumeClaim", "apps/v1/Deployment"))


@stores.component()
def database(store: Store) -> list[dict]:
    name = store.metadata.name
    metadata, labels = {"name": name}, {"store": name}
    once = metadata | {"annotations": {"reconciler.dev/generate-once": "PASSWORD"}}
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    container = {
        "name": "main",
        "image": store.spec.image,
        "envFrom": [{"secretRef": {"name": name}}],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    pod = {"containers": [container], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]}
    deployment = {
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
    }
    return [
        {"apiVersion": "v1", "kind": "Secret", "metadata": once, "stringData": {"PASSWORD": secrets.token_hex()}},
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": claim},
        {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": deployment},
    ]


if __name__ == "__main__":
    Operator("stores", stores).main()
