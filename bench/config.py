"""`bench.toml`: named arms, and values for any command's flags."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.arms import join_spec, parse_arms, split_spec, unknown_name
from bench.backend import find_plugin
from bench.errors import BenchError
from bench.secrets import hide_keys, names_a_secret

MAX_CONFIG_BYTES = 1_000_000
_NAMES_OR_PATHS = ("task", "examples", "model", "baseline")


@dataclass(frozen=True)
class FlagKind:
    repeatable: bool = False
    is_path: bool = False


class Config:
    def __init__(self, path: Path, flags: Mapping[str, Mapping[str, FlagKind]]) -> None:
        """`flags` holds each command's flags, by their names without the leading dashes."""
        self._path = path
        self._flags = flags
        document = _read(path)
        self._arms = self._table(document.pop("arms", {}), "arms")
        sections = {
            command: self._settings(document.pop(command), flags[command], f"[{command}] ")
            for command in flags
            if isinstance(document.get(command), dict)
        }
        every_flag = {name: flag for own in flags.values() for name, flag in own.items()}
        self._shared = self._settings(document, every_flag, "")
        self._sections = sections
        self._specs = {name: self._arm_spec(name) for name in self._arms}

    def values(self, command: str) -> dict[str, Any]:
        """By flag. A table named after the command overrides the top level."""
        flags, own = self._flags[command], self._sections.get(command, {})
        values = {}
        for name, items in (self._shared | own).items():
            flag = flags.get(name)
            if flag and (flag.repeatable or len(items) == 1):
                anchored = [self._anchored_setting(name, flag, item) for item in items]
                values[name] = anchored if flag.repeatable else anchored[0]
            elif flag and (name != "backend" or name in own):
                raise self._error(f"{name} takes one value for `bench {command}`.")
        if self._specs and flags.get("backend", FlagKind()).repeatable:
            values.setdefault("backend", list(self._specs))
        return values

    def expand(self, spec: str) -> str:
        """A named arm's full spec. Keys after its name override the file's."""
        name, _, rest = spec.partition(",")
        if name.strip() not in self._specs:
            return spec
        head, keys = split_spec(self._specs[name.strip()])
        return join_spec(head, keys | split_spec(f"{head},{rest}")[1])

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
            self._refuse_secrets("backend", split_spec("arm," + spec.partition(",")[2])[1])
        return settings

    def _arm_spec(self, name: str) -> str:
        place = f"[arms.{name}]"
        table = self._table(self._arms[name], f"arms.{name}")
        keys = {key: self._text(value, f"{place} {key}") for key, value in table.items()}
        if "backend" not in keys:
            raise self._error(f'{place} needs a backend, such as backend = "guidance:regex".')
        backend, method = keys.pop("backend"), keys.pop("method", None)
        try:
            head, inline = split_spec(backend)
            head, keys = f"{head}:{method}" if method else head, {"label": name} | inline | keys
            parse_arms([join_spec(head, keys)])
        except BenchError as error:
            raise self._error(f"{place} {error}") from None
        self._refuse_secrets(place, keys)
        return join_spec(head, self._anchored_keys(head, keys))

    def _refuse_secrets(self, place: str, keys: Mapping[str, str]) -> None:
        for key, shown in hide_keys(keys).items():
            if shown != keys[key] and (key != "url" or names_a_secret(keys[key])):
                raise self._error(
                    f"{place} {key} holds a secret. Put it in an environment variable, and give "
                    "that variable's name as key_env."
                )

    def _anchored_setting(self, name: str, flag: FlagKind, value: str) -> str:
        if name == "backend":
            if value.partition(",")[0].strip() in self._specs:
                return value
            head, keys = split_spec(value)
            return join_spec(head, self._anchored_keys(head, keys))
        if flag.is_path:
            return self._anchored(value)
        return self._anchored_if_there(value) if name in _NAMES_OR_PATHS else value

    def _anchored_keys(self, head: str, keys: dict[str, str]) -> dict[str, str]:
        # A worker reads the backend's own paths from its `cwd`.
        plugin = find_plugin(head.partition(":")[0])
        own = () if "cwd" in keys else plugin.path_keys
        always = {key: self._anchored(keys[key]) for key in keys.keys() & {"cwd", "template"}}
        maybe = keys.keys() & {"model", "interpreter", "examples", *own}
        if "system" in keys and "system" not in plugin.path_keys:
            maybe.add("system")
        return keys | always | {key: self._anchored_if_there(keys[key]) for key in maybe}

    def _anchored(self, value: str) -> str:
        return str(self._path.parent / os.path.expanduser(value))  # noqa: PTH111 (never raises)

    def _anchored_if_there(self, value: str) -> str:
        """For what may be a path or a name: a model's id, a module, a built-in task."""
        anchored = self._anchored(value)
        file = anchored.rpartition(":")[0] if ".py:" in anchored else anchored
        return anchored if os.access(file, os.F_OK) else value

    def _table(self, value: object, name: str) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise self._error(f"{name} must be a table, as in [arms.NAME].")
        return value

    def _text(self, value: object, place: str) -> str:
        """As it would be typed on the command line."""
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
