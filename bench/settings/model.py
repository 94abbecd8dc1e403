"""Every setting of a run, declared once. Flags, `bench.toml` and the Python API all fill these.

The command line makes its options from the fields, so a new flag is one more field here.
"""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    InstanceOf,
    PlainSerializer,
    ValidationError,
)

from bench.arms.options import AnswerForm, CacheMode, Order
from bench.arms.spec import ArmSpec
from bench.core.errors import BenchError
from bench.core.validation import suggestion

if TYPE_CHECKING:
    from bench.arms.contract import Arm

DEFAULT_RESULTS = Path("results/results.jsonl")
ARM_HELP = "An arm, such as guidance:regex or sglang,url=URL, or one named in bench.toml."

_OPEN_LOOP_CLIENTS = 512
_Spec = Annotated[
    InstanceOf[ArmSpec], BeforeValidator(ArmSpec.parse), PlainSerializer(str, return_type=str)
]
_MAY_BE_A_PATH = BeforeValidator(
    lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value
)


def _one_or_several(value: object) -> object:
    """Turn one source into text, and several into a list."""
    listed = value if isinstance(value, list | tuple) and value else [value]
    names = [os.fspath(name) if isinstance(name, os.PathLike) else name for name in listed]
    return names if len(names) > 1 else names[0]


@dataclass(frozen=True)
class Flag:
    """How a field is given on the command line."""

    metavar: str | None
    help: str
    minimum: int | None = None
    name: str | None = None
    """The flag, if it is not named after the field."""


def flag_of(field: str) -> Flag:
    (flag,) = (item for item in Settings.model_fields[field].metadata if isinstance(item, Flag))
    return replace(flag, name=flag.name or f"--{field.replace('_', '-')}")


