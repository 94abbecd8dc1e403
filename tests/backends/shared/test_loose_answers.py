import enum
import math
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ticket_request import ANSWERS, TICKET, damaged

from bench.core.answers import checked_answers, picked, probabilities_of
from bench.core.errors import CaseError
from bench.core.questions import Choice, Regex, Request
from bench.schema.validation import as_record
from bench_backends.shared.loose_answers import read_answers, read_usage

QUEUE, REFUND, ANGER = TICKET.questions.values()


def read_answer(question, answer):
    return read_answers(Request(state="a", questions={"q": question}), {"q": answer})["q"]


class Team(enum.Enum):
    TECH = "tech"


@pytest.mark.parametrize(
    ("question", "answer", "option"),
    [
        (QUEUE, "tech", "tech"),
        (QUEUE, Team.TECH, "tech"),
        (QUEUE, {"choice": "tech", "probabilities": {}}, "tech"),
        (QUEUE, {"probabilities": {"tech": 0.6, "billing": 0.39}}, "tech"),
        (QUEUE, {"choice": "tech", "probabilities": {"billing": 0.5, "tech": 0.5}}, "tech"),
        (REFUND, False, "false"),
        (REFUND, "Yes", "true"),
        (REFUND, np.True_, "true"),
        (REFUND, np.float32(0.2), "false"),
        (ANGER, 2, "2"),
        (ANGER, "furious", "2"),
        (ANGER, {"score": 0.8}, "1"),
        (ANGER, {"probabilities": {"furious": 0.7, "calm": 0.1, "annoyed": 0.2}}, "2"),
        (ANGER, {"probabilities": [0.1, 0.2, 0.7]}, "2"),
        (Regex(pattern=r"\d+"), "42", "42"),
    ],
)
def test_the_forms_that_servers_and_functions_use(question, answer, option):
    assert picked(read_answer(question, as_record(answer))) == option


def test_confidence_and_score_come_from_the_probabilities():
    median = {"score": 1, "confidence": 7, "probabilities": {"0": 0.1, "1": 0.7, "2": 0.2}}
    answer = read_answer(ANGER, median)
    assert (answer["score"], answer["confidence"]) == pytest.approx((1.1, 0.55))


def test_the_tolerance_for_rounding_grows_with_the_options():
    names = [str(number) for number in range(77)]
    rounded = dict.fromkeys(names, 0.01) | {"5": 0.02}
    answer = read_answer(Choice(criteria=dict.fromkeys(names)), {"probabilities": rounded})
    assert answer["choice"] == "5"
    assert sum(answer["probabilities"].values()) == pytest.approx(1)


def test_option_mass_is_kept_and_a_generated_answer_has_no_probabilities():
    assert read_answer(REFUND, {"noul": 0.6, "x_label_mass": 0.3})["x_option_mass"] == 0.3
    generated = {"choice": "tech", "probabilities": {"billing": 0, "tech": 1}, "x_generated": True}
    assert probabilities_of(read_answer(QUEUE, generated)) is None


@pytest.mark.parametrize(
    ("question", "answer", "cause"),
    [
        (QUEUE, None, "is missing"),
        (QUEUE, "Tech", "not one of the options"),
        (QUEUE, {"type": "noul", "noul": 1}, "is not of the type 'choice'"),
        (QUEUE, {"probabilities": {"billing": 0, "tech": 0}}, "sum to 0"),
        (QUEUE, {"probabilities": {"billing": math.nan, "tech": 1}}, "not all numbers"),
        (QUEUE, {"probabilities": {"billing": 1}}, "exactly the question's options"),
        (QUEUE, {"probabilities": {"billing": 0.7, "tech": 0.5}}, "sum to 1.2"),
        (QUEUE, {"choice": "tech", "probabilities": {"billing": 0.6, "tech": 0.4}}, "likeliest"),
        (REFUND, 1.3, "from 0 to 1"),
        (REFUND, "maybe", "from 0 to 1"),
        (ANGER, 3, "from 0 to 2"),
        (ANGER, True, "from 0 to 2"),
        (ANGER, {**ANSWERS["anger"], "score": None}, "is missing"),
        (ANGER, {"probabilities": {"1": 0.1, "2": 0.7, "3": 0.2}}, "exactly the question's"),
    ],
)
def test_a_wrong_value_is_a_failure_with_its_cause(question, answer, cause):
    with pytest.raises(CaseError, match=cause):
        read_answer(question, answer)


def test_unknown_usage_is_none():
    assert read_usage({"usage": {"input_tokens": 7.0, "output_tokens": 0}}) == (7, 0)
    assert read_usage({"usage": {"input_tokens": -1}}) == (None, None)
    assert read_usage({"usage": {"input_tokens": 0}, "x_usage_unknown": True}) == (None, None)


@settings(max_examples=300)
@given(damaged(ANSWERS))
def test_any_reply_gives_sound_answers_or_a_clear_error(answers):
    read = None
    with suppress(CaseError):
        read = read_answers(TICKET, answers)
    assert read is None or checked_answers(TICKET, read).keys() == read.keys()


@given(
    weights=st.lists(st.integers(0, 100), min_size=3, max_size=3, unique=True),
    form=st.sampled_from(["list", "numbers", "levels"]),
    digits=st.integers(2, 6),
)
def test_any_sound_reply_gives_its_own_values(weights, form, digits):
    shares = [round(weight / sum(weights), digits) for weight in weights]
    keys = range(3) if form == "numbers" else ANGER.criteria
    given = shares if form == "list" else dict(zip(keys, shares, strict=True))
    answer = read_answer(ANGER, {"probabilities": given})
    assert list(answer["probabilities"].values()) == pytest.approx(shares, abs=0.02)
    assert picked(answer) == str(shares.index(max(shares)))
