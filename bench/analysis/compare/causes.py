"""Find why two arms disagree. A cause is given only where the stored evidence shows it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import takewhile
from typing import Literal, NamedTuple

from bench.analysis.matching import AnswerPair, per_question
from bench.arms.contract import RECORD_METHODS, SCHEMA_METHOD, WHOLE_RECORD
from bench.core.answers import picked, probabilities_of
from bench.results.rows import CaseRow, EvidenceRow, Run, RunRow

_SCORING_RULES = ("branch", "greedy", "joint", "mean", "spellings")

_Key = tuple[str, str | None, str]


class Contest(NamedTuple):
    """The probabilities of two options, at the point where one of them is chosen."""

    option: float
    other: float

    @property
    def gap(self) -> float:
        return abs(self.option - self.other)


class Diagnostics:
    """The evidence rows of some runs. A row applies to arms with the same model and token ids."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self._rows: defaultdict[_Key, list[tuple[RunRow, EvidenceRow]]] = defaultdict(list)
        for run in runs:
            cases = {case.id: case for case in run.cases} if run.evidence else {}
            for row in run.evidence:
                if (case := cases.get(row.id)) and case.prompt_hash:
                    self._rows[_key(case, row.question)].append((run.header, row))

    def on(self, header: RunRow, case: CaseRow, question: str) -> EvidenceRow | None:
        """Return the fullest evidence on a question, or None if no row applies to this arm."""
        rows = self._rows.get(_key(case, question), ())
        alike = (row for readout, row in rows if not other_model(readout, header))
        return max(alike, key=lambda row: len(row.probabilities), default=None)

    def before(self, header: RunRow, case: CaseRow, question: str) -> list[EvidenceRow] | None:
        """Return the evidence on a record's earlier fields.

        None if the readout read this field after other values than the arm wrote.
        """
        rows = []
        for name in takewhile(
            question.__ne__, case.types if header.method in RECORD_METHODS else ()
        ):
            row = self.on(header, case, name)
            if row is None or likeliest(row, "branch") != picked(case.answers[name]):
                return None
            rows.append(row)
        return rows


def other_model(ours: RunRow, theirs: RunRow) -> str | None:
    """Describe how the two arms' models differ, or return None if the rows show nothing."""
    names, revisions = (ours.model, theirs.model), (ours.engine.revision, theirs.engine.revision)
    for what, (one, other) in (("models", names), ("revisions", revisions)):
        if one and other and one != other:
            return f"the arms report the {what} {one} and {other}"
    return None


def rule_of(header: RunRow) -> str | None:
    """Return the scoring rule that an arm's answers should follow, if it has one."""
    if header.method_kind == "generation":
        return "greedy"
    if header.method_kind != "readout" or header.engine.fitted_labels:
        return None
    if header.method in _SCORING_RULES:
        return header.method
    return {"readout": "branch", "record": "branch", "select": "mean"}.get(header.method)


def likeliest(row: EvidenceRow, rule: str | None) -> str | None:
    shares = row.probabilities.get(rule or "")
    return max(shares, key=shares.__getitem__) if shares else None


def left_usual_tokens(
    row: EvidenceRow, spelt: Sequence[int], option: str, other_option: str
) -> bool:
    """Return whether the generator left `option`'s usual tokens before the two options fork.

    An unusual spelling after that fork can't be why `other_option` lost.
    """
    usual = row.option_ids[option]
    return list(spelt) != usual and _shared(spelt, usual) <= _shared(
        usual, row.option_ids[other_option]
    )


def stopped_early(row: EvidenceRow, spelt: Sequence[int], other_option: str) -> bool:
    """Return whether the generator stopped part of the way through `other_option`'s tokens."""
    return (
        len(spelt)
        == _shared(spelt, row.option_ids[other_option])
        < len(row.option_ids[other_option])
    )


def contest(row: EvidenceRow, rule: str, option: str, other_option: str) -> Contest | None:
    """Return two options' probabilities under a rule. For `greedy`, those at their fork."""
    shares = row.probabilities.get("branch" if rule == "greedy" else rule)
    if not shares or not shares.keys() >= row.option_ids.keys():
        return None
    if rule != "greedy":
        return Contest(shares[option], shares[other_option])
    depth = _shared(row.option_ids[option], row.option_ids[other_option])

    def below(name: str, length: int) -> float:
        path = [*row.option_ids[name], None][:length]  # None stands for the end of turn
        paths = row.option_ids.items()
        return sum(shares[other] for other, ids in paths if [*ids, None][:length] == path)

    fork = below(option, depth)
    if not fork:
        return None
    return Contest(below(option, depth + 1) / fork, below(other_option, depth + 1) / fork)


