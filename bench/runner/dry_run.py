"""`--dry-run`: what a run would send, and where."""

from collections import Counter
from contextlib import suppress
from typing import Any

from bench.backend import Arm, find_plugin
from bench.errors import CaseError
from bench.questions import Request
from bench.runner.contender import warm_up_for
from bench.runner.plan import Plan
from bench.secrets import hide_url


def preview(plan: Plan) -> list[dict[str, Any]]:
    """For each arm: its cases, its requests by URL (None if it sends none), and one of them."""
    plan.check()
    first_call, *warm_up = warm_up_for(plan.task, plan.arms)
    measured = [case.request for case in plan.task.cases]
    previews = []
    for arm in plan.arms:
        per_pass = _count(arm, [*warm_up, *measured])
        requests = _count(arm, [first_call])
        requests.update({url: count * plan.settings.repeat for url, count in per_pass.items()})
        show = find_plugin(arm.backend).preview
        previews.append(
            {
                "label": arm.label,
                "cases": plan.cases_per_arm,
                "warm_up_cases": 1 + len(warm_up) * plan.settings.repeat,
                "requests": dict(requests) if show else None,
                "example": next(iter(show(arm, measured[0])), None) if show else None,
            }
        )
    return previews


def _count(arm: Arm, requests: list[Request]) -> Counter[str]:
    urls: Counter[str] = Counter()
    if show := find_plugin(arm.backend).preview:
        for request in requests:
            with suppress(CaseError):  # a case that is refused sends nothing
                urls.update(hide_url(str(sent["url"])) for sent in show(arm, request))
    return urls
