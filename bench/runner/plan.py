"""The plan of a group of runs: check it, preview it, store it, and compare it on resuming."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

from bench.arms.contract import SCHEMA_METHOD, Arm
from bench.arms.options import Role
from bench.arms.parsing import redacted
from bench.arms.plugin import family, plugin_of, ready_plugin, replays
from bench.arms.provenance import machine
from bench.arms.spec import ArmSpec
from bench.arms.worker import worker_place
from bench.core.copies import count_families
from bench.core.errors import BenchError, CaseError
from bench.core.hashing import hash_files, hash_json
from bench.core.questions import Closed, Request, Score
from bench.core.redaction import HIDDEN, hide_url
from bench.results.rows import ArmSettings, RunRow
from bench.runner.loaded_arm import warm_up_for
from bench.runner.retries import max_retries
from bench.settings.model import Settings
from bench.tasks import Task


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: Task
    arms: Sequence[Arm]
    given: Settings | None = None
    made_in_code: bool = False
    """Whether a case or an arm is an object of the caller's, which no row could lead back to."""
    sweep: dict[str, Any] | None = None

    @property
    def settings(self) -> Settings:
        return self.given or Settings()

    def planned_cases(self, arm: Arm) -> int:
        return sum(bool(arm.part_of(case)) for case in self.task.cases) * self.settings.repeat

    @cached_property
    def _families(self) -> int:
        return count_families(case.request.state for case in self.task.cases)

    def check(self) -> None:
        """Refuse whatever can be found wrong before a model loads."""
        if not self.arms or not self.task.cases:
            raise BenchError("A run needs at least one arm and one case.")
        for arm in self.arms:
            self.arm_settings(arm)
            for member in family(arm):
                if member.in_worker and plugin_of(member).replays:
                    raise BenchError(f"{member.label} runs no code. Drop interpreter= and cwd=.")
                if member.in_worker:
                    worker_place(member)
                else:
                    ready_plugin(member)
            if (self.settings.rate or 0) > (arm.common.max_rps or math.inf):
                raise BenchError(f"{arm.label}: --rate is above its max_rps. Change one of them.")

    def arm_settings(self, arm: Arm) -> ArmSettings:
        return ArmSettings(
            answers=arm.answers,
            order=arm.order,
            template_hash=_template_hash(arm.template) if arm.template else None,
            cache=arm.cache,
            limit=self.settings.limit,
            seed=self.settings.seed,
            repeat=self.settings.repeat,
            shuffle_options=self.settings.shuffle_options,
            rate=self.settings.rate,
            deadline_s=self.settings.deadline,
            keys=redacted(ArmSpec(arm.backend, keys=arm.keys)).text_keys,
            examples=len(arm.shown_examples),
            files=_file_hashes(arm),
        )

    def header(self, arm: Arm, **names: Any) -> RunRow:
        """Build an arm's header, as far as it is known before the arm is opened."""
        settings, computer = self.arm_settings(arm), machine()
        given = None if self.made_in_code else self.given
        return RunRow(
            task=self.task.name,
            task_hash=self.task.hash,
            backend=arm.backend,
            method=arm.method,
            method_kind=plugin_of(arm).methods[arm.method],
            label=arm.label,
            parallel=arm.parallel,
            settings=settings,
            settings_hash=hash_json(settings.model_dump(exclude_defaults=True)),
            machine=computer,
            machine_hash=hash_json(computer),
            sweep=self.sweep,
            planned_cases=self.planned_cases(arm),
            max_retries=0 if replays(arm) else max_retries(self.planned_cases(arm)),
            declined_questions=list(arm.declined),
            task_source=self._task_source(),
            skipped_questions=list(self.task.skipped_questions),
            left_out_fields=[] if arm.method == SCHEMA_METHOD else self.task.free_fields,
            families=self._families,
            disputes_only=self.task.disputes_only,
            options={
                name: list(question.options)
                for name, question in self.task.questions.items()
                if isinstance(question, Closed)
            },
            replayed=replays(arm),
            preamble=self.task.preamble,
            flags=_as_flags(given) if given else {},
            levels={
                name: question.level_names
                for name, question in self.task.questions.items()
                if isinstance(question, Score) and question.level_names
            },
            **names,
        )

    def _task_source(self) -> dict[str, Any]:
        """Say how to load the task again. It holds the schema, so that no user's code need run."""
        source = self.settings.to_task_source() if self.given and self.given.task else {}
        return source | {"schema": self.task.schema} if source and self.task.schema else source


def resumed_settings(header: RunRow, overrides: Mapping[str, Any]) -> Settings:
    """Return a stored run's settings with `overrides`. Remote code must be allowed again."""
    if not header.flags:
        raise BenchError(
            f"{header.group} was given its cases or arms in code, so it can't be resumed."
        )
    known = header.flags.keys() & Settings.model_fields.keys() - {"trust_remote_code"}
    try:
        stored = Settings.of(**{name: header.flags[name] for name in known})
    except BenchError:
        raise BenchError(f"The flags in the file of run {header.run} are damaged.") from None
    settings = stored.changed(**overrides)
    if any(HIDDEN in str(spec) for spec in settings.backend):
        raise BenchError(
            f"An arm of {header.group} holds a secret, which was not stored. "
            "Repeat the run's --backend flags beside --resume."
        )
    return settings


