"""CEL rules for a CRD, which the API server enforces by itself."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import BaseModel, GetJsonSchemaHandler

VALIDATIONS = "x-kubernetes-validations"

_ModelT = TypeVar("_ModelT", bound=type[BaseModel])


@dataclass(frozen=True)
class CelRule:
    """A validation rule in CEL. It goes into the CRD, so the API server enforces it without a webhook.

    Put it on a field, as in `Annotated[int, CelRule("self % 2 == 1", "must be odd")]`, or use it to decorate a model.
    """

    rule: str
    """The expression. It names fields in camelCase, as Kubernetes does. With `oldSelf`, it judges an edit."""
    message: str
    """What the user is told when the expression is false."""

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        return self._added_to(handler(schema))

    def __call__(self, model: _ModelT) -> _ModelT:
        """Add the rule to a model, as a class decorator."""
        extra = model.model_config.get("json_schema_extra") or {}
        if not isinstance(extra, dict):
            raise TypeError(f"{model.__name__} has a function for json_schema_extra, so add the rule there")
        model.model_config = {**model.model_config, "json_schema_extra": self._added_to(extra)}
        return model

    def _added_to(self, schema: dict[str, Any]) -> dict[str, Any]:
        return schema | {VALIDATIONS: [*schema.get(VALIDATIONS, ()), {"rule": self.rule, "message": self.message}]}


Immutable = CelRule("self == oldSelf", "cannot be changed")
"""`Annotated[str, Immutable]`: once the object exists, the field cannot be changed, set or removed."""
