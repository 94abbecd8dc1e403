"""A run is only continued under the conditions in which it began."""

from collections.abc import Sequence
from typing import Any

from bench.errors import BenchError
from bench.results.rows import RunRow


def check_same_plan(stored: Sequence[RunRow], planned: Sequence[RunRow]) -> None:
    if not stored:
        return
    # A group may have been killed before each of its arms had a file.
    arms = max(len(stored), len(stored[0].flags.get("backend", ())))
    by_id = {header.run: header for header in planned}
    if len(planned) != arms or any(header.run not in by_id for header in stored):
        raise BenchError(f"Cannot resume {stored[0].group}: its arms changed. Give the same ones.")
    for header in stored:
        _check_unchanged(header, _planned(header), _planned(by_id[header.run]))


def check_same_engine(stored: RunRow, opened: RunRow) -> None:
    _check_unchanged(stored, _engine(stored), _engine(opened))
    if stored.engine.kernel:  # older rows name none
        _check_unchanged(stored, {"kernel": stored.engine.kernel}, {"kernel": opened.engine.kernel})


def _check_unchanged(stored: RunRow, before: dict[str, Any], after: dict[str, Any]) -> None:
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    if changed:
        name = changed[0]
        detail = "" if name.startswith("the ") else f" from {before.get(name)} to {after.get(name)}"
        raise BenchError(
            f"Cannot resume {stored.run} ({stored.label}): {name} changed{detail}. "
            "Put it back, or start a new run."
        )


def _planned(row: RunRow) -> dict[str, Any]:
    return {
        **row.model_dump(include={"backend", "method", "label", "parallel"}),
        **row.settings.model_dump(exclude={"deadline_s", "keys"}),
        **{f"{key}=": value for key, value in row.settings.keys.items() if key != "max_rps"},
        **{f"--{name}": row.flags.get(name) for name in ("model", "revision", "dtype", "device")},
        "the task": row.task_hash,
        **{f"this machine's {name}": value for name, value in row.machine.items()},
    }


def _engine(row: RunRow) -> dict[str, Any]:
    names = ("model", "revision", "dtype", "device", "threads")
    return {
        **{name: getattr(row.engine, name) for name in names},
        **{f"{name}'s version": value for name, value in row.versions.items()},
        "the arm's code": row.code.get("hash"),
    }
