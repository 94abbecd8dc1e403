"""The caveats of a comparison, in words."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bench.analysis.fairness import Caveat, CaveatKind
from bench.core.validation import listed

_SAME_RUN = "Measure {them} in one run."
_CONDITIONS = {
    "model": ("Weights differ", "Check that these name one model."),
    "revision": ("Revisions differ", "Pin one with --revision."),
    "dtype": ("Precision differs", "Give {them} the same dtype."),
    "device": ("Devices differ", "Give {them} the same device (an encoder's is the CPU)."),
    "threads": ("Threads differ", "Give {them} the same count."),
    "kernel": ("Kernels differ", "The ratio therefore compares the kernels too."),
    "cache": ("Caching differs", "Give {them} the same --cache."),
    "load": ("Load differs", _SAME_RUN),
    "machine": ("Machines differ", _SAME_RUN),
}

_SENTENCES: dict[CaveatKind, str] = {
    "prompts": "Prompts differ, so the figures compare their wording as well as the methods.",
    "unreported": "Check that the arms have the same {names}, which {arms} did not report.",
    "engine": "{arm}: {warning}",
    "cache hits": "{arm}: {hits:,} replies came from a cache, and are left out of the latency.",
    "own queue": (
        "{arm}: {queued:,} of {cases:,} cases waited in bench's own queue, since only {cap:,} may "
        "be in flight, and that counts as latency. Raise --parallel."
    ),
    "busy client": (
        "{arm}: bench's own HTTP client was busy for {share:.0%} of the time, so the server is "
        "faster than these figures show. Lower --parallel, or ask fewer questions."
    ),
    "labels": (
        "{arm} learned from {labels:,} labels{teacher}, which favours it over an arm that had "
        "fewer or none."
    ),
    "no examples": "To show a language model labelled cases too, give --examples with --shots.",
    "more examples": "{arm} was shown {ours:,} examples, and {other} was shown {theirs:,}.",
    "shared cases": "Only the shared cases are compared, {shared:,} in all: {values}.",
    "skipped questions": "One arm can't answer these questions, so neither was asked: {names}.",
    "declined questions": (
        "{arm} can't answer {names}, so its times are for less work, and answers are compared on "
        "the other questions alone."
    ),
    "free fields": "These fields have no fixed options, so they are not compared: {names}.",
    "copies": (
        "{copies:,} of {cases:,} cases repeat another's state or share its group, so the "
        "confidence intervals on answers count {units:,} independent cases."
    ),
    "templates": (
        "The {units:,} cases are only {families:,} messages with other numbers filled in. If the "
        "numbers don't matter, the intervals are far too narrow: give --group-column."
    ),
    "gold": "The runs hold different gold for {cases:,} cases, which count as unlabelled.",
    "disputes only": (
        "The task is a sheet of disputed cases, on which the arms differ far more than on all. "
        "Give the sheet to `bench compare --labels` with the first run instead."
    ),
    "failures": (
        "The speed ratio covers only the {answered:,} of {cases:,} cases that both answered."
    ),
    "shared file": "Two checkouts loaded the same {path}, so this run does not compare them.",
    "less work": "{arm} does less work: it skips {names}.",
    "first failure": "{arm} first failed with: {error}",
}


def caveat_lines(caveats: Iterable[Caveat]) -> list[str]:
    """Say each caveat once. A condition that differs in several pairs of arms gets one line."""
    caveats = list(caveats)
    conditions = [caveat.facts for caveat in caveats if caveat.kind == "condition"]
    lines = (
        _condition([facts for facts in conditions if facts["name"] == caveat.facts["name"]])
        if caveat.kind == "condition"
        else _sentence(caveat)
        for caveat in caveats
    )
    return list(dict.fromkeys(lines))


def _condition(pairs: Sequence[Mapping[str, Any]]) -> str:
    """Say how one condition differs between arms, and how to make it equal."""
    name = pairs[0]["name"]
    subject, fix = _CONDITIONS[name]
    values = {label: value for pair in pairs for label, value in pair["values"].items()}
    if name == "load":
        values = {label: _load(*value) for label, value in values.items()}
    difference = f"{subject}: {_each_has(values)}."
    if all(pair["is_meant"] for pair in pairs):
        return difference
    return f"{difference} {fix.format(them='both' if len(values) == 2 else 'them all')}"


def _load(parallel: int, rate: float | None) -> str:
    return f"--parallel {parallel}" + (f" --rate {rate:g}" if rate else "")


def _each_has(values: Mapping[str, object]) -> str:
    return ", ".join(f"{label} has {value}" for label, value in values.items())


def _sentence(caveat: Caveat) -> str:
    text, facts = _SENTENCES[caveat.kind], dict(caveat.facts)
    facts["teacher"] = f" (the answers of {teacher})" if (teacher := facts.get("teacher")) else ""
    facts["names"] = listed(facts.get("names", ()), quote=caveat.kind != "unreported")
    facts["arms"] = " and ".join(facts.get("arms", ())) or "an arm"
    facts["values"] = _each_has({arm: f"{size:,}" for arm, size in facts.get("sizes", {}).items()})
    return text.format(**facts)