def _key(case: CaseRow, question: str) -> _Key:
    return case.case_hash, case.prompt_hash, question


def _shared(ids: Sequence[int], others: Sequence[int]) -> int:
    """Return the length of the common prefix."""
    return sum(1 for _ in takewhile(lambda two: two[0] == two[1], zip(ids, others, strict=False)))


NEAR_TIE = 1e-3
# Rounding moves logits, so in 16 bits the margin is a share of the two probabilities' sum. A
# quantised model is another model, and gets no wider margin.
_ROUNDING = {"float16": 0.01, "bfloat16": 0.1}


class Cause(StrEnum):
    FAILURE = "failure or invalid output"
    DIFFERENT = "different prompt or model"
    NEAR_TIE = "near tie"
    FIRST_TOKEN_TRAP = "first-token trap"
    LENGTH = "length"
    TOKENISATION = "tokenisation"
    EARLY_STOP = "early stop"
    SPELLINGS = "other spellings"
    EARLIER_FIELD = "earlier field"
    FITTED = "fitted head"
    UNEXPLAINED = "unexplained"


@dataclass(frozen=True)
class Disagreement:
    id: str
    case_hash: str
    repeat: int
    question: str
    answer: str | None
    against_answer: str | None
    gold: str | None
    margin: float | None
    """How far apart a readout puts the two answers' probabilities."""
    cause: Cause
    detail: str


class _Side(NamedTuple):
    header: RunRow
    case: CaseRow
    option: str


_Finding = tuple[Cause, str]


def explain(
    pairs: Sequence[AnswerPair], ours: RunRow, theirs: RunRow, diagnostics: Diagnostics
) -> list[Disagreement]:
    """Give each disagreement in `pairs` its cause."""
    return [_explain(pair, ours, theirs, diagnostics) for pair in pairs if not pair.agrees]


def _explain(
    pair: AnswerPair, ours: RunRow, theirs: RunRow, diagnostics: Diagnostics
) -> Disagreement:
    gap = None
    if pair.option is None or pair.against_option is None:
        finding = _failure(pair, ours, theirs)
    else:
        one = _Side(ours, pair.case, pair.option)
        other = _Side(theirs, pair.against_case, pair.against_option)
        row = _evidence_for_both(diagnostics, one, other, pair.question)
        in_order = other if _reads_alone(one) else one
        earlier = diagnostics.before(in_order.header, in_order.case, pair.question)
        row = None if earlier is None else row
        own_shares = _own_contest(one, other, pair.question)
        rounding = max(_ROUNDING.get(arm.engine.dtype or "", 0) for arm in (ours, theirs))
        # A wide margin comes after the evidence, so that it hides no sharper cause.
        finding = (
            _fitted(one, other)
            or _different_input(one, other)
            or _earlier_field(one, other, pair.question, row)
            or _tie(own_shares)
            or _shown(row, earlier or [], one, other, rounding)
        )
        if finding[0] is Cause.UNEXPLAINED:
            finding = (
                _tie(own_shares, rounding)
                or (None if row else _record_against_generator(ours, theirs))
                or _different_precision(ours, theirs)
                or finding
            )
        shares = own_shares or (row and contest(row, "branch", one.option, other.option))
        gap = shares.gap if shares else None
    answers = pair.option, pair.against_option, pair.gold
    case = pair.case
    return Disagreement(
        case.id, case.case_hash, case.repeat, pair.question, *answers, gap, *finding
    )


def _failure(pair: AnswerPair, ours: RunRow, theirs: RunRow) -> _Finding:
    sides = (ours, pair.case, pair.option), (theirs, pair.against_case, pair.against_option)
    errors = (f"{row.label}: {case.error or 'no answer'}" for row, case, o in sides if o is None)
    return Cause.FAILURE, "; ".join(errors)


def _evidence_for_both(
    diagnostics: Diagnostics, one: _Side, other: _Side, question: str
) -> EvidenceRow | None:
    row = diagnostics.on(one.header, one.case, question)
    if row is None or row is not diagnostics.on(other.header, other.case, question):
        return None
    return row if {one.option, other.option} <= row.option_ids.keys() else None


