"""Each cause is built from next-token probabilities, scored by the readout's own rules."""

import math

import pytest
from invented_runs import case, pairs_of, run

from bench.analysis.compare.causes import Cause, Diagnostics, explain, letters_control
from bench.results.rows import EvidenceRow
from bench_backends.shared.scoring import RULES, option_tree

END = 0
CARD, LOST, LATE, PIN, STRAY = range(1, 6)
OPTIONS = {"card_lost": [CARD, LOST], "card_late": [CARD, LATE], "pin": [PIN]}


def evidence(card=0.6, lost=0.55, end=1.0, options=OPTIONS, index=0):
    """`card` leads at the first token, but its two options split what it has."""
    next_token = {CARD: card, PIN: 1 - card, LOST: lost, LATE: 1 - lost, END: end}
    tree = option_tree(tuple((*ids, END) for ids in options.values()), whole=True)
    logprobs = [math.log(next_token[token]) for read in tree.reads for token in read.children]
    by_rule = {r: dict(zip(options, tree.probabilities(r, logprobs), strict=True)) for r in RULES}
    return EvidenceRow(id=f"c{index}", question="q", option_ids=options, probabilities=by_rule)


def readout(row, method="branch", **fields):
    cases = [case(0, row.probabilities[method])]
    return run("decision", cases, evidence=[row], method=method, **fields)


def generator(option, ids="usual", prompt_hash="p0", **fields):
    spelt = None if ids is None else {"q": OPTIONS.get(option, []) if ids == "usual" else ids}
    cases = [case(0, option, generated_ids=spelt, prompt_hash=prompt_hash)]
    return run("guidance", cases, **fields)


def explained(one, other, *diagnostic_runs):
    diagnostics = Diagnostics([one, other, *diagnostic_runs])
    [found] = explain(pairs_of(one, other), one.header, other.header, diagnostics)
    [mirrored] = explain(pairs_of(other, one), other.header, one.header, diagnostics)
    assert mirrored.cause is found.cause
    return found


def test_failure():
    found = explained(readout(evidence()), generator(None))
    assert (found.cause, found.detail) == (Cause.FAILURE, "guidance: out of memory")


@pytest.mark.parametrize(
    "fields",
    [
        {"prompt_hash": "another"},
        {"engine": {"model": "larger"}},
        {"engine": {"revision": "v2"}},
        {"prompt_hash": None, "method": "json"},
        {"prompt_hash": None, "settings": {"shuffle_options": 1}},
    ],
)
def test_a_different_input_is_not_mistaken_for_a_trap(fields):
    ours = readout(evidence(), engine={"revision": "v1"})
    assert explained(ours, generator("card_lost", **fields)).cause is Cause.DIFFERENT


def test_near_tie_in_the_readouts_own_probabilities():
    ours = run("decision", [case(0, {"pin": 0.5004, "card_lost": 0.4996})])
    found = explained(ours, generator("card_lost"))
    assert (found.cause, found.margin) == (Cause.NEAR_TIE, pytest.approx(0.0008))


@pytest.mark.parametrize(("card", "cause"), [(0.4998, Cause.NEAR_TIE), (0.49, Cause.UNEXPLAINED)])
def test_near_tie_at_a_fork(card, cause):
    assert explained(readout(evidence(card)), generator("card_lost")).cause is cause


def test_two_unlikely_options_are_no_tie_for_being_both_unlikely():
    third = readout(evidence(card=0.9999, lost=0.9999))
    assert explained(generator("card_late"), generator("pin"), third).cause is Cause.UNEXPLAINED


@pytest.mark.parametrize("method", ["branch", "joint"])
def test_first_token_trap(method):
    found = explained(readout(evidence(), method), generator("card_lost"))
    assert (found.answer, found.cause) == ("pin", Cause.FIRST_TOKEN_TRAP)
    assert found.margin == pytest.approx(0.4 - 0.6 * 0.55)
    assert found.detail == f"the rule {method!r} picks pin, the rule 'greedy' picks card_lost"


def test_length():
    row = evidence()
    assert explained(readout(row, "joint"), readout(row, "mean")).cause is Cause.LENGTH


def test_mean_against_a_generator_that_found_the_likeliest_option_is_length():
    found = explained(readout(evidence(card=0.48, lost=0.9), "mean"), generator("pin"))
    assert (found.answer, found.cause) == ("card_lost", Cause.LENGTH)


