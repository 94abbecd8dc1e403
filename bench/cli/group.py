"""What every command gets: `--config`, its defaults from `bench.toml`, and tidy help."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from bench.cli.options import source_of
from bench.core.errors import BenchError


class TidyCommand(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


class TidyGroup(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _with_bare_switches(super().get_params(ctx))


def _with_bare_switches(params: list[Any]) -> list[Any]:
    """Remove the `<bool>` that Typer's help shows beside a switch, as if it took a value."""
    for param in params:
        if getattr(param, "is_flag", False):
            param.metavar = ""
    return params


DEFAULT_CONFIG = Path("bench.toml")


class ConfiguredGroup(TidyGroup):
    """The group of commands, which gives each one `--config` and the defaults from that file."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        option = _config_option()
        option.callback = self._configure
        for command in self.commands.values():
            command.params.append(option)
            if backend := _options(command).get("backend"):
                backend.callback = _expand_named_arms

    def _configure(self, context: Any, _option: object, path: Path | None) -> None:
        if path is None and not DEFAULT_CONFIG.is_file():
            return
        from bench.settings.config_file import Config, FlagKind

        flags = {
            name: {
                flag: FlagKind(option.multiple, option.type_descriptor.is_path)
                for flag, option in _options(command).items()
            }
            for name, command in self.commands.items()
        }
        config = context.meta["bench.config"] = Config(path or DEFAULT_CONFIG, flags)
        options = _options(context.command)
        values = config.values(context.info_name)
        for flag, value in values.items():
            try:
                options[flag].process_value(context, value)
            except typer.BadParameter as error:
                raise BenchError(f"{path or DEFAULT_CONFIG}: {flag}: {error.message}") from None
        context.default_map = {options[flag].name: value for flag, value in values.items()}


def _options(command: Any) -> dict[str, TyperOption]:
    return {
        flag.removeprefix("--"): option
        for option in command.params
        for flag in option.opts
        if flag.startswith("--") and option.expose_value
    }


def _expand_named_arms(context: Any, _option: object, specs: Any) -> Any:
    config = context.meta.get("bench.config")
    if not (config and specs):
        return specs
    expand = partial(config.expand, from_file=source_of(context, "backend") == "DEFAULT_MAP")
    return expand(specs) if isinstance(specs, str) else list(map(expand, specs))


def _config_option() -> Any:
    """Make the `--config` option. Typer makes options only from a function's signature."""
    help_text = f"Named arms and values for flags. Default: {DEFAULT_CONFIG}, if it is here."
    option = typer.Option(metavar="FILE", help=help_text, is_eager=True, expose_value=False)
    holder = typer.Typer(add_completion=False)

    @holder.command()
    def _command(config: Annotated[Path | None, option] = None) -> None: ...

    return typer.main.get_command(holder).params[0]
