"""For a crash scenario's `preload`: importing this loads the built-in controllers, and builds their models."""

from adapters.aws.spec import compile_rules
from controllers.main import build_cli, operator

build_cli()
compile_rules()
for _controller in operator.controllers:
    _controller.owner.model_rebuild()
