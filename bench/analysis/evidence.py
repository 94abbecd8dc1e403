"""What a readout saw on a question, and whether that accounts for an arm's answer."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import NamedTuple

from bench.results.rows import CaseRow, EvidenceRow, Run, RunRow

_SCORING_RULES = ("branch", "greedy", "joint", "mean", "spellings")

_Key = tuple[str, str | None, str]


class Contest(NamedTuple):
    """The probabilities of two options, at the point where one of them is chosen."""

    option: float
    rival: float

    @property
    def gap(self) -> float:
        return abs(self.option - self.rival)


class Witnesses:
    """Evidence rows. One speaks only for arms that gave the same model the same token ids."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._rows: defaultdict[_Key, list[tuple[RunRow, EvidenceRow]]] = defaultdict(list)
        for run in runs:
            cases = {case.id: case for case in run.cases} if run.evidence else {}
            for row in run.evidence:
                if (case := cases.get(row.id)) and case.prompt_hash:
                    self._rows[_key(case, row.question)].append((run.header, row))

    def on(self, header: RunRow, case: CaseRow, question: str) -> EvidenceRow | None:
        rows = self._rows.get(_key(case, question), ())
        alike = (row for witness, row in rows if not other_model(witness, header))
        return max(alike, key=lambda row: len(row.probabilities), default=None)


def other_model(ours: RunRow, theirs: RunRow) -> str | None:
    """How the two arms' models differ, if the rows say that they do."""
    names, revisions = (ours.model, theirs.model), (ours.engine.revision, theirs.engine.revision)
    for what, (one, other) in (("models", names), ("revisions", revisions)):
        if one and other and one != other:
            return f"the arms report the {what} {one} and {other}"
    return None


def rule_of(header: RunRow) -> str | None:
    """The scoring rule that an arm's answers should follow, if it has one."""
    if header.method_kind == "generation":
        return None if header.method == "json" else "greedy"
    if header.method_kind != "readout":
        return None
    if header.method in _SCORING_RULES:
        return header.method
    return {"readout": "branch", "select": "mean"}.get(header.method)


def likeliest(row: EvidenceRow, rule: str | None) -> str | None:
    shares = row.probabilities.get(rule or "")
    return max(shares, key=shares.__getitem__) if shares else None


def left_usual_tokens(row: EvidenceRow, spelt: Sequence[int], option: str, rival: str) -> bool:
    """Whether the generator left `option`'s usual tokens before they part from `rival`'s.

    An unusual spelling after that fork cannot be why `rival` lost.
    """
    usual = row.option_ids[option]
    return list(spelt) != usual and _shared(spelt, usual) <= _shared(usual, row.option_ids[rival])


def stopped_early(row: EvidenceRow, spelt: Sequence[int], rival: str) -> bool:
    """Whether the generator ended its answer part of the way through `rival`'s usual tokens."""
    return len(spelt) == _shared(spelt, row.option_ids[rival]) < len(row.option_ids[rival])


def contest(row: EvidenceRow, rule: str, option: str, rival: str) -> Contest | None:
    """How two options stand under a rule. `greedy` decides at the fork where they part."""
    shares = row.probabilities.get("branch" if rule == "greedy" else rule)
    if not shares or not shares.keys() >= row.option_ids.keys():
        return None
    if rule != "greedy":
        return Contest(shares[option], shares[rival])
    depth = _shared(row.option_ids[option], row.option_ids[rival])

    def below(name: str, length: int) -> float:
        path = [*row.option_ids[name], None][:length]  # None stands for the end of turn
        paths = row.option_ids.items()
        return sum(shares[other] for other, ids in paths if [*ids, None][:length] == path)

    fork = below(option, depth)
    if not fork:
        return None
    return Contest(below(option, depth + 1) / fork, below(rival, depth + 1) / fork)


def _key(case: CaseRow, question: str) -> _Key:
    return case.case_hash, case.prompt_hash, question


def _shared(ids: Sequence[int], others: Sequence[int]) -> int:
    return sum(1 for _ in takewhile(lambda two: two[0] == two[1], zip(ids, others, strict=False)))
