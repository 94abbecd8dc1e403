"""The flags that a command was given. Its signature declares them, and they are read here."""

from collections.abc import Sequence

import typer

from bench.flags import RunFlags
from bench.results.rows import RunRow


def given_flags(context: typer.Context, resumed: Sequence[RunRow] = ()) -> RunFlags:
    """A run that is `resumed` keeps its own flags, apart from those that were typed again."""
    given = {name: value for name, value in context.params.items() if value not in (None, (), [])}
    if isinstance(given.get("backend"), str):
        given["backend"] = [given["backend"]]
    if not resumed:
        return RunFlags.model_validate(given)
    typed = {name: value for name, value in given.items() if _was_typed(context, name)}
    # Remote code needs a fresh say-so.
    return RunFlags.resumed(resumed[0], typed | {"trust_remote_code": given["trust_remote_code"]})


def _was_typed(context: typer.Context, name: str) -> bool:
    source = context.get_parameter_source(name)
    return source is not None and source.name == "COMMANDLINE"
