"""The shipped operator's controllers under another API group: `python -m controllers.demo.isolated`.

An operator that is already on the cluster serves every namespace. If the demo used the real kinds, that operator would
reconcile them while the demo's process is dead, and buy real hosts. Kinds in another group are invisible to it.
"""

import json
import os
from contextlib import AbstractAsyncContextManager

from adapters.aws.pool.adapter import Machines
from adapters.kubernetes import Manifests
from controllers.controlplane import api as planes_api
from controllers.controlplane.blueprint import CompiledBlueprint
from controllers.controlplane.rendering import Rendering
from controllers.nodepool import api as pools_api
from controllers.nodepool.controller import machines, observe_options
from reconciler import Component, Context, Controller, Operator, Runtime, TerminalError

GROUP_VARIABLE = "RECONCILER_DEMO_GROUP"
EC2_VARIABLE = "RECONCILER_DEMO_EC2"
"""The environment that reaches the simulated EC2, as JSON."""
VERSION = "v1alpha1"


class _SimulatedMachines(Machines):
    def connect(self, runtime: Runtime) -> AbstractAsyncContextManager[None]:  # type: ignore[override]
        # Switch only now: a kubeconfig for EKS needed the user's own AWS settings to sign in to the cluster.
        simulated = json.loads(os.environ[EC2_VARIABLE])
        for name in list(os.environ):
            if name.startswith("AWS_") or name.lower().endswith("_proxy"):
                del os.environ[name]
        os.environ.update(simulated)
        return super().connect(runtime)


def build_operator(group: str) -> Operator:
    class Blueprint(planes_api.Blueprint, group=group, version=VERSION, namespaced=False):
        pass

    class ControlPlane(planes_api.ControlPlane, group=group, version=VERSION):
        pass

    class NodePool(pools_api.NodePool, group=group, version=VERSION):
        pass

    planes = Controller(ControlPlane, adapter=Manifests())

    @planes.components
    async def from_blueprint(plane: ControlPlane, context: Context) -> list[Component]:
        blueprint = await context.get(str(Blueprint.definition.kind.name), plane.spec.blueprint)
        if blueprint is None:
            raise TerminalError(f"there is no Blueprint named {plane.spec.blueprint}")
        return Rendering(CompiledBlueprint(Blueprint.model_validate(blueprint).spec), plane).components()

    pools = Controller(NodePool, adapter=_SimulatedMachines(NodePool.definition.kind, observe_options))
    pools.component()(machines.render.function)
    return Operator("reconciler-demo", planes, Controller(Blueprint), pools)


if __name__ == "__main__":
    build_operator(os.environ[GROUP_VARIABLE]).main()
