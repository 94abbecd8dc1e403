"""The judgement of an output of the method `schema`."""

import json

import pytest

from bench.arms.contract import Arm, checked_reply
from bench.core.errors import CaseError, RequestRefusedError
from bench.core.hashing import hash_value
from bench.core.questions import Request
from bench.schema import Schema
from bench_backends.remote.client import BadRequestError, StatusError
from bench_backends.remote.refusals import refused_by_server
from bench_backends.shared.whole_schema import WholeSchema
from bench_backends.unconstrained.backend import first_json, nearest_option

SCHEMA = {
    "type": "object",
    "properties": {
        "reason": {"type": "string"},
        "queue": {"enum": ["billing", "sales"]},
        "urgent": {"type": "boolean"},
        "order": {
            "type": "object",
            "properties": {"total": {"type": "number"}},
            "additionalProperties": {"type": "integer"},
        },
    },
    "required": ["reason", "queue"],
}
ARM = Arm(backend="guidance", method="schema", label="writer")


def whole(schema=SCHEMA):
    return WholeSchema.of(
        ARM, Request(state="", questions=Schema.read(schema).questions, json_schema=schema)
    )


def test_closed_fields_are_answers_and_the_rest_are_hashes():
    text = '{"reason": "Zoë paid", "queue": "sales", "order": {"total": 4.0}}'
    reply = checked_reply(whole().request, whole().judge(text, False, lambda index: 2.0 * index))

    assert reply.answers == {"queue": {"type": "choice", "choice": "sales"}}
    assert reply.free_fields == {"reason": hash_value("Zoë paid"), "order.total": hash_value(4)}
    free = len('"reason": "Zoë paid"') + len('"total": 4.0')
    assert (reply.free_share, reply.free_ms) == (free / len(text), 2 * free)


@pytest.mark.parametrize(
    ("text", "cut_off", "validity", "error"),
    [
        ('{"reason": "SECRET', True, "truncated", "out of tokens. Raise max_tokens="),
        ('{"reason": "SECRET', False, "invalid", "it is not JSON"),
        ('{"reason": "", "queue": "sales", "order": {"total": NaN}}', False, "invalid", "not JSON"),
        ('{"reason": "", "queue": "SECRET"}', True, "invalid", "its field 'queue' breaks"),
        (
            '{"reason": "", "queue": "sales", "order": {"SECRET": ""}}',
            False,
            "invalid",
            "it breaks",
        ),
        ('{"queue": "sales"}', False, "invalid", "its field 'reason' breaks"),
    ],
)
def test_failures_are_told_apart_and_never_quoted(text, cut_off, validity, error):
    reply = whole().judge(text, cut_off)
    assert reply.validity == validity
    assert "SECRET" not in repr(reply)
    with pytest.raises(CaseError, match=error):
        checked_reply(whole().request, reply)


def test_a_recursive_schema_is_judged_to_its_depth():
    tree = {"type": "object", "properties": {"kids": {"type": "array", "items": {"$ref": "#"}}}}
    assert whole(tree).judge('{"kids": [{"kids": []}]}', False).validity == "valid"
    assert whole(tree).judge('{"kids": [{"kids": [1]}]}', False).validity == "invalid"


def test_a_list_is_one_field():
    reply = whole({"type": "array", "items": {"type": "integer"}}).judge("[1, 2]", False)
    assert (reply.free_fields, reply.free_share) == ({"value": hash_value([1, 2])}, 1)


def test_only_a_servers_refusal_of_the_schema_counts_as_one():
    assert refused_by_server(BadRequestError("HTTP 400", "bad grammar")).validity == "refused"
    with pytest.raises(RequestRefusedError):
        refused_by_server(BadRequestError("HTTP 400", "it exceeds the available context size"))
    with pytest.raises(CaseError, match=r"^HTTP 500, with a message that is withheld"):
        refused_by_server(StatusError("HTTP 500", "Failed to parse SECRET"))


def test_unconstrained_output_is_parsed_forgivingly():
    assert json.loads(first_json('Sure:\n```json\n{"a": "}"}\n``` {"b": 1}')) == {"a": "}"}
    assert first_json('{"a": {"b": 1}') is None
    assert nearest_option('- "Card lost".\nBecause', ("card", "card lost")) == "card lost"
    assert nearest_option("card: about cards", ("card", "card lost")) == "card"
    assert nearest_option("I think card", ("card", "card lost")) == "I think card"
