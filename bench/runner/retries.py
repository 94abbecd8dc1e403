"""Ask failed cases once more after the timing, so that a flake can be told from a fault."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from bench.core.questions import Case
from bench.results.rows import CaseRow, RetryRow, Run
from bench.runner.loaded_arm import LoadedArm
from bench.runner.run_file import RunFile

log = logging.getLogger(__name__)

_MIN_RETRIES = 50
_RETRIED_SHARE = 0.05


def max_retries(planned_cases: int) -> int:
    return max(_MIN_RETRIES, int(_RETRIED_SHARE * planned_cases))


def pending_retries(run: Run, group: Sequence[Run]) -> list[CaseRow]:
    """List the failed cases of a run that are yet to be asked again, within its cap.

    A case that every other arm failed too is left alone. A lone arm's other side is an earlier run.
    A crash is a fault, though the process that replaces the arm's would answer.
    """
    others_failed = defaultdict(list)
    for other in group:
        for case in other.cases if other is not run else ():
            others_failed[case.repeat, case.id].append(case.error is not None)
    one_sided = [
        case
        for case in run.cases
        if case.error is not None and not case.crashed
        if not all(others_failed[case.repeat, case.id] or [False])
    ]
    capped = one_sided[: run.header.max_retries]
    return [case for case in capped if (case.repeat, case.id) not in run.retries]


def retry(
    loaded: LoadedArm,
    run_file: RunFile,
    failed: Sequence[CaseRow],
    cases: Mapping[str, Case],
    deadline: float,
) -> None:
    """Ask the `failed` cases one at a time, and write what came of each. `cases` is by id."""

    def ask(row: CaseRow, case: Case) -> None:
        if outcome := loaded.clients.ask(case, deadline=deadline):
            run_file.add(RetryRow(id=row.id, repeat=row.repeat, error=outcome.error))

    log.info("Retrying the %d cases that %s failed", len(failed), loaded.arm.label)
    for row in failed:
        if case := loaded.arm.part_of(cases[row.id]):
            loaded.begin_turn(afresh=False)
            loaded.clients.run(partial(ask, row), [case])
