"""For a crash scenario's `preload`: importing this loads the built-in controllers, and builds their models."""

from controllers.main import operator

for _controller in operator.controllers:
    _controller.owner.model_rebuild()
