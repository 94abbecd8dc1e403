"""The certified threshold in words, and the `cascade` arm that runs it."""

import shlex
from collections.abc import Iterator

from bench.analysis.compare.fallback import Fallback
from bench.analysis.compare.verdict import PairMetrics, Verdict
from bench.arms.spec import ArmSpec
from bench.core.redaction import HIDDEN
from bench.core.validation import listed
from bench.report.advice import Advice, spec_of
from bench.report.document import Grid, Lead, Part, Warnings
from bench.report.text import counted, number, percent

_SHAPE_ANSWERS = (
    "model",
    "revision",
    "dtype",
    "answers",
    "template",
    "system",
    "examples",
    "shots",
)
"""The flags of a run that its arms' answers depend on. A cascade hands them on to its arms."""


def wanted_fallback(verdict: Verdict, pair: PairMetrics) -> Fallback | None:
    """Return the pair's cascade, if the user gave a budget or its baseline is a log."""
    found = pair.fallback
    is_log = found and verdict.headers[found.baseline].replayed
    return found if is_log or not verdict.budget_is_default else None


def certificate_lead(verdict: Verdict, pair: PairMetrics, found: Fallback) -> Lead:
    # A run leaves out the messages that heads have learned, however common they are.
    requests = "requests with new messages" if _has_learned(verdict, found) else "requests"
    asked = f", leaving out {listed(pair.left_out)}" if pair.left_out else ""
    return Lead(
        f"{found.first} can answer {percent(found.share)} of {requests} alone. With 95% "
        f"confidence, at most {as_budget(found.budget)} of all {requests} then get an answer that "
        f"{found.baseline} would not have given{asked}.",
        [(percent(found.share), "answered alone"), (as_budget(found.budget), "changed, at most")],
    )


def _has_learned(verdict: Verdict, found: Fallback) -> bool:
    return bool(verdict.headers[found.first].engine.fitted_labels)


def fallback_parts(verdict: Verdict, pair: PairMetrics) -> Iterator[Part | None]:
    found = wanted_fallback(verdict, pair)
    if found is None:
        return
    if spec := cascade_arm(verdict, found):
        yield (
            f"At a threshold of {found.threshold}, {found.first} changed "
            f"{percent(found.disagreement, 1)} of {counted(pair.requests, 'request')} "
            f"({found.units:,} distinct), and the bound is {percent(found.disagreement_bound, 1)}."
        )
        yield _blend(found)
        lead = "The arm for that:"
        if verdict.headers[found.baseline].replayed:
            lead = "The arm that measures that on the log:"
        elif HIDDEN in spec:
            lead = f"The arm for that (put back what {HIDDEN} hides):"
        yield Advice(lead, shlex.join(["--backend", spec]))
        if _has_learned(verdict, found) and verdict.headers[found.baseline].replayed:
            yield (
                "To serve these heads, certify them on all of the log's later calls with "
                f"`bench fit --certify {as_budget(found.budget)}`."
            )
    else:
        yield _why_not(found)
    if found.unobserved:
        yield (
            f"{found.baseline} failed on {counted(found.unobserved, 'request')}, which count as "
            "changed. A period with no outage may certify more."
        )
    ours, theirs = (service and service.p50_ms for service in (found.cascade, found.baseline_alone))
    if ours and theirs and ours >= theirs:
        yield Warnings([f"This cascade is no faster than {found.baseline} alone."])
    if (found.self_disagreement or 0) > found.budget:
        yield Warnings(
            [
                f"{found.baseline} disagrees with itself on {percent(found.self_disagreement, 1)} "
                f"of the requests that it got again, which is over the budget of "
                f"{as_budget(found.budget)}. That noise counts against {found.first}. Lower its "
                "temperature, or raise --disagreement-budget."
            ]
        )


def cascade_arm(verdict: Verdict, found: Fallback) -> str | None:
    """Return the `--backend` value of the certified cascade, or None if there is none."""
    if found.threshold is None:
        return None
    first, baseline = verdict.headers[found.first], verdict.headers[found.baseline]
    keys = {"threshold": str(found.threshold), "budget": as_budget(found.budget)}
    children = {"first": spec_of(first), "fallback": spec_of(baseline)}
    shared = {name: str(first.flags[name]) for name in _SHAPE_ANSWERS if first.flags.get(name)}
    if first.settings.order != "state-first":
        shared["order"] = first.settings.order
    if baseline.replayed and baseline.preamble:
        keys["preamble"] = baseline.preamble
    return str(ArmSpec("cascade", keys=children | keys | shared))


def _why_not(found: Fallback) -> str:
    if found.newest_disagreement:
        return (
            f"Nothing is certified, since traffic has changed: {found.first} alone would have "
            f"changed {percent(found.newest_disagreement)} of the newest fifth of the requests. "
            "Fit on newer cases, and certify on the newest."
        )
    sentence = (
        f"Could {found.first} answer only the requests that it is sure of? That is not certified "
        f"at a budget of {as_budget(found.budget)} of {found.baseline}'s answers changed."
    )
    if found.cases_needed:
        sentence += (
            f" That takes {found.cases_needed:,} distinct cases, and there are {found.units:,}."
        )
    if wider := next((point for point in found.curve if point[1]), None):
        budget, share = as_budget(wider[0]), percent(wider[1])
        sentence += f" With --disagreement-budget {budget} it answers {share} alone."
    return sentence


def _blend(found: Fallback) -> Grid | None:
    services = {"cascade": found.cascade, f"{found.baseline} alone": found.baseline_alone}
    rows = [
        [
            name,
            number(service.p50_ms),
            number(service.p95_ms),
            number(service.cost_per_1000_cases),
            percent(service.accuracy, 1),
        ]
        for name, service in services.items()
        if service
    ]
    headers = ["", "p50, ms", "p95, ms", "$ per 1,000 cases", "accuracy"]
    caption = "A request that falls back pays for both arms. The audit is not counted."
    return Grid(headers, rows, caption=caption).known()


def as_budget(share: float) -> str:
    return f"{100 * share:g}%"
