"""The methods and the key that generators share, and the flags that records ignore."""

from pydantic import Field

from bench.arms.contract import RECORD_METHODS, Arm
from bench.arms.options import Count, Options

GENERATION_METHODS = ("select", "regex", "json", "schema")
DEFAULT_MAX_TOKENS = 512


class SchemaOptions(Options):
    max_tokens: Count | None = Field(
        None, description=f"the token limit of the method schema (default {DEFAULT_MAX_TOKENS})"
    )


def ignored_by_records(arm: Arm) -> list[str]:
    if arm.method in RECORD_METHODS and (arm.template or arm.answers == "letters"):
        return [f"The {arm.method} method has its own wording, and ignores a template or letters."]
    return []