def test_tokenisation():
    found = explained(readout(evidence(card=0.1)), generator("card_lost", [STRAY, LOST]))
    assert found.cause is Cause.TOKENISATION
    assert found.detail == "guidance generated tokens [5, 2], where [1, 2] is usual"


def test_unusual_tokens_after_the_deciding_fork_explain_nothing():
    found = explained(readout(evidence(card=0.1)), generator("card_lost", [CARD, STRAY]))
    assert found.cause is Cause.UNEXPLAINED


def test_unusual_tokens_that_end_where_greedy_does_leave_it_a_trap():
    found = explained(readout(evidence()), generator("card_lost", [STRAY, LOST]))
    assert found.cause is Cause.FIRST_TOKEN_TRAP


def test_a_readout_of_the_group_explains_two_generators():
    generators = generator("pin"), generator("card_lost", [STRAY])
    assert explained(*generators).cause is Cause.UNEXPLAINED
    assert explained(*generators, readout(evidence(card=0.1))).cause is Cause.TOKENISATION
    stranger = readout(evidence(card=0.1), engine={"model": "larger"})
    assert explained(*generators, stranger).cause is Cause.UNEXPLAINED


@pytest.mark.parametrize(
    "other",
    [
        generator("card_late"),
        generator("card_late", ids=None),
        generator("card_lost", prompt_hash=None),
        generator("card_lost", method_kind="unknown"),
    ],
    ids=["off the greedy path", "no tokens", "unknown prompt", "unknown method"],
)
def test_a_cause_is_never_assumed(other):
    assert explained(readout(evidence()), other).cause is Cause.UNEXPLAINED


def test_precision_is_named_only_when_nothing_sharper_is_shown():
    ours, rounded = readout(evidence()), {"dtype": "q8_0"}
    assert explained(ours, generator("card_lost", engine=rounded)).cause is Cause.FIRST_TOKEN_TRAP
    found = explained(ours, generator("card_late", engine=rounded))
    assert (found.cause, found.detail) == (Cause.DIFFERENT, "the weights are in float32 and q8_0")


@pytest.mark.parametrize(
    ("dtype", "card", "cause"),
    [
        ("float16", 0.497, Cause.NEAR_TIE),
        ("float16", 0.47, Cause.DIFFERENT),
        ("bfloat16", 0.47, Cause.NEAR_TIE),
        ("bfloat16", 0.4, Cause.DIFFERENT),
        ("q8_0", 0.497, Cause.DIFFERENT),
    ],
)
def test_the_margin_of_a_near_tie_follows_the_coarser_precision(dtype, card, cause):
    rounded = generator("card_lost", engine={"dtype": dtype})
    assert explained(readout(evidence(card)), rounded).cause is cause


def test_precision_is_not_blamed_where_a_record_left_no_evidence():
    record = run("decision", [case(0, evidence().probabilities["branch"])], method="record")
    found = explained(record, generator("card_lost", method="json", engine={"dtype": "float16"}))
    assert found.cause is Cause.UNEXPLAINED


KEY, YES, NO = range(6, 9)


def record_of(first, option, ids=None, **fields):
    """A record's two fields. A generator wrote `ids`, and a readout left evidence."""
    if ids is not None:
        written = case(0, questions={"first": first, "q": option}, generated_ids={"record": ids})
        return run("guidance", [written], method="json", **fields)
    earlier = EvidenceRow(
        id="c0",
        question="first",
        option_ids={"yes": [KEY, YES], "no": [KEY, NO]},
        probabilities={"branch": {"yes": 0.9, "no": 0.1}},
    )
    read = case(0, questions={"first": first, "q": evidence().probabilities["branch"]})
    return run("decision", [read], evidence=[earlier, evidence()], method="record")


@pytest.mark.parametrize(
    ("option", "ids", "cause", "detail"),
    [
        ("card_lost", [KEY, YES, CARD, LOST], Cause.FIRST_TOKEN_TRAP, "'greedy' picks card_lost"),
        ("card_late", [KEY, YES, STRAY, LATE], Cause.TOKENISATION, "where [1, 3] is usual"),
        ("card_late", [KEY, STRAY, CARD, LATE], Cause.TOKENISATION, "the earlier field 'first'"),
        ("card_late", [KEY, YES, CARD, LATE], Cause.UNEXPLAINED, "yet guidance did not"),
    ],
)
def test_a_record_has_the_causes_of_a_plain_readout(option, ids, cause, detail):
    found = explained(record_of("yes", "pin"), record_of("yes", option, ids))
    assert found.cause is cause
    assert detail in found.detail


