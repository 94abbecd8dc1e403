"""The states' text, which rows never hold, from a task that is still at hand."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

from bench.analysis.verdict import Explanation
from bench.errors import BenchError
from bench.results.rows import Run
from bench.settings import TaskSettings
from bench.tasks import case_hash, load_task, without_regex
from bench.tasks.catalog import catalog

log = logging.getLogger(__name__)


def read_states(runs: Sequence[Run], explanations: Sequence[Explanation]) -> dict[str, str]:
    """States by case hash, so that a case that was edited since the run is never shown."""
    wanted = {found.case_hash for one in explanations for found in one.disagreements}
    states: dict[str, str] = {}
    sources = {json.dumps(run.header.task_source): run.header.task_source for run in runs}
    for source in sources.values():
        if not wanted <= states.keys():
            states |= _states_of(source)
    if missing := len(wanted - states.keys()):
        log.warning(
            "The states of %s cases can't be shown: their task is not at hand, or has changed.",
            f"{missing:,}",
        )
    return states


def _states_of(stored_source: dict[str, object]) -> dict[str, str]:
    try:
        # The whole task, since a seeded sample changes when a row is added to its file.
        source = TaskSettings.from_task_source(stored_source | {"limit": None})
        if not stored_source or not (source.task in catalog() or Path(source.task).is_file()):
            return {}
        task = load_task(source)
        cases = task.cases
        if any(q.type != "regex" for case in cases for q in case.request.questions.values()):
            closed = without_regex(task)
            cases = cases if closed is task else [*cases, *closed.cases]
    except (BenchError, OSError):
        return {}
    return {
        case_hash(case): state if isinstance(state, str) else json.dumps(state, ensure_ascii=False)
        for case in cases
        for state in [case.request.state]
    }
