"""Every engine, and the judge, are given one settled schema."""

from typing import Annotated, Literal

import pytest
from in_process_arms import opened
from openai.lib._pydantic import to_strict_json_schema
from pydantic import BaseModel, Field

from bench.arms.contract import Arm
from bench.core.questions import Request
from bench.schema import Schema
from bench.schema.settling import settled
from bench_backends.openai.formats import constraint_fields
from bench_backends.shared.whole_schema import WholeSchema


class Card(BaseModel):
    kind: Literal["card"]
    digits: str


class Cash(BaseModel):
    kind: Literal["cash"]


class Order(BaseModel):
    payments: list[Annotated[Card | Cash, Field(discriminator="kind")]]
    note: str | None = None


def record(**properties):
    return {"type": "object", "properties": properties}


def validity(schema, text):
    request = Request(state="", questions={}, json_schema=schema)
    whole = WholeSchema.of(Arm(backend="guidance", method="schema", label="a"), request)
    return whole.judge(text, False).validity


def test_a_pydantic_schema_is_closed_at_every_depth_and_left_unchanged():
    source = Order.model_json_schema()
    assert validity(source, '{"payments": [{"kind": "cash"}]}') == "valid"
    assert validity(source, '{"payments": [{"kind": "cash", "tip": 1}]}') == "invalid"
    assert validity(source, '{"payments": [], "mood": "fine"}') == "invalid"
    assert source == Order.model_json_schema()


@pytest.mark.parametrize(
    ("field", "allowed", "invented"),
    [
        (record(), "{}", '{"k": 1}'),
        ({"properties": {"k": {}}}, '{"k": 1}', "5"),
        ({"type": "array", "prefixItems": [{"type": "integer"}]}, "[1]", "[1, 2]"),
    ],
)
def test_what_only_some_engines_would_allow_is_ruled_out(field, allowed, invented):
    found = [validity(record(a=field), f'{{"a": {text}}}') for text in (allowed, invented)]
    assert found == ["valid", "invalid"]


def test_a_strict_api_gets_what_its_sdk_sends():
    sent = constraint_fields(Order.model_json_schema())["response_format"]["json_schema"]["schema"]
    assert sent == to_strict_json_schema(Order)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        record(a={}) | {"additionalProperties": {"type": "integer"}},
        record(a={}) | {"required": ["b"]},
        {"allOf": [{"$ref": "#/$defs/Base"}, record(b={})], "$defs": {"Base": record(a={})}},
        record(a={}) | {"anyOf": [record(b={}), record(c={})]},
        record(a={}) | {"if": record(a={"const": 1}), "then": record(b={})},
    ],
)
def test_closing_never_forbids_a_key_that_the_schema_provides_for(schema):
    assert not Schema.read(settled(schema)).validate({"a": 1, "b": 2})[1]


def test_one_of_still_means_only_one():
    schema = record(n={"oneOf": [{"type": "integer"}, {"minimum": 5}]})
    assert "oneOf" not in str(settled(schema))
    assert [validity(schema, f'{{"n": {n}}}') for n in (1, 7)] == ["valid", "invalid"]


@pytest.mark.parametrize(
    ("amount", "expected"),
    [("19.99", "valid"), ("123456789.07", "valid"), ("19.995", "invalid"), ("1e999", "invalid")],
)
def test_multiples_are_judged_in_decimals(amount, expected):
    schema = record(total={"type": "number", "multipleOf": 0.01})
    assert validity(schema, f'{{"total": {amount}}}') == expected


@pytest.mark.parametrize("engine", ["guidance", "outlines"])
def test_a_refusal_names_the_field_and_the_cause(engine, tiny_model):
    amount = {"anyOf": [{"type": "number"}, {"type": "string", "pattern": "^(?!x)[0-9]+$"}]}
    schema = record(id={"type": "integer"}, lines={"type": "array", "items": record(amount=amount)})
    with opened(engine, method="schema", model=str(tiny_model)) as backend:
        reply = backend.answer(Request(state="Hello", questions={}, json_schema=schema))
    assert reply.validity == "refused"
    assert "at its field 'lines.amount'" in reply.error
    assert "look-ahead" in reply.error
