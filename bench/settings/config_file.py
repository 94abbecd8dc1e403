"""`bench.toml`: named arms, and values for any command's flags."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.arms.options import anchor
from bench.arms.parsing import anchored, child_specs, parse_arms, redacted
from bench.arms.spec import ArmSpec
from bench.core.errors import BenchError
from bench.core.redaction import HIDDEN, names_a_secret
from bench.core.validation import unknown_name

MAX_CONFIG_BYTES = 1_000_000
_NAMES_OR_PATHS = ("task", "examples", "model", "baseline", "labels", "encoder")


@dataclass(frozen=True)
class FlagKind:
    repeatable: bool = False
    is_path: bool = False


class Config:
    def __init__(self, path: Path, flags: Mapping[str, Mapping[str, FlagKind]]) -> None:
        """Read and validate the file. `flags` holds each command's flags, without their dashes."""
        self._path = path
        self._flags = flags
        document = _read(path)
        self._arms = self._table(document.pop("arms", {}), "arms")
        sections = {
            command: self._settings(document.pop(command), flags[command], f"[{command}] ")
            for command in flags
            if isinstance(document.get(command), dict)
        }
        every_flag = {
            name: flag for command_flags in flags.values() for name, flag in command_flags.items()
        }
        self._shared = self._settings(document, every_flag, "")
        self._sections = sections
        self._specs = {name: self._arm_spec(name) for name in self._arms}
        for name in self._specs:
            try:
                parse_arms([self.expand(name)])
            except BenchError as error:
                raise self._error(f"[arms.{name}] {error}") from None

    def values(self, command: str) -> dict[str, Any]:
        """Return a command's values by flag. A table named after it overrides the top level."""
        flags, section = self._flags[command], self._sections.get(command, {})
        values = {}
        for name, items in (self._shared | section).items():
            flag = flags.get(name)
            if flag and (flag.repeatable or len(items) == 1):
                anchored = [self._anchored_setting(name, flag, item) for item in items]
                values[name] = anchored if flag.repeatable else anchored[0]
            elif flag and (name != "backend" or name in section):
                raise self._error(f"{name} takes one value for `bench {command}`.")
        if self._specs and flags.get("backend", FlagKind()).repeatable:
            values.setdefault("backend", list(self._specs))
        return values

    def expand(
        self, text: str | ArmSpec, *, from_file: bool = False, within: tuple[str, ...] = ()
    ) -> ArmSpec:
        """Replace named arms by their definitions. Keys after a name override the definition's."""
        spec = ArmSpec.parse(text)
        name = spec.head
        if name in self._specs and name in within and self._specs[name].head != name:
            raise BenchError(f"the arm {name!r} wraps itself.")
        if name in self._specs and name not in within:
            base = self._specs[name]
            spec, within = replace(base, keys={**base.keys, **spec.keys}), (*within, name)
            inherited = base.keys.keys() - ArmSpec.parse(text).keys.keys()
        else:
            spec, inherited = anchored(spec, self._path.parent) if from_file else spec, set()
        return spec.with_keys(
            {
                key: self.expand(child, from_file=from_file or key in inherited, within=within)
                for key, child in child_specs(spec).items()
            }
        )

    def _settings(
        self, table: dict[str, Any], flags: Mapping[str, FlagKind], place: str
    ) -> dict[str, list[str]]:
        settings = {}
        for key, value in table.items():
            name = key.replace("_", "-")
            if name not in flags:
                raise self._error(place + unknown_name("setting", key, list(flags)))
            items = value if isinstance(value, list) else [value]
            settings[name] = [self._text(item, place + key) for item in items]
        for spec in settings.get("backend", ()):
            self._refuse_secrets("backend", ArmSpec.parse(spec))
        return settings

    def _arm_spec(self, name: str) -> ArmSpec:
        place = f"[arms.{name}]"
        table = self._table(self._arms[name], f"arms.{name}")
        keys = {key: self._text(value, f"{place} {key}") for key, value in table.items()}
        if "backend" not in keys:
            raise self._error(f'{place} needs a backend, such as backend = "guidance:regex".')
        try:
            inline = ArmSpec.parse(keys.pop("backend"))
            method = keys.pop("method", inline.method)
            spec = ArmSpec(inline.backend, method, {"label": name, **inline.keys, **keys})
            spec = anchored(spec, self._path.parent)
        except BenchError as error:
            raise self._error(f"{place} {error}") from None
        self._refuse_secrets(place, spec)
        return spec

    def _refuse_secrets(self, place: str, spec: ArmSpec) -> None:
        hidden = redacted(spec).text_keys
        for key, value in spec.text_keys.items():
            # Rows hide every URL's query, but here only one that looks like a secret is refused.
            is_harmless_url = "://" in value and not names_a_secret(value)
            if HIDDEN in hidden[key] and hidden[key] != value and not is_harmless_url:
                raise self._error(
                    f"{place} {key} holds a secret. Put it in an environment variable, and give "
                    "that variable's name as key_env."
                )

    def _anchored_setting(self, name: str, flag: FlagKind, value: str) -> str:
        if not flag.is_path and name not in _NAMES_OR_PATHS:
            return value
        return anchor(value, self._path.parent, may_be_name=not flag.is_path)

    def _table(self, value: object, name: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._error(f"{name} must be a table, as in [arms.NAME].")
        return value

    def _text(self, value: object, place: str) -> str:
        """Spell a value as it would be typed on the command line."""
        if not isinstance(value, str | int | float) or "\0" in str(value):
            raise self._error(f"{place} must be text, a number, true or false.")
        return str(value).lower() if isinstance(value, bool) else str(value)

    def _error(self, message: str) -> BenchError:
        return BenchError(f"{self._path}: {message}")


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_CONFIG_BYTES + 1)
        if len(content) > MAX_CONFIG_BYTES:
            raise BenchError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes.")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise BenchError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise BenchError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise BenchError(f"{path} is not valid TOML: {error}") from None
