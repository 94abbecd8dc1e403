"""The options that several commands share. None stands for "not given"."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Option

DEFAULT_RESULTS = Path("results/results.jsonl")
DEFAULT_TASK = "tickets"

ARMS_PANEL = "Arms and model"
TASK_PANEL = "Task"
LOAD_PANEL = "Load"

_ARM_HELP = "An arm, such as guidance:regex or sglang,url=URL, or one named in bench.toml."


def _option(
    panel: str, flag: str, metavar: str | None, help: str, least: int | None = None
) -> object:
    return Option(flag, metavar=metavar, help=help, min=least, rich_help_panel=panel)


Backends = Annotated[
    list[str] | None, _option(ARMS_PANEL, "--backend", "ARM", f"{_ARM_HELP} Repeatable.")
]
OneBackend = Annotated[str, _option(ARMS_PANEL, "--backend", "ARM", _ARM_HELP)]
Model = Annotated[
    str | None,
    _option(ARMS_PANEL, "--model", "ID|DIR", "The model. Default: SmolLM2-360M-Instruct."),
]
Revision = Annotated[
    str | None, _option(ARMS_PANEL, "--revision", "REV", "The model's branch, tag or commit.")
]
Device = Annotated[
    str | None, _option(ARMS_PANEL, "--device", "NAME", "cuda, mps or cpu. Default: the best here.")
]
Dtype = Annotated[
    str | None,
    _option(ARMS_PANEL, "--dtype", "NAME", "The precision. Default: the best for the device."),
]
Threads = Annotated[
    int | None, _option(ARMS_PANEL, "--threads", "N", "CPU threads. Default: one a core.", 1)
]
Answers = Annotated[
    Literal["names", "letters"] | None,
    _option(ARMS_PANEL, "--answers", "FORM", "Spell options as names (default) or letters."),
]
Order = Annotated[
    Literal["state-first", "options-first"] | None,
    _option(ARMS_PANEL, "--order", "ORDER", "state-first or options-first. Default: the task's."),
]
Template = Annotated[
    Path | None, _option(ARMS_PANEL, "--template", "FILE", "Your own Jinja prompt template.")
]
Cache = Annotated[
    Literal["shared", "cold"] | None,
    _option(ARMS_PANEL, "--cache", "MODE", "shared (default): cases may share a prefix. Or cold."),
]
TrustRemoteCode = Annotated[
    bool, _option(ARMS_PANEL, "--trust-remote-code", None, "Let the model's own code run.")
]

Parallel = Annotated[int, _option(LOAD_PANEL, "--parallel", "N", "Cases in flight at once.", 1)]
Repeat = Annotated[int, _option(LOAD_PANEL, "--repeat", "N", "Passes over the cases.", 1)]

TaskName = Annotated[
    str,
    _option(TASK_PANEL, "--task", "NAME|FILE", "A task of `bench tasks`, a file, or - for stdin."),
]
Questions = Annotated[
    Path | None,
    _option(TASK_PANEL, "--questions", "FILE", "YAML or JSON questions to ask of each row."),
]
StateColumns = Annotated[
    list[str] | None,
    _option(TASK_PANEL, "--state-column", "NAME", "A column that holds the state. Repeatable."),
]
IdColumn = Annotated[
    str | None, _option(TASK_PANEL, "--id-column", "NAME", "The column that names each case.")
]
GoldColumns = Annotated[
    list[str] | None,
    _option(TASK_PANEL, "--gold", "ID=COLUMN", "The column of a question's gold. Repeatable."),
]
Sheet = Annotated[str | None, _option(TASK_PANEL, "--sheet", "NAME", "The sheet of an xlsx file.")]
Limit = Annotated[int | None, _option(TASK_PANEL, "--limit", "N", "A seeded sample of cases.", 1)]
Seed = Annotated[int, _option(TASK_PANEL, "--seed", "N", "Seeds the sample and the arrivals.", 0)]
ShuffleOptions = Annotated[
    int | None,
    _option(TASK_PANEL, "--shuffle-options", "SEED", "Reorder each choice's options.", 0),
]

ResultsFile = Annotated[Path, Option("--results", metavar="FILE", help="The results file.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
