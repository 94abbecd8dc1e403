"""Conversations in a log, and the fair sample in a served one."""

import json

import pytest

from bench.tasks.readers.conversations import conversation_id, find_conversations
from bench.tasks.readers.served import fair_sample


def grouped(messages, ids=None):
    names = find_conversations(messages, ids or [None] * len(messages))
    return [name and names.index(name) for name in names]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([["a"], ["x"], ["a", "b"], ["a", "b", "c"]], [0, None, 0, 0]),
        ([["a", "b"], ["a", "b", "c", "d"]], [0, 0]),  # not every turn is routed
        ([["a", "b", "c"], ["b", "c", "d"], ["c", "d", "e"]], [0, 0, 0]),  # only the last are sent
        ([["User: a"], ["User: a\nAgent: ok\nUser: b"], ["User: x"]], [0, 0, None]),
        (
            [["hi"], ["hi"], ["hi"], ["hi", "a"], ["hi", "x"], ["hi", "a", "b"]],
            [None] * 3 + [3, None, 3],
        ),
    ],
)
def test_turns_tie_a_conversations_calls_together(messages, expected):
    assert grouped(messages) == expected


def test_an_id_ties_them_unless_every_call_has_it():
    messages = [["a"], ["b"], ["c"]]
    assert grouped(messages, ["one", "two", "one"]) == [0, None, 0]
    assert grouped(messages, ["app"] * 3) == [None] * 3
    assert conversation_id({"id": 1}, {"metadata": {"sessionId": 7}}) == "7"


def test_calls_are_sampled_at_the_lowest_rate_among_their_neighbours():
    notes = [{"draw": n / 100, "sample_rate": 1 if n % 2 else 0.1} for n in range(100)]
    assert fair_sample(notes, [True] * 100) == [True] * 10 + [False] * 90


def test_a_log_of_the_first_format_is_thinned_to_its_audits_rate():
    """One local answer in ten was audited, and every unsure call has a reply."""
    first = json.loads('{"answered_by": "first", "reason": null, "confidence": 0.99}')
    notes = [first] * 2000 + [{"answered_by": "fallback", "reason": "unsure"}] * 2000
    sample = fair_sample(notes, [n % 10 == 0 for n in range(2000)] + [True] * 2000)
    assert sum(sample[:2000]) == 200
    assert 160 < sum(sample[2000:]) < 240