def _as_flags(settings: Settings) -> dict[str, Any]:
    specs = [str(redacted(spec)) for spec in settings.backend]
    return settings.model_dump(mode="json", exclude_defaults=True) | {"backend": specs}


def _template_hash(path: str) -> str:
    try:
        return hash_json(Path(path).read_text(encoding="utf-8", errors="replace"))
    except OSError as error:
        raise BenchError(f"Cannot read the template {path}: {error.strerror}.") from None


def _file_hashes(arm: Arm) -> dict[str, str]:
    """Hash each file that an arm reads, by setting. A missing one is the backend's to report."""
    named = {"model": arm.model, "system": arm.system}
    declared = arm.options.values_with(Role.PATH, Role.PATH_OR_NAME) if arm.options else {}
    declared = {key: path for key, path in declared.items() if path}
    paths = {name: Path(path) for name, path in (named | declared).items() if path}
    hashes = {}
    for name, path in paths.items():
        with suppress(OSError, RuntimeError):
            if path.expanduser().is_file() or path.expanduser().is_dir():  # and no pipe
                hashes[name] = hash_files(path.expanduser())
    for key, child in arm.children.items():
        hashes |= {f"{key}'s {name}": digest for name, digest in _file_hashes(child).items()}
    if arm.shown_examples:
        hashes["examples"] = hash_json([asdict(example) for example in arm.shown_examples])
    return hashes | ({"questions' schema": hash_json(arm.schema)} if arm.schema else {})


def check_same_plan(stored: Sequence[RunRow], planned: Sequence[RunRow]) -> None:
    if not stored:
        return
    # A group may have been killed before each of its arms had a file.
    arms = max(len(stored), len(stored[0].flags.get("backend", ())))
    by_id = {header.run: header for header in planned}
    if len(planned) != arms or any(header.run not in by_id for header in stored):
        raise BenchError(f"Cannot resume {stored[0].group}: its arms changed. Give the same ones.")
    for header in stored:
        _check_unchanged(header, _planned(header), _planned(by_id[header.run]))
        _check_unchanged(header, _hashes(header), _hashes(by_id[header.run]), show_values=False)


def check_same_engine(stored: RunRow, opened: RunRow) -> None:
    _check_unchanged(stored, _engine(stored), _engine(opened))
    before, after = ({"the arm's code": row.code.get("hash")} for row in (stored, opened))
    _check_unchanged(stored, before, after, show_values=False)


def _check_unchanged(
    stored: RunRow, before: dict[str, Any], after: dict[str, Any], *, show_values: bool = True
) -> None:
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    if changed:
        name = changed[0]
        detail = f" from {before.get(name)} to {after.get(name)}" if show_values else ""
        raise BenchError(
            f"Cannot resume {stored.run} ({stored.label}): {name} changed{detail}. "
            "Put it back, or start a new run."
        )


def _planned(row: RunRow) -> dict[str, Any]:
    return {
        **row.model_dump(include={"backend", "method", "label", "parallel"}),
        **row.settings.model_dump(exclude={"deadline_s", "keys", "files"}),
        **{f"{key}=": value for key, value in row.settings.keys.items() if key != "max_rps"},
        **{f"--{name}": row.flags.get(name) for name in ("model", "revision", "dtype", "device")},
        **{f"this machine's {name}": value for name, value in row.machine.items()},
    }


def _hashes(row: RunRow) -> dict[str, Any]:
    files = {f"the content of its {name}": file for name, file in row.settings.files.items()}
    return {"the task": row.task_hash, **files}


def _engine(row: RunRow) -> dict[str, Any]:
    names = ("model", "revision", "dtype", "device", "threads", "kernel")
    return {
        **{name: getattr(row.engine, name) for name in names},
        **{f"{name}'s version": value for name, value in row.versions.items()},
    }


def preview(plan: Plan) -> list[dict[str, Any]]:
    """List each arm's cases, its number of requests by URL, and one example request."""
    first_call, *warm_up = warm_up_for(plan.task, plan.arms, plan.settings)
    measured = [case.request for case in plan.task.cases]
    previews = []
    for arm in plan.arms:
        per_pass = _count(arm, arm.parts_of([*warm_up, *measured]))
        requests = _count(arm, arm.parts_of([first_call]))
        requests.update({url: count * plan.settings.repeat for url, count in per_pass.items()})
        senders = _senders(arm)
        first = arm.parts_of(measured)[0]
        examples = (sent for member, show in senders for sent in show(member, first))
        previews.append(
            {
                "label": arm.label,
                "cases": plan.planned_cases(arm),
                "warm_up_cases": 1 + len(warm_up) * plan.settings.repeat,
                "requests": dict(requests) if senders else None,
                "example": next(examples, None),
            }
        )
    return previews


def _count(arm: Arm, requests: list[Request]) -> Counter[str]:
    urls: Counter[str] = Counter()
    for request, (member, show) in product(requests, _senders(arm)):
        with suppress(CaseError):  # a case that is refused sends nothing
            urls.update(hide_url(str(sent["url"])) for sent in show(member, request))
    return urls


def _senders(arm: Arm) -> list[tuple[Arm, Callable[[Arm, Request], list[dict[str, object]]]]]:
    """List the arms that send HTTP requests. A wrapper is assumed to ask all of its arms."""
    return [(member, show) for member in family(arm) if (show := plugin_of(member).preview)]