class _Group(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def of(cls, **values: Any) -> Self:
        """Build the settings, with a `BenchError` for a bad value. None stands for the default."""
        if unknown := [name for name in values if name not in cls.model_fields]:
            fix = suggestion(unknown[0], cls.model_fields, "They are named after the flags.")
            raise BenchError(f"There is no setting {unknown[0]!r}. {fix}")
        try:
            return cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            raise BenchError(f"{problem['loc'][0]}: {problem['msg']}.") from None


class ModelSettings(_Group):
    """The settings of every arm. An arm's own key overrules one, except for remote code."""

    model: Annotated[
        str | None, _MAY_BE_A_PATH, Flag("ID|DIR", "The model. Default: SmolLM2-360M-Instruct.")
    ] = None
    revision: Annotated[str | None, Flag("REV", "The model's branch, tag or commit.")] = None
    device: Annotated[str | None, Flag("NAME", "cuda, mps or cpu. Default: the fastest.")] = None
    dtype: Annotated[
        str | None,
        Flag("NAME", "The precision, such as float32. Default: the best for the device."),
    ] = None
    threads: Annotated[int | None, Flag("N", "CPU threads. Default: one per core.", minimum=1)] = (
        None
    )
    answers: Annotated[
        AnswerForm | None, Flag("FORM", "Have the model answer in names (default) or letters.")
    ] = None
    order: Annotated[
        Order | None,
        Flag("ORDER", "The prompt's order: state-first or options-first. Default: the task's."),
    ] = None
    template: Annotated[Path | None, Flag("FILE", "Your own Jinja prompt template.")] = None
    system: Annotated[Path | None, Flag("FILE", "Your system prompt.")] = None
    examples: Annotated[
        str | None,
        _MAY_BE_A_PATH,
        Flag("NAME|FILE", "A labelled task to show as few-shot examples."),
    ] = None
    shots: Annotated[
        int | None, Flag("N", "How many examples to show. Default: all.", minimum=0)
    ] = None
    cache: Annotated[
        CacheMode | None,
        Flag("MODE", "shared (default) caches a common prefix, and cold does not."),
    ] = None
    trust_remote_code: Annotated[bool, Flag(None, "Let the model's own code run.")] = False


class TaskSettings(_Group):
    """The settings that choose a run's cases, and that are enough to load them again."""

    task: Annotated[
        str | list[str],
        BeforeValidator(_one_or_several),
        Flag("NAME|FILE", "A file, a name from `bench tasks`, or - for stdin. Repeatable."),
    ] = "tickets"
    questions: Annotated[
        Path | None, Flag("FILE", "YAML or JSON questions, a JSON Schema, or FILE.py:Model.")
    ] = None
    state_columns: Annotated[
        list[str],
        Flag("NAME", "A column that holds the message. Repeatable.", name="--state-column"),
    ] = []
    id_column: Annotated[str | None, Flag("NAME", "The column that names each case.")] = None
    gold: Annotated[
        list[str], Flag("ID=COLUMN", "The column with a question's right answers. Repeatable.")
    ] = []
    group_column: Annotated[
        str | None, Flag("NAME", "A column that groups related cases, such as a thread's id.")
    ] = None
    no_header: Annotated[bool, Flag(None, "The table has no header. Name its columns 1, 2, 3.")] = (
        False
    )
    sheet: Annotated[str | None, Flag("NAME", "The sheet of a workbook.")] = None
    split: Annotated[str | None, Flag("NAME", "The part of the file to take, such as test.")] = None
    replies: Annotated[
        Path | None, Flag("FILE", "A batch API's output file, if --task is its input file.")
    ] = None
    state_path: Annotated[
        str | None, Flag("PATH", "Where a log's line holds the user's message, in JMESPath.")
    ] = None
    reply_path: Annotated[
        str | None, Flag("PATH", "Where a log's line holds the model's reply, in JMESPath.")
    ] = None
    encoding: Annotated[
        str | None, Flag("NAME", "The task file's encoding, such as cp1250. Default: detected.")
    ] = None
    limit: Annotated[int | None, Flag("N", "Use a random sample of N cases.", minimum=1)] = None
    seed: Annotated[int, Flag("N", "The seed of every random draw.", minimum=0)] = 0
    shuffle_options: Annotated[
        int | None, Flag("SEED", "Shuffle each choice's options with this seed.", minimum=0)
    ] = None

    @property
    def tasks(self) -> list[str]:
        return [self.task] if isinstance(self.task, str) else self.task

    @property
    def gold_columns(self) -> dict[str, str]:
        """A column's name by question id."""
        columns: dict[str, str] = {}
        for flag in self.gold:
            name, _, column = (part.strip() for part in flag.partition("="))
            if not name or not column:
                raise BenchError(f"--gold {flag!r} must be ID=COLUMN, as in queue='Right queue'")
            if columns.setdefault(name, column) != column:
                raise BenchError(f"--gold names two columns for {name!r}. Keep one.")
        return columns

    def to_task_source(self) -> dict[str, Any]:
        """Serialise them for a run's row, with absolute paths so that they work from any folder."""
        stored = self.model_dump(mode="json", include=TaskSettings.model_fields.keys() - {"gold"})
        stored["task"] = _one_or_several(list(map(_whole_path, self.tasks)))
        stored |= {
            key: stored[key] and _whole_path(stored[key]) for key in ("questions", "replies")
        }
        return stored | {"gold_columns": self.gold_columns}

    @classmethod
    def from_task_source(cls, stored: dict[str, Any]) -> Self:
        gold = [f"{name}={column}" for name, column in stored.get("gold_columns", {}).items()]
        return cls.of(**{name: stored.get(name) for name in cls.model_fields} | {"gold": gold})


def _whole_path(name: str) -> str:
    return str(Path(name).absolute()) if name and Path(name).is_file() else name


class LoadSettings(_Group):
    """How the cases are sent."""

    parallel: Annotated[
        int | None, Flag("N", "Cases in flight at once. Default: 1, or 512 with --rate.", minimum=1)
    ] = None
    repeat: Annotated[int, Flag("N", "Ask every case N times.", minimum=1)] = 1
    rate: Annotated[
        float | None,
        Flag("N", "Send N cases a second (Poisson), and time each from when it was due."),
    ] = None
    deadline: Annotated[float | None, Flag("SECONDS", "Stop sending cases after this long.")] = None

    @property
    def clients(self) -> int:
        """How many threads send cases. Under `--rate` there are many, so that none queues here."""
        if self.parallel is None:
            return _OPEN_LOOP_CLIENTS if self.rate else 1
        return self.parallel

    def model_post_init(self, _: object) -> None:
        if self.repeat < 1:
            raise BenchError("--repeat must be 1 or more.")
        if self.rate is not None and not 0.001 <= self.rate < math.inf:
            raise BenchError("--rate must be a number of cases a second, 0.001 or more.")
        if self.deadline is not None and not 0 < self.deadline < math.inf:
            raise BenchError("--deadline must be a number of seconds above 0.")


class Settings(LoadSettings, TaskSettings, ModelSettings):
    backend: Annotated[list[_Spec], Flag("ARM", f"{ARM_HELP} Repeatable.")] = [
        ArmSpec("decision"),
        ArmSpec("guidance"),
    ]

    def changed(self, **values: Any) -> Self:
        return self.of(**{name: getattr(self, name) for name in self.model_fields_set} | values)

    def arms(self, default_order: Order | None = None) -> "list[Arm]":
        from bench.arms.parsing import parse_arms  # plugins are slow to find, and help needs none

        shared = self.model_dump(include=set(ModelSettings.model_fields))
        shared |= {"order": self.order or default_order, "parallel": self.clients}
        return parse_arms(self.backend, **shared)

    def as_flags(self) -> list[str]:
        """Return the words that would give these settings on a command line."""
        words = []
        for field, value in self.model_dump(mode="json", exclude_unset=True).items():
            for item in (
                value if isinstance(value, list) else ([value] if value is not False else [])
            ):
                words += [str(flag_of(field).name), *([] if item is True else [str(item)])]
        return words


NOT_IN_A_PROMPT = {
    *LoadSettings.model_fields,
    *("limit", "seed", "device", "dtype", "threads", "cache", "trust_remote_code"),
}
FIT_MODEL_SETTINGS = ("model", "revision", "device", "dtype", "threads", "trust_remote_code")
FIT_SETTINGS = (
    *(name for name in TaskSettings.model_fields if name != "shuffle_options"),
    *FIT_MODEL_SETTINGS,
)

FeatureKind = Literal["auto", "tfidf", "embed", "layers"]


class FitSettings(Settings):
    features: FeatureKind | None = None
    encoder: Annotated[str | None, _MAY_BE_A_PATH] = None
    finetune: bool = False

    @property
    def kind(self) -> FeatureKind:
        """`--features`, or else what the other flags imply."""
        if self.features:
            return self.features
        return "embed" if self.encoder or self.finetune else "layers" if self.model else "auto"

    def model_post_init(self, _: object) -> None:
        if self.finetune and self.kind != "embed":
            raise BenchError(f"--finetune trains a sentence encoder. Drop --features {self.kind}.")
        if self.encoder and self.kind not in ("auto", "embed"):
            raise BenchError(f"--features {self.kind} uses no encoder. Drop --encoder.")
