"""The caveats of a comparison, in words."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bench.analysis.fairness import Caveat, CaveatKind
from bench.core.validation import listed as quoted_list
from bench.report.text import listed

_FIELDS_SHOWN = 8
_SAME_RUN = "Measure {them} in one run."
_CONDITIONS = {
    "model": ("Weights differ", "Check that these name one model."),
    "revision": ("Revisions differ", "Pin one with --revision."),
    "dtype": ("Precision differs", "Give {them} the same dtype."),
    "device": ("Devices differ", "Give {them} the same device (an encoder's is the CPU)."),
    "threads": ("Threads differ", "Give {them} the same count."),
    "kernel": ("Kernels differ", "So the ratio shows more than the method."),
    "cache": ("Caching differs", "Give {them} the same --cache."),
    "load": ("Load differs", _SAME_RUN),
    "machine": ("Machines differ", _SAME_RUN),
}

_LEARNED = "{arm} learned from {labels:,} labels{teacher}"
_SENTENCES: dict[CaveatKind, str] = {
    "prompts": "Prompts differ, so wording is compared along with method.",
    "unreported": "Not reported by {arms}, so they may differ: {names}.",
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
    "more labels": _LEARNED + ", and {other} from {theirs:,}.",
    "labels against examples": _LEARNED + ", and {other} was only shown {theirs:,} examples.",
    "labels against unknown": _LEARNED + ". What {other} learned from is not known.",
    "labels against none": _LEARNED + ", and {other} did not.",
    "more examples": "{arm} was shown {examples:,} examples, and {other} {theirs}.",
    "shared cases": "Compared on the cases that they share, {shared:,} in all: {values}.",
    "skipped questions": "Not asked of either, since an arm can't answer them: {names}.",
    "declined questions": (
        "{arm} can't answer {names}, so its times are for less work, and answers are compared on "
        "the other questions alone."
    ),
    "free fields": "Not compared, since they have no fixed options: {names}.",
    "copies": (
        "{copies:,} of {cases:,} cases repeat another's state or share its group, so the "
        "intervals on answers rest on {units:,}."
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
        else _sentence(_with_all_others(caveat, caveats))
        for caveat in caveats
    )
    return list(dict.fromkeys(lines))


def _with_all_others(caveat: Caveat, caveats: Sequence[Caveat]) -> Caveat:
    """An arm that learned from labels differs from each arm that did not in the same way."""
    if caveat.kind != "labels against none":
        return caveat
    alike = [
        one.facts
        for one in caveats
        if one.kind == caveat.kind and one.facts["arm"] == caveat.facts["arm"]
    ]
    others = " and ".join(dict.fromkeys(facts["other"] for facts in alike))
    taking = [facts["other"] for facts in alike if facts["takes_examples"]]
    return Caveat(caveat.kind, **{**caveat.facts, "other": others, "takes_examples": taking})


def _condition(pairs: Sequence[Mapping[str, Any]]) -> str:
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
    match caveat.kind:
        case "unreported":
            facts["arms"] = " and ".join(facts["arms"]) or "an arm"
            facts["names"] = listed(facts["names"])
        case "skipped questions" | "free fields":
            facts["names"] = listed(facts["names"], _FIELDS_SHOWN)
        case "declined questions" | "less work":
            facts["names"] = quoted_list(facts["names"])
        case "shared cases":
            facts["values"] = _each_has({arm: f"{size:,}" for arm, size in facts["sizes"].items()})
        case "more examples":
            facts["theirs"] = facts["theirs"] or "none"
        case "labels against none" if facts["takes_examples"]:
            text += " To give a language model examples, use --examples with --shots."
    return text.format(**facts)