def _own_contest(one: _Side, other: _Side, question: str) -> Contest | None:
    """Return the closer of the two arms' own contests. `greedy`'s 1 and 0 are no margin."""
    contests = [
        Contest(shares[one.option], shares[other.option])
        for side in (one, other)
        if side.header.method != "greedy"
        if (shares := probabilities_of(side.case.answers[question]))
        if one.option in shares and other.option in shares
    ]
    return min(contests, key=lambda candidate: candidate.gap, default=None)


def _fitted(one: _Side, other: _Side) -> _Finding | None:
    for header in (one.header, other.header):
        if labels := header.engine.fitted_labels:
            return Cause.FITTED, f"{header.label} follows the {labels:,} labels it learned from"
    return None


def _different_input(one: _Side, other: _Side) -> _Finding | None:
    ours, theirs = one.header, other.header
    if ours.replayed != theirs.replayed:
        return Cause.DIFFERENT, "one answer is from the log"
    if models := other_model(ours, theirs):
        return Cause.DIFFERENT, models
    if one.case.prompt_hash and other.case.prompt_hash:
        if one.case.prompt_hash != other.case.prompt_hash:
            return Cause.DIFFERENT, "the model saw different token ids"
    elif ours.settings.shuffle_options != theirs.settings.shuffle_options:
        return Cause.DIFFERENT, "the options were listed in another order"
    elif (ours.method in RECORD_METHODS) != (theirs.method in RECORD_METHODS):
        return Cause.DIFFERENT, "one arm asked for a whole JSON record"
    return None


def _reads_alone(side: _Side) -> bool:
    return side.header.settings.keys.get("independent", "").lower() == "true"


def _earlier_field(
    one: _Side, other: _Side, question: str, row: EvidenceRow | None
) -> _Finding | None:
    """Blame an earlier field of the record, which the model sees before it answers this one."""
    if not all(side.header.method in RECORD_METHODS for side in (one, other)):
        return None
    before = list(takewhile(question.__ne__, one.case.types))
    if alone := list(filter(_reads_alone, (one, other))):
        is_as_in_order = row and likeliest(row, "branch") == alone[0].option
        detail = f"{alone[0].header.label} read it as if it came first"
        is_cause = before and len(alone) == 1 and not is_as_in_order
        return (Cause.EARLIER_FIELD, detail) if is_cause else None
    for name in before:
        if picked(one.case.answers[name]) != picked(other.case.answers[name]):
            return Cause.EARLIER_FIELD, f"the records already differ at {name}"
    return None


def _record_against_generator(ours: RunRow, theirs: RunRow) -> _Finding | None:
    """Suspect the scoring rules, and not the precision, if there is no evidence on a record."""
    if {ours.method, theirs.method} in ({"record", "json"}, {"record", SCHEMA_METHOD}):
        return Cause.UNEXPLAINED, "the run has no evidence; it may be a first-token trap"
    return None


def _different_precision(ours: RunRow, theirs: RunRow) -> _Finding | None:
    """Blame the precision. It changes few answers, so this is tried after the other causes."""
    one, other = ours.engine.dtype, theirs.engine.dtype
    if one and other and one != other:
        return Cause.DIFFERENT, f"the weights are in {one} and {other}"
    return None


def _tie(shares: Contest | None, rounding: float = 0) -> _Finding | None:
    if shares is None:
        return None
    if shares.gap < NEAR_TIE:
        return Cause.NEAR_TIE, f"the probabilities are within {NEAR_TIE:g}"
    if shares.gap < rounding * sum(shares):
        return Cause.NEAR_TIE, "the probabilities are within the rounding of 16 bits"
    return None


def _shown(
    row: EvidenceRow | None,
    earlier: Sequence[EvidenceRow],
    one: _Side,
    other: _Side,
    rounding: float,
) -> _Finding:
    """Find the cause in the evidence, which must account for both arms' answers."""
    if row is None:
        return Cause.UNEXPLAINED, "no readout left evidence on this prompt"
    departures = [
        found for side in (one, other) if (found := _departure(row, earlier, side, rounding))
    ]
    if departures:
        return next((f for f in departures if f[0] is Cause.UNEXPLAINED), departures[0])
    rules = {rule_of(side.header): side.option for side in (one, other)}
    detail = ", ".join(f"the rule {rule!r} picks {option}" for rule, option in rules.items())
    if "spellings" in rules and rules["spellings"] != likeliest(row, "branch"):
        return Cause.SPELLINGS, detail
    # Against `mean`, a greedy path that reached the likeliest whole option is in no trap.
    reached_best = "mean" in rules and rules.get("greedy") == likeliest(row, "joint")
    trapped = "greedy" in rules and not reached_best
    return (Cause.FIRST_TOKEN_TRAP if trapped else Cause.LENGTH), detail


