"""The arm keys of `decision`."""

from pydantic import Field

from ..local.options import ReadoutOptions


class DecisionOptions(ReadoutOptions):
    independent: bool | None = Field(
        None, description="true makes record read every field as if it came first, in one pass"
    )
    prune: bool = Field(
        True, description="false computes every fork of a long list of options, however unlikely"
    )
    cache_mb: int = Field(
        2048,
        ge=0,
        lt=10**9,
        description="megabytes for the prefixes that cases share (default 2048)",
    )
