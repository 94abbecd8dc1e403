"""Validating a record, by the user's Pydantic model or by `jsonschema`."""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from fractions import Fraction
from typing import Any, NamedTuple

import pydantic
from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from pydantic.fields import FieldInfo
from referencing import Registry

from bench.core.errors import BenchError
from bench.core.json_fields import dig
from bench.core.questions import search_pattern
from bench.schema.normalize import Node

ABSENT: Any = object()

_SCALARS = (str, bool, int, float, type(None))


class Violation(NamedTuple):
    path: tuple[str, ...]
    value: object
    """`ABSENT` if a required field is missing."""


Validate = Callable[[object], tuple[object, list[Violation]]]
"""Gives the record as its validator reads it, and what is wrong with it."""


def _pattern(validator: Any, pattern: str, instance: object, _: Node) -> Iterator[Any]:
    if isinstance(instance, str) and not search_pattern(pattern, instance):
        yield ValidationError("does not match the pattern")


def _pattern_properties(validator: Any, patterns: Node, instance: object, _: Node) -> Iterator[Any]:
    for key, value in instance.items() if isinstance(instance, dict) else ():
        for pattern, schema in patterns.items():
            if search_pattern(pattern, key):
                yield from validator.descend(value, schema, path=key)


def _other_properties(validator: Any, schema: Any, instance: object, parent: Node) -> Iterator[Any]:
    patterns = parent.get("patternProperties", ())
    for key, value in instance.items() if isinstance(instance, dict) else ():
        is_known = key in parent.get("properties", ())
        if not is_known and not any(search_pattern(pattern, key) for pattern in patterns):
            yield from validator.descend(value, {"not": {}} if schema is False else schema, key)


def _multiple_of(validator: Any, step: float, instance: Any, _: Node) -> Iterator[Any]:
    """Check `multipleOf` in decimal, since in binary 19.99 is no multiple of 0.01."""
    if not validator.is_type(instance, "number"):
        return
    is_finite = isinstance(instance, int) or math.isfinite(instance)
    if not is_finite or Fraction(str(instance)) % Fraction(str(step)):
        yield ValidationError("is not a multiple")


# The first three keywords would otherwise use `re`, which can't be given a time limit.
_Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {
        "pattern": _pattern,
        "patternProperties": _pattern_properties,
        "additionalProperties": _other_properties,
        "multipleOf": _multiple_of,
        "dependencies": Draft7Validator.VALIDATORS["dependencies"],
    },
)


def schema_validator(normalized: Node) -> Validate:
    text = json.dumps(normalized)
    if '"unevaluatedProperties"' in text and '"patternProperties"' in text:
        raise BenchError("patternProperties can't be checked beside unevaluatedProperties")
    validator = _Validator(normalized, registry=Registry())  # an empty registry fetches nothing

    def validate(record: object) -> tuple[object, list[Violation]]:
        try:
            return record, list(map(_violation, validator.iter_errors(record)))
        except BenchError:
            raise
        except RecursionError:
            return record, [Violation((), "...")]
        except Exception as error:  # a malformed keyword fails in any way, once a record meets it
            cause = str(error).partition("\n")[0].partition(" for validator")[0]
            raise BenchError(f"the schema is not a valid JSON Schema: {cause}") from None

    return validate


def _violation(error: Any) -> Violation:
    while deeper := [inner for inner in error.context if inner.path]:
        error = deeper[0]
    path = tuple(step for step in error.absolute_path if isinstance(step, str))
    if error.validator != "required":
        return Violation(path, error.instance)
    missing = next(key for key in error.validator_value if key not in error.instance)
    return Violation((*path, missing), ABSENT)


def model_validator(model: type) -> Validate:
    adapter = pydantic.TypeAdapter[Any](model)

    def validate(record: object) -> tuple[object, list[Violation]]:
        try:
            # As JSON, since a strict model takes an enum's value only from there.
            return as_record(adapter.validate_json(json.dumps(record))), []
        except pydantic.ValidationError as error:
            return record, [
                Violation(
                    tuple(step for step in found["loc"] if isinstance(step, str)),
                    ABSENT if found["type"] == "missing" else found["input"],
                )
                for found in error.errors()
            ]
        except Exception:  # the user's own validators may raise anything
            return record, [Violation((), record)]

    return validate


def as_record(value: Any) -> Any:
    """Convert a program's object to plain values, with a model's fields under all their names."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Enum):
        return as_record(value.value)
    if isinstance(value, Mapping):
        return {key: as_record(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return list(map(as_record, value))
    if isinstance(value, pydantic.RootModel):
        return as_record(value.root)
    model: Any = type(value)
    if names := field_names(model):
        return {key: as_record(getattr(value, name, None)) for key, name in names.items()}
    return value.tolist() if hasattr(value, "tolist") else value


@functools.lru_cache(maxsize=256)
def field_names(model: Any) -> dict[str, str]:
    """Map each name and alias of a model's fields to its attribute. The schema's names win."""
    fields: dict[str, FieldInfo] = getattr(model, "__pydantic_fields__", {})
    if not fields and dataclasses.is_dataclass(model):
        return {field.name: field.name for field in dataclasses.fields(model)}
    names = {name: name for name in fields}
    names |= {info.serialization_alias or name: name for name, info in fields.items()}
    for name, info in fields.items():
        for alias in getattr(info.validation_alias, "choices", [info.validation_alias or name]):
            names[dig(getattr(alias, "path", [alias]), 0)] = name
    return names
