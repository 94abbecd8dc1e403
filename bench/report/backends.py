"""What `bench backends` prints."""

import json
from dataclasses import asdict, dataclass, field

from bench.arms import COMMON_KEYS
from bench.backend import backend_names, find_plugin
from bench.errors import BenchError
from bench.report.terminal import bullets, console, table


@dataclass(frozen=True)
class Listing:
    name: str
    ready: bool
    fix: str | None = None
    """What would make it ready."""
    summary: str = ""
    methods: dict[str, str] = field(default_factory=dict)
    """Each method's kind. The first is the default."""
    keys: dict[str, str] = field(default_factory=dict)
    required_keys: tuple[str, ...] = ()


def describe_backends(only: str | None = None) -> list[Listing]:
    if only is not None:
        return [_listing(only)]
    listings = []
    for name in backend_names():
        try:
            listings.append(_listing(name))
        except BenchError as error:  # one broken plugin must not hide the rest
            listings.append(Listing(name, ready=False, fix=str(error)))
    return listings


def print_backends(listings: list[Listing], *, as_json: bool, explain_keys: bool) -> None:
    if as_json:
        print(json.dumps([asdict(listing) for listing in listings], indent=2))
        return
    out = console()
    rows = [
        (listing.name, "yes" if listing.ready else "no", _methods(listing), _keys(listing))
        for listing in listings
    ]
    out.print(table(("backend", "ready", "methods", "keys"), rows, text_columns=range(4)))
    notes = [f"{listing.name}: {listing.fix}" for listing in listings if listing.fix]
    notes.append("The first method is the default. (r) marks a readout, * a required key.")
    notes.append(f"Every backend also takes {', '.join(COMMON_KEYS)}.")
    if explain_keys:
        [listing] = listings
        out.print()
        out.print(bullets([listing.summary], mark=f"{listing.name}:"))
        if listing.keys:
            out.print()
            out.print(table(("key", "meaning"), listing.keys.items(), text_columns=(0, 1)))
    else:
        notes.append("`bench backends NAME` explains a backend and its keys.")
    out.print()
    out.print(bullets(notes))


def _listing(name: str) -> Listing:
    plugin = find_plugin(name)
    return Listing(
        name,
        ready=plugin.ready,
        fix=None if plugin.ready else plugin.install_hint,
        summary=plugin.summary,
        methods=dict(plugin.methods),
        keys=dict(plugin.keys),
        required_keys=plugin.required_keys,
    )


def _methods(listing: Listing) -> str:
    return ", ".join(name + "(r)" * (kind == "readout") for name, kind in listing.methods.items())


def _keys(listing: Listing) -> str:
    return ", ".join(key + "*" * (key in listing.required_keys) for key in listing.keys)