def _departure(
    row: EvidenceRow, earlier: Sequence[EvidenceRow], side: _Side, rounding: float
) -> _Finding | None:
    """Return why an arm's answer is not the one that its rule gives, or None if it is."""
    label, rule = side.header.label, rule_of(side.header)
    expected = likeliest(row, rule)
    if rule is None or expected is None or expected not in row.option_ids:
        return Cause.UNEXPLAINED, f"the evidence does not cover how {label} chooses"
    if side.option == expected:
        return None
    is_record = side.header.method in RECORD_METHODS
    spelt = (side.case.generated_ids or {}).get(WHOLE_RECORD if is_record else row.question)
    if spelt and is_record:
        for field in earlier:
            usual = field.option_ids[picked(side.case.answers[field.question])]
            if spelt[: len(usual)] != usual:
                detail = f"{label} wrote the earlier field {field.question!r} in unusual tokens"
                return Cause.TOKENISATION, detail
            spelt = spelt[len(usual) :]
        spelt = spelt[: len(row.option_ids[side.option])]
    if spelt and left_usual_tokens(row, spelt, side.option, expected):
        usual = row.option_ids[side.option]
        return Cause.TOKENISATION, f"{label} generated tokens {spelt}, where {usual} is usual"
    if tie := _tie(contest(row, rule, side.option, expected), rounding):
        return tie
    if spelt and stopped_early(row, spelt, expected):
        return Cause.EARLY_STOP, f"{label} stopped at {side.option}, on the way to {expected}"
    return Cause.UNEXPLAINED, f"the rule {rule!r} picks {expected}, yet {label} did not"


_EXCUSES = (Cause.SPELLINGS, Cause.NEAR_TIE, Cause.TOKENISATION)


@dataclass(frozen=True)
class LettersControl:
    """A check that a readout and a generator agree where each option is a single token."""

    outcome: Literal["passed", "failed", "inconclusive"]
    questions: int
    """How many questions count: their token ids match, and their answers vary."""
    excused: int
    """Misses that were near ties, or where the generator left the usual tokens."""
    unchecked: int
    """Misses with no evidence to judge them by, or between unequal weights."""
    faults: int


def letters_control(
    pairs: Sequence[AnswerPair], ours: RunRow, theirs: RunRow, diagnostics: Diagnostics
) -> LettersControl | None:
    """Run the control, if the arms are a readout and a generator that both answer in letters."""
    headers = ours, theirs
    if {header.method_kind for header in headers} != {"readout", "generation"} or not all(
        header.settings.answers == "letters"
        and header.method not in RECORD_METHODS
        and rule_of(header) in ("branch", "greedy", "spellings")
        for header in headers
    ):
        return None
    alike = [
        pair
        for pair in pairs
        if pair.option is not None and pair.against_option is not None
        if pair.case.prompt_hash and pair.case.prompt_hash == pair.against_case.prompt_hash
    ]
    questions = sum(
        len(some)
        for some in per_question(alike).values()
        if len({pair.option for pair in some}) > 1
    )
    misses = [pair for pair in alike if not pair.agrees]
    excused = unchecked = faults = 0
    for pair, found in zip(misses, explain(misses, ours, theirs, diagnostics), strict=True):
        spelt = pair.case.generated_ids or pair.against_case.generated_ids
        judged = spelt and diagnostics.on(ours, pair.case, pair.question)
        if found.cause in _EXCUSES:
            excused += 1
        elif found.cause is Cause.DIFFERENT or not judged:
            unchecked += 1
        else:
            faults += 1
    if faults:
        return LettersControl("failed", questions, excused, unchecked, faults)
    outcome: Literal["passed", "inconclusive"]
    outcome = "passed" if questions and not unchecked else "inconclusive"
    return LettersControl(outcome, questions, excused, unchecked, faults)
