"""What changed between two runs of an arm, under the names that a reader knows."""

from itertools import pairwise

from bench.analysis.gate.history import Change, Series, differences
from bench.results.rows import Identity


def changes_along(series: Series) -> list[list[Change]]:
    """List, for each run, what changed since the run before it."""
    return [[], *(suspects(before, after) for before, after in pairwise(series.rows))]


def suspects(before: Identity, after: Identity) -> list[Change]:
    """List the differences that leave two runs comparable, and could explain a slowdown."""
    # Older rows name no files.
    shared = before.settings.files.keys() & after.settings.files.keys()
    files = ({name: row.settings.files[name] for name in sorted(shared)} for row in (before, after))
    changes = differences(_ingredients(before), _ingredients(after))
    return changes + differences(next(files), next(files), prefix="content of ")


def _ingredients(row: Identity) -> dict[str, object]:
    return {
        **{key: value for key, value in row.settings.keys.items() if key != "label"},
        **row.versions,
        **row.engine.versions,
        "commit": row.code.get("commit"),
        "code hash": row.code.get("hash"),
        "installed packages": row.code.get("packages"),
        "backend": row.backend,
        "method": row.method,
        "model": row.model,
        "model revision": row.engine.revision,
        "device": row.engine.device,
        "dtype": row.engine.dtype,
        "threads": row.engine.threads,
        "kernel": row.engine.kernel,
        "url": row.engine.url,
        "cache": row.settings.cache,
        "answers": row.settings.answers,
        "order": row.settings.order,
        "shuffle-options": row.settings.shuffle_options,
        "template": row.settings.template_hash,
        "system prompt": "system" in row.settings.files or "system" in row.settings.keys,
        "examples shown": row.settings.examples,
    }
