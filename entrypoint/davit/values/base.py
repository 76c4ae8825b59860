"""The closed base model, and the lenient scalar types that every section is made of."""

from __future__ import annotations

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator
from pydantic.alias_generators import to_camel

from davit.values import scalars


class Section(BaseModel):
    """One level of the values: frozen, closed, with camelCase keys."""

    # Building validators is most of pydantic's cost, so only the outermost model builds one.
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        alias_generator=to_camel,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        """Makes an absent section from its defaults, without building a validator for it."""
        for field in cls.model_fields.values():
            factory = field.default_factory
            if isinstance(factory, type) and issubclass(factory, Section):
                field.default_factory = factory.model_construct

    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, data: Any) -> Any:
        """As in Helm, null removes a key, and an entry of a map."""
        if not isinstance(data, dict):
            return data
        known = {field.alias or name for name, field in cls.model_fields.items()}
        return {key: value for key, value in data.items() if value is not None or key not in known}


def _without_nulls(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: value for key, value in data.items() if value is not None}
    return data


def _plain(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_plain(item) for item in data]
    return scalars.meaning_of(data)


def written_as(title: str, pattern: str, kind: str = "number", **bounds: int) -> WithJsonSchema:
    """The JSON Schema of a number that may also be written as text."""
    return WithJsonSchema({"format": title, "type": [kind, "string"], "pattern": pattern, **bounds})


DropNulls = BeforeValidator(_without_nulls)
"""Annotates a map whose entries an overlay may remove with null."""

Int = Annotated[int, BeforeValidator(scalars.whole_number)]
Count = Annotated[int, Field(ge=1), BeforeValidator(scalars.whole_number)]
NonNegative = Annotated[int, Field(ge=0), BeforeValidator(scalars.whole_number)]
Port = Annotated[int, Field(ge=1, le=65535), BeforeValidator(scalars.whole_number)]
Float = Annotated[float, BeforeValidator(scalars.real_number)]
Share = Annotated[
    float,
    Field(gt=0, le=1),
    BeforeValidator(scalars.share),
    written_as("share", r"^ *(0?\.[0-9]+|1(\.0*)?|[0-9.]+ *%) *$", exclusiveMinimum=0, maximum=1),
]
Bytes = Annotated[
    int,
    Field(gt=0),
    BeforeValidator(scalars.byte_count),
    written_as("size", r"^ *[0-9.][-+0-9._eE]* *([kKmMgGtTpP][iI]?)?[bB]? *$", exclusiveMinimum=0),
]
Bool = Annotated[bool, BeforeValidator(scalars.switch)]
Text = Annotated[str, BeforeValidator(scalars.text)]
TextMap = Annotated[dict[str, Text], DropNulls]
Anything = Annotated[Any, BeforeValidator(_plain)]
"""Free-form YAML, such as a Kubernetes affinity, with YAML's own meaning for each scalar."""