@pytest.mark.parametrize(
    ("option", "cause"), [("pin", Cause.FIRST_TOKEN_TRAP), ("card_late", Cause.EARLIER_FIELD)]
)
def test_reading_alone_is_a_cause_only_where_reading_in_order_differs(option, cause):
    read, keys = case(0, questions={"first": "yes", "q": option}), {"independent": "true"}
    alone = run("decision-alone", [read], method="record", settings={"keys": keys})
    written = record_of("yes", "card_lost", [KEY, YES, CARD, LOST])
    assert explained(alone, written, record_of("yes", "pin")).cause is cause


def test_evidence_on_a_field_holds_only_after_the_values_that_it_was_read_after():
    one = record_of("no", "card_lost", [KEY, NO, CARD, LOST])
    other = record_of("no", "card_late", [KEY, NO, STRAY, LATE], run="other")
    assert explained(one, other, record_of("yes", "pin")).cause is Cause.UNEXPLAINED


def test_a_wide_margin_hides_no_sharper_cause():
    rounded = generator("card_lost", [STRAY, LOST], engine={"dtype": "bfloat16"})
    assert explained(readout(evidence(card=0.47, lost=0.99)), rounded).cause is Cause.TOKENISATION


def test_small_probabilities_are_not_within_rounding_for_being_small():
    flat = {"pin": 0.06, "card_lost": 0.01} | {f"other_{n}": 0.03 for n in range(31)}
    ours = run("decision", [case(0, flat)], engine={"dtype": "bfloat16"})
    theirs = generator("card_lost", engine={"dtype": "bfloat16"})
    assert explained(ours, theirs).cause is Cause.UNEXPLAINED


def test_a_generator_that_stops_at_an_option_which_starts_another():
    options = {"card": [CARD], "card_lost": [CARD, LOST], "pin": [PIN]}
    ours = readout(evidence(card=0.9, lost=0.3, end=0.1, options=options))
    found = explained(ours, generator("card", [CARD]))
    assert found.cause is Cause.EARLY_STOP
    assert found.detail == "guidance stopped at card, on the way to card_lost"
    assert explained(ours, generator("pin")).cause is Cause.UNEXPLAINED


def test_other_spellings():
    row = evidence(card=0.9)
    row.probabilities["spellings"] = {"card_lost": 0.2, "card_late": 0.1, "pin": 0.7}
    assert explained(readout(row, "spellings"), generator("card_lost")).cause is Cause.SPELLINGS
    assert explained(readout(row, "spellings"), readout(row)).cause is Cause.SPELLINGS
    trapped = explained(readout(evidence(), "spellings"), generator("card_lost"))
    assert trapped.cause is Cause.FIRST_TOKEN_TRAP


def control(cards, generated, ids=None, diagnosed=True, answers="letters", **fields):
    letters, settings = {"a": [CARD], "b": [PIN]}, {"answers": answers}
    rows = [evidence(card, options=letters, index=index) for index, card in enumerate(cards)]
    cases = [case(index, row.probabilities["branch"]) for index, row in enumerate(rows)]
    ours = run("decision", cases, evidence=rows * diagnosed, settings=settings)
    cases = [
        case(index, o, generated_ids={"q": ids or letters[o]}) for index, o in enumerate(generated)
    ]
    theirs = run("guidance", cases, settings=settings, **fields)
    return letters_control(pairs_of(ours, theirs), ours.header, theirs.header, Diagnostics([ours]))


@pytest.mark.parametrize(
    ("found", "expected"),
    [
        (control([0.9, 0.1], "ab"), ("passed", 2, 0, 0, 0)),
        (control([0.9, 0.4999], "aa"), ("passed", 2, 1, 0, 0)),
        (control([0.9, 0.1], "aa", ids=[STRAY]), ("passed", 2, 1, 0, 0)),
        (control([0.9, 0.1], "aa"), ("failed", 2, 0, 0, 1)),
        (control([0.9, 0.8], "aa"), ("inconclusive", 0, 0, 0, 0)),
        (control([0.9, 0.1], "aa", diagnosed=False), ("inconclusive", 2, 0, 1, 0)),
        (control([0.9, 0.1], "aa", engine={"dtype": "q8_0"}), ("inconclusive", 2, 0, 1, 0)),
    ],
)
def test_letters_control(found, expected):
    assert tuple(vars(found).values()) == expected


def test_names_are_no_control():
    assert control([0.9, 0.1], "aa", answers="names") is None
