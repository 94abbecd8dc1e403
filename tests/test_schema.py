"""A router's own schema as questions, and values in its shape as answers."""

import json
from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

import bench


class Team(Enum):
    BILLING = "billing"
    TECH = "tech"


class Customer(BaseModel):
    vip: bool


class Route(BaseModel):
    team: Team = Field(description="Who takes it?")
    stars: int = Field(ge=1, le=5)
    product: Literal["card", "loan"] | None
    tags: list[Literal["fraud", "fee"]]
    customer: Customer
    code: str = Field(pattern=r"^[A-Z]{2}$")
    why: str
    amount: float


SCHEMA = Route.model_json_schema()
ROUTE = Route(
    team="tech",
    stars=4,
    product=None,
    tags=["fee"],
    customer={"vip": True},
    code="AB",
    why="",
    amount=1,
)
ROW = {"text": "It crashes", **ROUTE.model_dump(mode="json")}
TYPES = {
    "team": "choice",
    "stars": "score",
    "product": "choice",
    "tags.fraud": "noul",
    "tags.fee": "noul",
    "customer.vip": "noul",
    "code": "regex",
}


@pytest.fixture
def load(tmp_path):
    from task_files import TaskFiles

    files = TaskFiles(tmp_path)

    def load(schema, how=files.load):
        return how("t.jsonl", [ROW], json.dumps(schema), state_columns=["text"])

    load.refusal = lambda schema: load(schema, files.refusal)
    return load


@pytest.mark.parametrize(
    "document",
    [
        SCHEMA,
        {"type": "json_schema", "json_schema": {"name": "route", "schema": SCHEMA}},
        {"type": "function", "function": {"name": "route", "parameters": SCHEMA}},
        {"name": "route", "input_schema": SCHEMA},
    ],
)
def test_each_kind_of_field_becomes_its_question(load, document):
    task = load(document)
    assert {name: question.type for name, question in task.questions.items()} == TYPES
    assert task.questions["team"].instructions == "Who takes it?"
    assert task.questions["stars"].criteria == ["1", "2", "3", "4", "5"]
    assert all(name in " ".join(task.notes) for name in ("why", "amount"))


def test_gold_may_be_in_the_schemas_shape(load):
    task = load(SCHEMA)
    assert task.cases[0].gold == {
        "team": "tech",
        "stars": 3,
        "product": task.questions["product"].options[-1],
        "tags.fraud": False,
        "tags.fee": True,
        "customer.vip": True,
        "code": "AB",
    }


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ({"$ref": "#"}, "recursive"),
        ({"$ref": "other.json#/a"}, "other.json"),
        ({"$ref": "#/$defs/gone"}, "gone"),
        ({"type": "string"}, "no field"),
    ],
)
def test_a_schema_that_can_not_be_used_says_why(load, field, cause):
    assert cause in load.refusal({"type": "object", "properties": {"a": field}})


@pytest.mark.parametrize("returned", [ROUTE, ROUTE.model_dump(), ROUTE.model_dump(mode="json")])
def test_a_function_may_return_the_schemas_shape(tmp_path, returned):
    found = bench.run(
        {"theirs": lambda _: returned},
        task=[ROW],
        questions=Route,
        state_columns=["text"],
        results=tmp_path / "results.jsonl",
    )
    assert (found.arms["theirs"].failed, found.arms["theirs"].accuracy) == (0, 1)
