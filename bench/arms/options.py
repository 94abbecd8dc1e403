"""The typed options of an arm.

A plugin declares its own as a subclass of `Options`. Help, validation, the hashing of files,
redaction and the anchoring of paths all follow from the types of the fields.
"""

import os
from collections.abc import Mapping
from enum import Enum, auto
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from bench.core.errors import BenchError
from bench.core.validation import parse_share

MAX_PARALLEL = 4_096

AnswerForm = Literal["names", "letters"]
Order = Literal["state-first", "options-first"]
CacheMode = Literal["shared", "cold"]


class Role(Enum):
    """What an option's value is, beyond its type."""

    PATH = auto()
    PATH_OR_NAME = auto()
    """A path if there is such a file, and otherwise a name, such as a model's id."""
    CODE = auto()
    """`FILE.py:NAME` or `MODULE:NAME` in the user's own code."""
    SECRET = auto()
    CHILD = auto()


class OptionError(ValueError):
    """Says what an option's value must be. Other errors are not shown: they may quote a secret."""


def _share(value: object) -> object:
    if (share := parse_share(value) if isinstance(value, str) else value) is None:
        raise OptionError("must be a percentage, such as 5%")
    return share


FilePath = Annotated[Path | None, Role.PATH, BeforeValidator(os.path.expanduser)]
PathOrName = Annotated[str | None, Role.PATH_OR_NAME]
Secret = Annotated[str | None, Role.SECRET, Field(repr=False)]
Count = Annotated[int, Field(ge=1, lt=10**9)]
Share = Annotated[float, BeforeValidator(_share), Field(ge=0, le=1)]
Seconds = Annotated[
    float,
    BeforeValidator(lambda value: value.removesuffix("s") if isinstance(value, str) else value),
    Field(gt=0, lt=1e7),
]


class Options(BaseModel):
    """The base of a backend's options. Each field is an arm key, and its description is help."""

    model_config = ConfigDict(
        frozen=True, allow_inf_nan=False, protected_namespaces=(), defer_build=True
    )

    @classmethod
    def parse(cls, keys: Mapping[str, Any], subject: str) -> Self:
        """Validate the `keys` that are fields. No error quotes a value, which may be a secret."""
        try:
            return cls.model_validate(keys)
        except ValidationError as error:
            raise BenchError(f"{subject}: {cls._explain(error)}") from None

    @classmethod
    def help(cls) -> dict[str, str]:
        return {key: field.description or "" for key, field in cls._fields().items()}

    @classmethod
    def required(cls) -> tuple[str, ...]:
        return tuple(key for key, field in cls._fields().items() if field.is_required())

    @classmethod
    def keys_with(cls, *roles: Role) -> list[str]:
        fields = cls._fields().items()
        return [key for key, field in fields if any(role in field.metadata for role in roles)]

    def values_with(self, *roles: Role) -> dict[str, Any]:
        fields = type(self).model_fields.items()
        values = {field.alias or name: getattr(self, name) for name, field in fields}
        return {key: values[key] for key in self.keys_with(*roles)}

    @classmethod
    def _fields(cls) -> dict[str, Any]:
        return {field.alias or name: field for name, field in cls.model_fields.items()}

    @classmethod
    def _explain(cls, error: ValidationError) -> str:
        first = error.errors()[0]
        key = str(first["loc"][0]) if first["loc"] else ""
        if first["type"] == "missing":
            return f"it needs {key}= ({cls.help().get(key) or 'see `bench backends`'})."
        if first["type"] == "value_error":
            cause = first["ctx"]["error"]
            if not key:
                return str(cause)
            is_ours = isinstance(cause, OptionError)
            return f"{key}= {cause}." if is_ours else f"{key}= is not valid: {cls.help()[key]}."
        wanted = first["msg"].replace("Input should", "must").partition(", unable")[0]
        return f"{key}= {wanted[0].lower()}{wanted[1:]}."


class CommonOptions(Options):
    """The keys that every backend takes. Most overrule the flag of the same name."""

    label: str | None = None
    model: PathOrName = None
    revision: str | None = None
    device: str | None = None
    dtype: str | None = None
    threads: Annotated[int, Field(ge=1, le=MAX_PARALLEL)] | None = None
    answers: AnswerForm | None = None
    order: Order | None = None
    template: Annotated[str | None, Role.PATH] = None
    system: PathOrName = None
    examples: PathOrName = None
    shots: Annotated[int, Field(ge=0, lt=10**9)] | None = None
    cache: CacheMode | None = None
    max_rps: Annotated[float, Field(ge=0.001)] | None = None
    price_in: Annotated[float, Field(ge=0)] | None = None
    price_out: Annotated[float, Field(ge=0)] | None = None
    interpreter: PathOrName = None
    cwd: FilePath = None


def anchor(value: str, folder: Path, *, may_be_name: bool) -> str:
    """Make a path relative to `folder`. A value that `may_be_name` stays, unless it is a file."""
    anchored = str(folder / os.path.expanduser(value))  # noqa: PTH111 (never raises)
    file = anchored.rpartition(":")[0] if ".py:" in anchored else anchored
    return value if may_be_name and not os.access(file, os.F_OK) else anchored


def anchor_keys(model: type[Options], keys: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Apply `anchor` to those of `keys` that `model` declares as paths."""
    names = model.keys_with(Role.PATH_OR_NAME, Role.CODE)
    return {
        key: anchor(keys[key], folder, may_be_name=key in names)
        for key in (*model.keys_with(Role.PATH), *names)
        if isinstance(keys.get(key), str) and keys[key]
    }
