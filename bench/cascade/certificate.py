"""What is stored with certified heads: a threshold, and the calls that it holds for."""

from typing import Any

from pydantic import BaseModel, Field

from bench.cascade.coverage import Coverage
from bench.core.hashing import hash_json


class Certificate(BaseModel):
    """A threshold for the heads, and the guarantee that comes with it.

    With 95% confidence, at most `budget` of the covered calls get an answer from the heads that the
    router would not have given.
    """

    budget: float = Field(gt=0, lt=1)
    threshold: float = Field(gt=0, le=1)
    share: float
    """The share of the certification calls that the heads answer alone."""
    calls: int
    sample: str
    """A hash of those calls, so that certifying on the same ones again clears no alarm."""
    coverage: Coverage
    json_schema: dict[str, Any]
    tool: str | None
    """The tool whose call is the answer, if there is one."""
    constants: dict[str, str] = {}
    """The option for each question that has no head, since the router always gave that one."""
    input_tokens: float = 0
    output_tokens: float = 0
    """The router's mean tokens for a call, in and out."""

    @property
    def fingerprint(self) -> str:
        """The name under which this certificate's alarm is stored."""
        return hash_json([self.sample, self.coverage.settings, self.coverage.system.fixed])
