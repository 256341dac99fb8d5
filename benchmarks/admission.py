"""What a validating webhook adds to a write: `python -m benchmarks.admission`."""

import statistics
import sys
import time

import anyio

from benchmarks.rig import fresh_rig, until_idle
from reconciler import AdmissionContext, ApiError, Client, Controller, CustomResource, Invalid, Model, Operator

REQUESTS = 1_000


class Spec(Model):
    size: int


class Guarded(CustomResource, group="bench.reconciler.dev", version="v1"):
    spec: Spec


class Unguarded(CustomResource, group="bench.reconciler.dev", version="v1"):
    spec: Spec


guarded = Controller(Guarded)


@guarded.validate
def positive(owner: Guarded, context: AdmissionContext[Guarded]) -> None:
    if owner.spec.size < 1:
        raise Invalid("spec.size", "must be positive")


async def milliseconds(client: Client, kind: str, size: int = 1) -> float:
    """A dry run goes through admission, and leaves out etcd's noise."""
    head = {"apiVersion": "bench.reconciler.dev/v1", "kind": kind, "metadata": {"name": "a", "namespace": "default"}}
    began = time.perf_counter()
    await client.create(head | {"spec": {"size": size}}, dry_run=True)
    return (time.perf_counter() - began) * 1000


async def measure() -> None:
    async with fresh_rig() as rig:
        rig.install_crds("benchmarks.admission")
        with rig.start("benchmarks.admission", "run") as process:
            with anyio.fail_after(60):
                while True:
                    try:
                        await milliseconds(rig.client, "Guarded", 0)
                    except ApiError as error:
                        if "must be positive" in str(error):
                            break
                    await anyio.sleep(0.2)
            await until_idle(process)
            pairs = [[await milliseconds(rig.client, k) for k in ("Guarded", "Unguarded")] for _ in range(REQUESTS)]
    with_hook, without = map(statistics.median, zip(*pairs, strict=True))
    print(f"a create takes {without:.2f} ms, and {with_hook:.2f} ms with a webhook: {with_hook - without:.2f} ms more")


if __name__ == "__main__":
    if sys.argv[1:]:
        Operator("guard", guarded, Controller(Unguarded)).main()
    anyio.run(measure)
