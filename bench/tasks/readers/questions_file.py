"""Reading `--questions`. In its YAML every scalar is text, so `no` and `007` stay as typed."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from pydantic import PydanticUserError, TypeAdapter

from bench.core.errors import BenchError
from bench.core.limits import MAX_NESTING, MAX_QUESTIONS_FILE_CHARS
from bench.core.questions import Question
from bench.core.requests import as_json, parse_question, parse_questions
from bench.core.strict_json import Decoder, JsonError
from bench.core.user_code import find_object
from bench.core.validation import (
    TOO_DEEP,
    ErrorList,
    FieldError,
    InvalidInputError,
    Location,
    invalid,
    quoted,
)
from bench.schema import Schema, cached_schema, find_schema
from bench.schema.locating import tool_holding
from bench.tasks.readers.opening import file_label, opened
from bench.tasks.readers.spelling import TRUTHS, normalize, number_in
from bench.tasks.readers.text import Text

WHOLE_RECORD = "gold"
"""The column or key that holds all of a case's gold, in a schema's shape."""

_NULLS = ("", "~", "null", "Null", "NULL")


@dataclass(frozen=True)
class QuestionsFile:
    questions: dict[str, Question] = field(default_factory=dict)
    gold_from: dict[str, int] = field(default_factory=dict)
    """By question id, the number that stands for its first level or option in gold."""
    gold_map: dict[str, dict[str, str]] = field(default_factory=dict)
    """By question id, what the codes in gold stand for."""
    schema: Schema | None = None

    @property
    def is_given(self) -> bool:
        """Whether there are questions or a schema. A schema may have no question."""
        return bool(self.questions or self.schema)

    def require_questions(self, name: str) -> None:
        """Refuse a schema none of whose fields can be a question."""
        if self.schema and not self.schema.fields:
            left_out = [*self.schema.left_out.items()][:5]
            reasons = "".join(f" {field!r} {why}." for field, why in left_out)
            raise BenchError(
                f"{name}: the schema has no field that can be a question.{reasons} "
                "Only `bench run` with the method schema can write it, as in guidance:schema."
            )

    @property
    def gold_names(self) -> list[str]:
        """The names that a gold column may have: a question's, or a list's or object's."""
        paths = [field.path for field in self.schema.fields.values()] if self.schema else []
        holders = (".".join(path[: index + 1]) for path in paths for index in range(len(path)))
        whole = [WHOLE_RECORD] if self.schema else []
        return list(dict.fromkeys([*self.questions, *holders, *whole]))

    @property
    def notes(self) -> list[str]:
        left_out = self.schema.left_out if self.schema else {}
        return [
            f"The field {quoted(name)} {why}, so it is left out." for name, why in left_out.items()
        ]


def read_questions(path: Path | None) -> QuestionsFile:
    if path is None:
        return QuestionsFile()
    name = str(path)
    if ".py:" in name:
        return _from_model(find_object(name, "--questions "), file_label(name))
    if name.endswith(".py"):
        raise BenchError(f"--questions needs the name of a Pydantic model, as in {name}:Route")
    with opened(name) as file:
        text = Text(file, file_label(name))
        content = text.rewound().read(MAX_QUESTIONS_FILE_CHARS + 1)
    if len(content) > MAX_QUESTIONS_FILE_CHARS:
        raise BenchError(
            f"{text.name} is over the limit of {MAX_QUESTIONS_FILE_CHARS:,} characters"
        )
    errors = ErrorList(text.name)
    is_json = name.lower().endswith(".json")
    document = _from_json(content, errors) if is_json else _from_yaml(content, errors)
    if document is None:
        errors.raise_any()
    if not is_json and _schema_in(document, text.name):
        document = _typed_yaml(content, text.name)
    return _questions_in(document, text.name, errors)


def given_questions(questions: object) -> QuestionsFile:
    """Read the questions, schema or Pydantic model that a program passes."""
    if isinstance(questions, type):
        return _from_model(questions, "questions")
    return _questions_in(as_json(questions, "questions"), "questions", ErrorList("questions"))


