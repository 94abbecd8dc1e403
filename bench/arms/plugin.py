"""What a backend declares about itself, and how core finds it and asks about an arm."""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec
from typing import Any

from pydantic import Field, create_model

from bench.arms.contract import Arm, Backend, MethodKind
from bench.arms.options import Options
from bench.core.distribution import INSTALL_FULL, NOT_IN_SLIM, needs_full_install
from bench.core.errors import BenchError
from bench.core.questions import Question, Request
from bench.core.validation import suggestion


@dataclass(frozen=True, kw_only=True)
class Profile:
    """What an arm needs and knows, as far as can be told without loading it."""

    model: str | None = None
    """The model that it brings along, for when the user names none."""
    revision: str | None = None
    questions: Mapping[str, Question] = field(default_factory=dict)
    """The questions that it was made for. It is asked these if a caller names none."""
    refusal: Callable[[str, Question], str | None] = lambda name, question: None
    """Gives the reason why it can't answer a question, or None if it can."""
    declines: Callable[[Mapping[str, Question]], dict[str, str]] = lambda questions: {}
    """Gives the questions that it leaves to the other arms of a run, each with the reason."""
    learned: frozenset[str] = frozenset()
    """The `near_copy_keys` of the states that it has learned from, and may not be scored on."""


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """What an entry point in the group `bench.backends` names. Importing it loads no engine."""

    summary: str
    methods: Mapping[str, MethodKind]
    """The kind of each method, by name. The first is the default."""
    open: Callable[[Arm], Backend]
    options: type[Options] = Options
    """The model of the backend's own arm keys."""
    keys: Mapping[str, str] = field(default_factory=dict)
    """Further keys that are plain text, each with a line of help."""
    variants: Mapping[str, "Plugin"] = field(default_factory=dict)
    """Other plugins, each of which takes over an arm that has its key."""
    profile: Callable[[Arm], Profile] = lambda arm: Profile()
    modules: tuple[str, ...] = ()
    """What must be importable for the backend to work."""
    install: str | None = None
    """The command that installs `modules`."""
    shared_model: bool = True
    """Whether `--model` and `--revision` apply to it."""
    shared_prompt: bool = False
    """Whether its model is given the token ids that `bench prompt` shows."""
    writes_messages: bool = False
    """Whether it writes the prompt as a chat's messages, for a server to turn into tokens."""
    replays: bool = False
    """Whether `open` gives a `Replaying` backend."""
    preview: Callable[[Arm, Request], list[dict[str, object]]] | None = None
    """For `--dry-run`: the HTTP requests of one case (`url`, `headers`, `body`), keys hidden."""

    @cached_property
    def options_model(self) -> type[Options]:
        """`options`, with a text field for each of `keys`."""
        # A key such as `copy` or `top-k` can't name a field, so each is its field's alias.
        named: dict[str, Any] = {
            f"key_{number}": (str | None, Field(None, alias=key, description=text))
            for number, (key, text) in enumerate(self.keys.items())
        }
        return create_model("Keys", __base__=self.options, **named) if named else self.options

    @property
    def default_method(self) -> str:
        return next(iter(self.methods))

    @property
    def builds_prompt(self) -> bool:
        return self.shared_prompt or self.writes_messages

    @property
    def ready(self) -> bool:
        return all(find_spec(module) for module in self.modules)

    @property
    def install_hint(self) -> str:
        if not NOT_IN_SLIM.isdisjoint(self.modules) and not find_spec("torch"):
            return INSTALL_FULL
        return self.install or f"install {', '.join(self.modules)}"

    def variant_key(self, keys: Mapping[str, object]) -> str | None:
        return next((key for key in self.variants if key in keys), None)

    def for_keys(self, keys: Mapping[str, object]) -> "Plugin":
        return self.variants[key] if (key := self.variant_key(keys)) else self


def installed_backends() -> EntryPoints:
    return _entry_points(tuple(sys.path))


@cache
def _entry_points(_search_path: tuple[str, ...]) -> EntryPoints:
    """Scan the installed packages once for each path, since a scan takes 10 ms or more."""
    return entry_points(group="bench.backends")


def backend_names() -> list[str]:
    return sorted(installed_backends().names)


def find_plugin(name: str) -> Plugin:
    points = installed_backends()
    if name not in points.names:
        fix = "`bench backends` lists them. Fitted heads are the arm decision,fitted=DIR."
        fix = suggestion(name, points.names, fix)
        raise BenchError(f"There is no backend {name!r}. {fix}")
    try:
        plugin = points[name].load()
    except Exception as error:  # a third party's import can fail in any way
        raise BenchError(f"The backend {name!r} failed to load: {error}") from error
    if not isinstance(plugin, Plugin):
        raise BenchError(f"The entry point of the backend {name!r} is not a bench.Plugin.")
    return plugin


def plugin_of(arm: Arm) -> Plugin:
    return find_plugin(arm.backend).for_keys(arm.keys)


def ready_plugin(arm: Arm) -> Plugin:
    plugin = plugin_of(arm)
    if not plugin.ready:
        missing = next(module for module in plugin.modules if not find_spec(module))
        raise BenchError(
            f"The arm {arm.label!r} needs {missing}, which is not installed. "
            f"Run: {plugin.install_hint}"
        )
    return plugin


def open_backend(arm: Arm) -> Backend:
    """Open an arm in this process, whatever its `interpreter=` and `cwd=` say."""
    with needs_full_install(f"The arm {arm.label!r}"):
        return ready_plugin(arm).open(arm)


def family(arm: Arm) -> Iterator[Arm]:
    """Yield the arm itself, and every arm that it wraps, however deep."""
    yield arm
    for child in arm.children.values():
        yield from family(child)


def replays(arm: Arm) -> bool:
    """Return whether the arm, or any that it wraps, answers from a log."""
    return any(plugin_of(member).replays for member in family(arm))


def profile_of(arm: Arm) -> Profile:
    """Join the arm's own profile with those of the arms that it wraps."""
    profiles = [plugin_of(member).profile(member) for member in family(arm)]

    def refusal(name: str, question: Question) -> str | None:
        return next(filter(None, (profile.refusal(name, question) for profile in profiles)), None)

    return Profile(
        model=profiles[0].model,
        revision=profiles[0].revision,
        questions={
            name: question for profile in profiles for name, question in profile.questions.items()
        },
        refusal=refusal,
        learned=frozenset().union(*(profile.learned for profile in profiles)),
    )
