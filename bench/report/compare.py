"""What `bench compare` prints."""

import json
from dataclasses import asdict
from typing import Any

from bench.analysis.verdict import PairFigures, Verdict
from bench.report.advice import advice
from bench.report.document import print_sections
from bench.report.sections import verdict_sections
from bench.report.sentences import headline
from bench.report.terminal import console


def print_verdict(verdict: Verdict) -> None:
    print_sections(console(), verdict_sections(verdict))


def verdict_json(verdict: Verdict) -> str:
    arms = [asdict(arm) for arm in verdict.arms]
    pairs = [_pair_fields(pair) for pair in verdict.pairs]
    return json.dumps({"pairs": pairs, "arms": arms, "warnings": advice(verdict)}, indent=2)


def _pair_fields(pair: PairFigures) -> dict[str, Any]:
    fields = asdict(pair)
    speed, overall = fields.pop("speed"), fields.pop("overall")
    return {
        "summary": headline(pair),
        "speedup": speed["ratio"],
        "speedup_interval": speed["interval"],
        "paired": speed["paired"],
        "blocks": speed["blocks"],
        **overall,
        **fields,
    }
