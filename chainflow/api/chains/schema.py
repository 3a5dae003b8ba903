"""Generate the JSON Schema of chain and settings files, for editors to complete and check them by."""

from datetime import timedelta
from typing import Any

from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from chainflow.definitions.chain import ChainFile
from chainflow.definitions.fields import OneOrMany
from chainflow.definitions.settings import SettingsFile
from chainflow.protocols.formats import write_duration


def schema(*, settings: bool = False) -> dict[str, Any]:
    model, title = (SettingsFile, "chainflow.yaml") if settings else (ChainFile, "A chainflow chain")
    described = model.model_json_schema(schema_generator=_AsWritten)
    return {"$schema": _AsWritten.schema_dialect, **described, "title": title}


class _AsWritten(GenerateJsonSchema):
    """Generates the schema of what people type, not of the objects that it becomes."""

    def nullable_schema(self, schema: core_schema.NullableSchema) -> JsonSchemaValue:
        # None stands for a key that is left out. A key without a value is an error.
        return self.generate_inner(schema["schema"])

    def function_before_schema(self, schema: core_schema.BeforeValidatorFunctionSchema) -> JsonSchemaValue:
        described = super().function_before_schema(schema)
        if schema["function"]["function"] is OneOrMany.func and "items" in described:
            return {"anyOf": [described["items"], described]}
        return described

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        described = super().default_schema(schema)
        if schema.get("default") == {} and described.get("type") == "object":
            described["type"] = ["object", "null"]
        if described.get("default") in (None, [], {}):
            described.pop("default", None)
        return described

    def encode_default(self, default: Any) -> Any:
        return write_duration(default) if isinstance(default, timedelta) else super().encode_default(default)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False
