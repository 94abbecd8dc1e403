"""The two ways to read a run's timings: each message's first asking, and all askings.

A cache flatters an arm on all askings, and an arm that wears out looks best on the first. So both
are judged, and the worse one counts. Only what a log states to be a cache hit is left out of both.
"""

from collections.abc import Sequence

from bench.analysis.matching import CasePair, is_equal_work
from bench.results.rows import Askings, CaseRow, Run


def timed_cases(run: Run, cases: Sequence[CaseRow]) -> dict[Askings, list[CaseRow]]:
    """Split `cases` into the two readings. There is no `first` if it would be the same as `all`."""
    timed, later = [case for case in cases if not case.cache_hit], _later_askings(run)
    first = [case for case in timed if id(case) not in later]
    return {"first": first, "all": timed} if len(first) < len(timed) else {"all": timed}


def timed_pairs(run: Run, against: Run, cases: Sequence[CasePair]) -> dict[Askings, list[CasePair]]:
    """Do the same for the cases of two arms. Arms that did unequal work have none."""
    if not is_equal_work(run, against):
        return {"all": []}
    timed = [(case, twin) for case, twin in cases if not (case.cache_hit or twin.cache_hit)]
    later = _later_askings(run) | _later_askings(against)
    first = [pair for pair in timed if later.isdisjoint(map(id, pair))]
    return {"first": first, "all": timed} if len(first) < len(timed) else {"all": timed}


def _later_askings(run: Run) -> set[int]:
    """Return the `id` of each case whose message the arm had been asked before."""
    first: dict[str, CaseRow] = {}
    cases = sorted((case for case in run.cases if not case.cache_hit), key=lambda c: c.started_s)
    return {
        id(case)
        for case in cases
        if first.setdefault(case.copy_hash or case.case_hash, case) is not case
    }