def _from_model(model: Any, name: str) -> QuestionsFile:
    if not isinstance(model, type):
        raise BenchError(f"{name} is not a class. Name a Pydantic model.")
    try:
        schema = TypeAdapter(model).json_schema()
    except PydanticUserError as error:
        cause = error.message.partition("\n")[0]
        raise BenchError(f"{name} has no JSON Schema: {cause}") from None
    return schema_questions(schema, name, model)


def _schema_in(document: object, name: str) -> dict[str, Any] | None:
    try:
        return find_schema(document)
    except (BenchError, RecursionError) as error:
        raise BenchError(f"{name}: {error}.") from None


def schema_questions(
    source: dict[str, Any], name: str, model: type | None = None, tool: str | None = None
) -> QuestionsFile:
    try:
        source = as_json(source, "schema")
        schema = Schema.read(source, model, tool) if model or tool else cached_schema(source)
        dumped = {name: question.model_dump() for name, question in schema.questions.items()}
        questions = parse_questions(dumped) if dumped else {}
    except BenchError as error:
        raise BenchError(f"{name}: {str(error).removesuffix('.')}.") from None
    as_indexes = {name: 0 for name, question in questions.items() if question.type == "score"}
    return QuestionsFile(questions, as_indexes, schema=schema)


def _questions_in(document: object, name: str, errors: ErrorList) -> QuestionsFile:
    if source := _schema_in(document, name):
        errors.raise_any()
        return schema_questions(source, name, tool=tool_holding(document, source))
    gold_from: dict[str, int] = {}
    gold_map: dict[str, dict[str, str]] = {}

    def parse(question_id: str, value: object) -> Question:
        if isinstance(value, dict):
            value = _without_shorthand(value, ("questions", question_id, "criteria"))
            if value.get("type") in ("score", "choice") and "gold_from" in value:
                gold_from[question_id] = _gold_from(value.pop("gold_from"), question_id)
            if "gold_map" in value:
                gold_map[question_id] = _gold_map(value.pop("gold_map"), question_id)
        return parse_question(question_id, value)

    try:
        questions = parse_questions(_unwrapped(document), parse)
    except InvalidInputError as error:
        errors.add("", *error.errors)
    errors.raise_any()
    return QuestionsFile(questions, gold_from, gold_map)


def _unwrapped(document: object) -> object:
    """Return the questions, which may stand alone or under `questions` as in a request."""
    inner = document.get("questions") if isinstance(document, dict) else None
    return inner if isinstance(inner, dict) and not isinstance(inner.get("type"), str) else document


def _without_shorthand(question: dict[str, Any], location: Location) -> dict[str, Any]:
    """Expand what people write for short: `Choice`, a list of options, `yes` for `true`."""
    kind, criteria = question.get("type"), question.get("criteria")
    if not isinstance(kind, str):
        return question
    tidy = {**question, "type": normalize(kind)}
    pairs: list[tuple[str, object]]
    if tidy["type"] == "choice" and isinstance(criteria, list):
        if not all(isinstance(name, str) for name in criteria):
            return tidy
        pairs = [(name, None) for name in criteria]
    elif tidy["type"] == "noul" and isinstance(criteria, dict):
        pairs = [
            (str(TRUTHS.get(normalize(key), key)).lower(), value) for key, value in criteria.items()
        ]
    else:
        return tidy
    tidy["criteria"] = {}
    for name, description in pairs:
        if name in tidy["criteria"]:
            raise invalid(location, f"{quoted(name)} is repeated. Remove one")
        tidy["criteria"][name] = description
    return tidy


def _gold_from(value: object, question_id: str) -> int:
    number = number_in(str(value))
    if number is None or not number.is_integer():
        raise invalid(("questions", question_id, "gold_from"), "must be a whole number, such as 1")
    return int(number)


