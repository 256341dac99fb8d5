"""For a crash scenario's `preload`: importing this loads the built-in controllers, and builds their models."""

from adapters.aws.spec import compile_rules
from controllers.controlplane.api import BlueprintSpec, BlueprintStatus, ControlPlaneStatus, Served
from controllers.main import build_cli, operator

build_cli()
compile_rules()
for _controller in operator.controllers:
    _controller.owner.model_rebuild()
# These are also used by themselves, which takes a validator of their own.
for _model in (BlueprintSpec, BlueprintStatus, ControlPlaneStatus, Served):
    _model.model_rebuild()
