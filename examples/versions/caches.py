"""A resource that has moved from v1 to v2, with admission. `caches_v1.py` is the release before."""

from typing import Annotated

import caches_v1 as v1
from pydantic import Field

from adapters.kubernetes import Manifests
from reconciler import AdmissionContext, Controller, CustomResource, Immutable, Invalid, Model, Object, Operator


class Memory(Model):
    mebibytes: Annotated[int, Field(ge=1)]
    """How much the cache may hold."""
    eviction: str = "lru"
    """What goes when it is full. v1 has no such field."""


class CacheSpec(Model):
    memory: Memory
    """The size, and what happens at it."""
    engine: Annotated[str, Immutable] = "valkey"
    """The server."""


class Cache(CustomResource, group="example.com", version="v2"):
    spec: CacheSpec


caches = Controller(Cache, adapter=Manifests("v1/ConfigMap"))


def up(old: v1.Cache) -> CacheSpec:
    return CacheSpec(memory=Memory(mebibytes=old.spec.megabytes), engine=old.spec.engine)


def down(new: Cache) -> v1.CacheSpec:
    return v1.CacheSpec(megabytes=new.spec.memory.mebibytes, engine=new.spec.engine)


caches.version(v1.Cache, up=up, down=down)


@caches.mutate
def label_the_creator(cache: Cache, context: AdmissionContext[Cache]) -> None:
    if not context.old:
        cache.metadata.annotations["example.com/created-by"] = context.user


@caches.validate
def never_shrinks(cache: Cache, context: AdmissionContext[Cache]) -> None:
    if context.old and cache.spec.memory.mebibytes < context.old.spec.memory.mebibytes:
        raise Invalid("spec.memory.mebibytes", "cannot shrink")


@caches.component()
def settings(cache: Cache) -> Object:
    data = {"maxmemory": f"{cache.spec.memory.mebibytes}mb", "eviction": cache.spec.memory.eviction}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": cache.metadata.name}, "data": data}


if __name__ == "__main__":
    Operator("caches", caches).main()
