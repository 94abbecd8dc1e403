"""What `bench fit --certify` prints."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from bench.analysis.answers.certificate import min_units
from bench.chat.calls import UNSUPPORTED
from bench.core.validation import listed
from bench.fitting.certifying import Certification, Trial
from bench.fitting.traffic import MIN_CALLS, NamedKind, Traffic
from bench.report.document import Grid, Lead, Notes, Section, Warnings, section
from bench.report.fallback import as_budget
from bench.report.text import counted, percent
from bench.serve.records import required_fields

_KINDS_LISTED = 5


def certification_document(found: Certification) -> list[Section]:
    trial = found.trial
    return section(
        "",
        Lead(headline(found)),
        _evidence(found),
        _other_budgets(found, trial) if trial else None,
        Warnings(list(_warnings(found))),
        Notes(list(_notes(found))),
        outcome(found),
    )


def certification_figures(found: Certification) -> dict[str, Any]:
    traffic, trial = found.traffic, found.trial
    certificate = trial and trial.certificate
    figures = {
        "saved": found.is_saved,
        "in_force": found.in_force,
        "kind": traffic.name,
        "budget": found.budget,
        "threshold": certificate and certificate.threshold,
        "share": certificate.share if certificate else 0,
        "changed": trial and trial.changed,
        "old_share": found.old and found.old.share,
        "learned_calls": len(traffic.earlier),
        "later_calls": len(traffic.later),
        "older_calls": traffic.older_calls,
        "more_calls_needed": _more_calls(found),
        "self_disagreement": trial and trial.self_disagreement,
        "other_budgets": list(trial.other_budgets.items()) if trial else [],
        "other_kinds": {kind.name: len(kind.kind.rows) for kind in traffic.others},
    }
    fit = asdict(found.fit) if found.fit else {}
    return {"output": str(found.output), **fit, "certificate": figures}


def headline(found: Certification) -> str:
    trial, budget = found.trial, as_budget(found.budget)
    certificate = trial and trial.certificate
    if certificate and found.old and not found.is_saved:
        return (
            f"The heads already in {found.output}/ are better. On the same calls they answer "
            f"{percent(found.old.share, 1)} alone, and new ones would answer "
            f"{percent(certificate.share, 1)}."
        )
    if certificate:
        return (
            f"Certified: the heads answer {percent(certificate.share)} of calls alone. With 95% "
            f"confidence, at most {budget} of all calls then get an answer that the router "
            "would not have given."
        )
    if trial and trial.newest_changed:
        return (
            "Not certified, because the traffic has changed. The heads would have changed "
            f"{percent(trial.newest_changed)} of the newest answers. Fit again when the log holds "
            "more of the new traffic."
        )
    if trial and trial.choices_left_out and trial.distinct_calls < min_units(found.budget):
        return (
            "Not certified yet. A part of the system prompt has several values, and the heads must "
            f"learn from {MIN_CALLS} calls with each. Log more calls."
        )
    if more := _more_calls(found):
        lead = "No new certificate yet" if found.old_heads_hold else "Not certified yet"
        return f"{lead}. A budget of {budget} takes at least {more:,} more calls."
    return (
        f"Not certified. Even the heads' surest answers differ from the router's in over {budget} "
        "of calls. More calls to learn from may help."
    )


def _more_calls(found: Certification) -> int | None:
    """Estimate how many more calls to log. Half of them are learned from, so it is doubled."""
    trial, later = found.trial, len(found.traffic.later)
    if not trial:
        lacking = max(min_units(found.budget) - later, 1)
    elif trial.calls_needed and trial.distinct_calls:
        lacking = math.ceil(later * (trial.calls_needed / trial.distinct_calls - 1))
    else:
        return None
    return 2 * math.ceil(lacking / found.traffic.sample_rate)


def _evidence(found: Certification) -> str:
    traffic, trial = found.traffic, found.trial
    earlier, later = (
        counted(len(traffic.earlier), "earlier call"),
        counted(len(traffic.later), "later call"),
    )
    if not trial:
        return f"The log has {earlier} to learn from, and {later} to certify on."
    sentence = (
        f"The new heads learned from {earlier}, and were tried on {later} "
        f"({trial.distinct_calls:,} distinct messages or conversations)."
    )
    if trial.certificate:
        sentence += (
            f" At a threshold of {trial.certificate.threshold}, they changed "
            f"{percent(trial.changed, 1)} of the answers."
        )
    return sentence


def _other_budgets(found: Certification, trial: Trial) -> Grid | None:
    if trial.certificate and not _is_noisy(found, trial):
        return None
    rows = [[as_budget(budget), percent(share)] for budget, share in trial.other_budgets.items()]
    return Grid(["budget", "answered alone"], rows, caption="With other budgets:") if rows else None


def _is_noisy(found: Certification, trial: Trial) -> bool:
    return (trial.self_disagreement or 0) > found.budget


def _warnings(found: Certification) -> Iterator[str]:
    traffic, trial = found.traffic, found.trial
    if trial and _is_noisy(found, trial):
        yield (
            f"The router disagrees with itself on {percent(trial.self_disagreement, 1)} of "
            "repeated messages, which is over the budget. That noise counts against the heads. "
            "Lower its temperature, or raise the budget."
        )
    if trial and trial.failed_calls > 0.1 * found.budget * len(traffic.later):
        yield (
            f"The router gave no valid answer to {trial.failed_calls:,} of the later calls. Where "
            "the heads would have answered those, they count as changed."
        )
    if found.old and found.old.is_broken and not found.is_saved:
        yield (
            f"These calls prove that the heads in {found.output} break their budget. "
            "Remove that folder to have every call forwarded."
        )
    if not found.is_saved:
        return
    if fields := traffic.coverage.settings.get(UNSUPPORTED):
        yield f"A local answer can't honour {listed(fields)}, so a server will forward these calls."
    if not traffic.coverage.has_whole_request:
        yield (
            "The log holds no whole requests, so `bench serve --upstream` can't recognise these "
            "calls. Certify on its own --log, or serve the heads in a cascade."
        )


def _notes(found: Certification) -> Iterator[str]:
    traffic, trial = found.traffic, found.trial
    if traffic.others:
        others = ", ".join(_described(kind, traffic) for kind in traffic.others[:_KINDS_LISTED])
        yield (
            f"The log has several kinds of call, and this fit took {traffic.name}. For another, "
            f"give its name as --split, and another --output: {others}."
        )
    yield from traffic.notes
    if traffic.sample_rate < 1:
        yield (
            f"While heads answer, only a random {percent(traffic.sample_rate)} of the calls count "
            "for a new certificate."
        )
    if traffic.older_calls:
        yield f"It left out {counted(traffic.older_calls, 'call')} with an older schema or prompt."
    if traffic.uncovered_calls:
        yield (
            f"It left out {counted(traffic.uncovered_calls, 'call')} with an image, a tool's "
            "result or a retry. A server always forwards those."
        )
    if not (trial and trial.certificate and found.is_saved):
        return
    if traffic.coverage.reads_the_prompt:
        yield "A part of the system prompt varies, and the heads read it with the message."
    if trial.choices_left_out:
        yield (
            f"Calls with {counted(trial.choices_left_out, 'value')} of that part will be "
            "forwarded, since the heads have seen too few of them, or get them wrong."
        )
    if constants := trial.certificate.constants:
        yield f"The router always gave one answer to {listed([*constants])}, and so will the heads."
    if needed := required_fields(traffic.schema):
        yield f"The heads can't write {listed(needed)}. Serve them with --fill {needed[0]}=VALUE."


def _described(kind: NamedKind, traffic: Traffic) -> str:
    """Name another kind of call, and say how it differs if its name does not."""
    size = counted(len(kind.kind.rows), "call")
    if kind.question_ids != traffic.asked.questions.keys():
        return f"{kind.name} ({size})"
    ours, theirs = traffic.coverage.settings, kind.kind.coverage.settings
    fields = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    return f"{kind.name} ({size} with another {listed(fields) if fields else 'prompt'})"


def outcome(found: Certification) -> str:
    if found.is_saved:
        return f"Saved in {found.output}. A running gateway loads the new heads by itself."
    if found.old_heads_hold:
        return f"The folder {found.output} is unchanged, and its heads are still certified."
    is_kept = found.output.exists()
    return f"The folder {found.output} is unchanged." if is_kept else "Nothing was saved."
