"""What is stored with certified heads: a threshold, and the calls that it holds for."""

from typing import Any

from pydantic import BaseModel, Field

from bench.cascade.coverage import Coverage
from bench.core.hashing import hash_json


class Certificate(BaseModel):
    """With 95% confidence, at most `budget` of the covered calls get another answer from the heads,
    where those reach `threshold`, than the router would have given."""

    budget: float = Field(gt=0, lt=1)
    threshold: float = Field(gt=0, le=1)
    share: float
    """Of the calls that it was certified on, those that the heads answer alone."""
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
    """The router's mean for a call."""

    @property
    def fingerprint(self) -> str:
        """What an alarm is kept under."""
        return hash_json([self.sample, self.coverage.settings, self.coverage.system.fixed])
