"""The options that several commands share. Those for settings are made from their fields."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_origin

from pydantic import BaseModel
from typer import Context, Option

from bench.settings.model import (
    ARM_HELP,
    LoadSettings,
    ModelSettings,
    Settings,
    TaskSettings,
    flag_of,
)

ResultsFile = Annotated[Path, Option("--results", metavar="FILE", help="The results file.")]
Json = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
LabelSheet = Annotated[
    Path | None,
    Option("--labels", metavar="SHEET", help="A filled-in sheet from `bench explain --csv`."),
]

ARMS = ("backend", *ModelSettings.model_fields)
TASK = tuple(TaskSettings.model_fields)
LOAD = tuple(LoadSettings.model_fields)

_ARMS_PANEL = "Arms and model"
_PANELS: dict[type[BaseModel], str] = {TaskSettings: "Task", LoadSettings: "Load"}
_ONE_ARM = Annotated[str, Option(metavar="ARM", help=ARM_HELP, rich_help_panel=_ARMS_PANEL)]

_KEYWORD = inspect.Parameter.KEYWORD_ONLY

Command = Callable[..., None]


def with_settings(
    *names: str, without: Collection[str] = (), one_arm: bool = False
) -> Callable[[Command], Command]:
    """Give a command a flag for each of the named settings, all passed to it as `settings`."""
    flags = {name: _parameter(name) for name in names if name not in without}
    if one_arm:
        flags["backend"] = flags["backend"].replace(annotation=_ONE_ARM, default="decision")

    def decorate(command: Command) -> Command:
        @wraps(command)
        def with_flags(**values: Any) -> None:
            given = {name: values.pop(name) for name in flags}
            if one_arm:
                given["backend"] = [given["backend"]]
            command(settings=Settings.of(**given), **values)

        declared = inspect.signature(command).parameters
        parameters = [
            declared[name].replace(kind=_KEYWORD) for name in declared if name != "settings"
        ]
        # Typer reads a command's options from these two.
        signature = inspect.Signature([*flags.values(), *parameters])
        vars(with_flags)["__signature__"] = signature
        with_flags.__annotations__ = {
            name: parameter.annotation for name, parameter in signature.parameters.items()
        }
        return with_flags

    return decorate


def source_of(context: Context, name: str) -> str:
    """Return where a value came from: `COMMANDLINE`, `DEFAULT_MAP` (bench.toml) or `DEFAULT`."""
    source = context.get_parameter_source(name)
    return source.name if source else "DEFAULT"


def typed_settings(context: Context, settings: Settings) -> dict[str, Any]:
    """Return the settings that were typed on the command line, and not read from `bench.toml`."""
    typed = [name for name in Settings.model_fields if source_of(context, name) == "COMMANDLINE"]
    return {name: getattr(settings, name) for name in (*typed, "trust_remote_code")}


def _parameter(name: str) -> inspect.Parameter:
    field = Settings.model_fields[name]
    flag = flag_of(name)
    panels = (panel for group, panel in _PANELS.items() if name in group.model_fields)
    option = Option(
        flag.name,
        metavar=flag.metavar,
        help=flag.help,
        min=flag.minimum,
        rich_help_panel=next(panels, _ARMS_PANEL),
    )
    kind: Any = list[str] if name in ("task", "backend") else field.annotation
    kind, default = (kind | None, None) if get_origin(kind) is list else (kind, field.default)
    return inspect.Parameter(name, _KEYWORD, default=default, annotation=Annotated[kind, option])
