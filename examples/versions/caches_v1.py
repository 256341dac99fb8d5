"""The first release of the operator in `caches.py`. Only its model is still in use."""

from reconciler import Controller, CustomResource, Model, Operator


class CacheSpec(Model):
    megabytes: int
    """How much the cache may hold."""
    engine: str = "valkey"
    """The server."""


class Cache(CustomResource, group="example.com", version="v1"):
    spec: CacheSpec


if __name__ == "__main__":
    Operator("caches", Controller(Cache)).main()
