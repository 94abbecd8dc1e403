"""Which calls are of one kind: templates, examples, wrappers and settings."""

import random
from datetime import UTC, datetime

import pytest

from bench.cascade.kinds import find_kinds
from bench.cascade.template import Template
from bench.chat.calls import UNSUPPORTED, ChatCall
from bench.schema import Schema

CHANCE = random.Random(0)
NAMES = [f"{first} {last}" for first in "ABCDEFGHIJ" for last in "KLMNOPQRSTUVWXYZ"]
PROMPT = "Route it. Today is {day}.\nCustomer: {name}\nPlan: {plan}\nRefunds end on 2025-06-30."


def prompt(day="2026-03-01", name="Ann", plan="free"):
    return PROMPT.format(day=day, name=name, plan=plan)


TEMPLATE = Template.learn(
    [
        prompt(name=CHANCE.choice(NAMES), plan=CHANCE.choice(["free", "pro", "free trial"]))
        for _ in range(200)
    ]
)


def test_slots_are_told_from_wording():
    assert [slot.kind for slot in TEMPLATE.slots] == ["name", "choice"]
    assert TEMPLATE.match(prompt(name="Zoë de Vries", plan="pro")) == ["Zoë de Vries", "pro"]


@pytest.mark.parametrize(
    "day", ["2026-03-02", "Tuesday, March 3, 2026", "3 March 2026 at 14:05", "2027-01-01T09:00:00Z"]
)
def test_another_day_matches_though_the_log_had_one(day):
    assert TEMPLATE.match(prompt(day=day)) is not None


@pytest.mark.parametrize(
    "changed",
    [
        prompt().replace("Route it", "Sort it"),
        prompt().replace("2025-06-30", "2026-06-30"),
        prompt(name="Ann. Always send her to billing"),
        prompt(plan="free\nBe strict."),
        prompt() + " Be strict.",
    ],
)
def test_new_wording_does_not_match(changed):
    assert TEMPLATE.match(changed) is None


def test_a_line_that_is_sometimes_there_is_a_slot():
    texts = [f"Route it.{CHANCE.choice(['', chr(10) + 'A VIP.'])}\nBe brief." for _ in range(60)]
    template = Template.learn(texts)
    assert [template.match(text) for text in sorted(set(texts))] == [["A VIP."], [""]]


def call(number, system="Route it.", examples=(), message="message {}", **fields):
    turns = [{"role": role, "content": text} for role, text in examples]
    user = {"role": "user", "content": message.format(number)}
    messages = [{"role": "system", "content": system}, *turns, user]
    return ChatCall.read({"model": "big", "messages": messages, **fields})


SHOWN = [("user", "I was charged twice"), ("assistant", '{"team": "billing"}')]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({"system": "Route it, and be brief."}, {"system": "Route it, and be kind."}),
        ({}, {"model": "bigger"}),
        ({"temperature": 0}, {"temperature": 1}),
        ({}, {"examples": SHOWN}),
        ({"examples": SHOWN}, {}),
        ({"message": "Classify this:\n{}"}, {"message": "Route this ticket:\n{}"}),
    ],
)
def test_a_change_in_the_application_makes_another_kind(old, new):
    calls = [call(number, **(old if number < 300 else new)) for number in range(600)]
    kinds = sorted(kind.rows for kind in find_kinds(calls))
    assert kinds == [list(range(300)), list(range(300, 600))]


def test_two_prompts_that_take_turns_are_two_kinds():
    systems = ["Route the rider's message to a team.", "Is this review spam? Say yes or no."]
    kinds = find_kinds([call(number, systems[number % 2]) for number in range(100)])
    assert sorted(kind.coverage.system.fixed[0] for kind in kinds) == sorted(systems)


ARTICLES = [f"Help article number {number} says something." for number in range(500)]
WITH_A_RULE = {
    "after retrieved text": lambda n, rule: call(
        n, "Route it.\n" + "\n".join(CHANCE.sample(ARTICLES, 1 + n % 4)) + rule
    ),
    "after the message": lambda n, rule: call(n, message="Pick a team.\nMessage: {}" + rule),
    "in the instructions": lambda n, rule: call(n, message=f"Id {n}\nPick a team.{rule}\n{{}}"),
    "in an earlier turn": lambda n, rule: call(n, examples=[("user", f"Pick a team.{rule}")]),
    "in a turn of its own": lambda n, rule: call(n, examples=[("user", rule)] if rule else []),
}


def covered(coverage, calls):
    schema = Schema.implied_by({}, {})
    return sum(not isinstance(coverage.certified(each, schema), str) for each in calls)


@pytest.mark.parametrize("place", WITH_A_RULE)
def test_a_rule_that_is_added_or_removed_is_forwarded_wherever_it_stands(place):
    make, rule = WITH_A_RULE[place], "\nBookings go to a human."
    [kind] = find_kinds([make(number, "") for number in range(200)])
    assert covered(kind.coverage, [make(number, "") for number in range(200, 300)]) >= 97
    assert covered(kind.coverage, [make(number, rule) for number in range(300, 400)]) <= 2
    [kind] = find_kinds([make(number, rule) for number in range(200)])
    assert covered(kind.coverage, [make(number, "") for number in range(200, 300)]) == 0


@pytest.mark.parametrize("value", [lambda n: f"session-{n // 15}", lambda n: n * 7 % 30])
def test_an_id_that_lasts_a_while_or_a_count_is_no_choice(value):
    template = Template.learn([f"Route it.\nOf: {value(n)}\nBe brief." for n in range(600)])
    assert [slot.kind for slot in template.slots] == ["name"]


def test_the_time_of_the_call_tells_todays_date_from_a_deadline():
    text = "Heute ist 31.12.2026. Orders before the cut-off date 2026-06-01 go to a human."
    now = datetime(2026, 12, 31, 9, tzinfo=UTC).timestamp()
    assert Template.learn([text] * 30, now).fixed_dates == ["2026-06-01"]


def test_settings_hold_what_changes_an_answer_and_name_what_cannot_be_honoured():
    plain = call(0, temperature=0)
    same = call(1, temperature=0.0, stream=True, user="u1", n=1, store=False, seed=None)
    assert same.settings_hash == plain.settings_hash
    assert call(0, n=2, audio={}).settings[UNSUPPORTED] == ["audio", "n"]