def _gold_map(value: object, question_id: str) -> dict[str, str]:
    names = dict(enumerate(value)) if isinstance(value, list) else value
    if not isinstance(names, dict) or not all(
        isinstance(name, str | int) for name in names.values()
    ):
        message = "must map each code in gold to its answer, like {0: billing, 1: sales}"
        raise invalid(("questions", question_id, "gold_map"), message)
    return {str(code): str(name) for code, name in names.items()}


def _from_json(content: str, errors: ErrorList) -> object:
    try:
        document, end, repeats = Decoder().decode(content, len(content) - len(content.lstrip()))
        if content[end:].strip():
            raise JsonError("not valid JSON: there is more after the questions", end)
    except JsonError as error:
        line = content.count("\n", 0, error.offset) + 1
        errors.add(f"line {line}", FieldError((), error.message))
        return None
    errors.add("", *repeats)
    return document


def _from_yaml(content: str, errors: ErrorList) -> object:
    try:
        root = yaml.compose(content, yaml.BaseLoader)
        return _YamlValues(errors).of(root, ()) if root else None
    except yaml.MarkedYAMLError as error:
        place = f"line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "Use plain spaces, not tabs or no-break ones, and quote text that holds `: `"
        errors.add(place, FieldError((), f"not valid YAML: {error.problem}. {fix}"))
    except (yaml.YAMLError, ValueError, OverflowError):
        errors.add(
            "", FieldError((), "not valid YAML: it holds a control character or a bad escape")
        )
    except RecursionError:
        errors.add("", FieldError((), TOO_DEEP))
    except InvalidInputError as error:
        errors.add("", *error.errors)
    return None


class _JsonLikeLoader(yaml.SafeLoader):
    """A loader with JSON's types. YAML 1.1 makes `NO` false, `010` eight and `1:30` ninety."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """Read `default: yes` as true where the field is a boolean, since it can be no text."""
        mapping = super().construct_mapping(node, deep=True)
        kinds, default = mapping.get("type"), mapping.get("default")
        is_boolean = kinds in ("boolean", ["boolean", "null"], ["null", "boolean"])
        if is_boolean and isinstance(default, str):
            mapping["default"] = self.bool_values.get(default.lower(), default)
        return mapping


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+",
    "merge": "<<",
}.items():
    _JsonLikeLoader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None
    )


def _typed_yaml(content: str, name: str) -> object:
    try:
        return yaml.load(content, _JsonLikeLoader)
    except (yaml.YAMLError, ValueError) as error:
        raise BenchError(f"{name}: not valid YAML: {getattr(error, 'problem', error)}") from None


class _YamlValues:
    def __init__(self, errors: ErrorList) -> None:
        self._errors = errors
        self._chars_left = MAX_QUESTIONS_FILE_CHARS

    def of(self, node: yaml.Node, location: Location) -> Any:
        # An alias is counted each time that it is used: a few nested ones can fill any memory.
        self._chars_left -= 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 1)
        if self._chars_left < 0:
            raise invalid((), f"its aliases expand past {MAX_QUESTIONS_FILE_CHARS:,} characters")
        if len(location) > MAX_NESTING + 2:
            raise invalid(location[:2], TOO_DEEP)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            return [self.of(item, (*location, index)) for index, item in enumerate(node.value)]
        return node.value

    def _mapping(self, node: yaml.MappingNode, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key = self.of(key_node, (*location, "key"))
            place = f"line {key_node.start_mark.line + 1}"
            if not isinstance(key, str):
                self._errors.add(
                    place, FieldError(location, "a key must be text. Put it in quotes")
                )
                continue
            value = self.of(value_node, (*location, key))
            if key == "<<" and isinstance(value, dict):
                merged |= value
            elif key in own:
                message = f"the key {quoted(key)} is repeated. Rename or remove one"
                self._errors.add(place, FieldError(location, message))
            else:
                own[key] = None if value in _NULLS and not value_node.style else value
        return merged | own
