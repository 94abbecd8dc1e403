"""The arm keys of `cascade`."""

from typing import Annotated

from pydantic import Field

from bench.arms.contract import ChildArm
from bench.arms.options import FilePath, Options, Share
from bench.cascade.audit import DEFAULT_SHARE


class CascadeOptions(Options):
    first: ChildArm = Field(description="the arm that answers when it is sure")
    fallback: ChildArm = Field(description="the arm that answers the rest")
    threshold: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None,
        description="the probability that each pick must reach (default: the certificate's)",
    )
    budget: Annotated[Share, Field(gt=0, lt=1)] | None = Field(
        None,
        description="the share of all requests whose answer may change "
        "(default: the certificate's, or 1%)",
    )
    audit: Share = Field(
        DEFAULT_SHARE,
        description="the share of requests that are checked against the fallback (default 2%)",
    )
    audit_file: FilePath = Field(
        None, description="where the audit is saved (default: in ~/.local/state/bench)"
    )
    shadow: bool = Field(
        False, description="true always gives the fallback's answer, and records the first arm's"
    )
    preamble: str | None = Field(
        None,
        pattern="^[0-9a-f]{16}$",
        description="with threshold=, a hash of the system prompt and examples that were measured",
    )
