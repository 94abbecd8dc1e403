"""The arms of one `bench run`, from their loading to their closing."""

import logging
import math
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path

from bench.arms.contract import RECORD_METHODS, Diagnosing
from bench.core.errors import BenchError, SharedFileError
from bench.core.progress import show_progress
from bench.core.questions import Request
from bench.core.redaction import failure
from bench.results.jsonl import Appender, encode
from bench.results.rows import EvidenceRow, Run, RunRow, SharedFileRow
from bench.results.starts import clear_starts, now
from bench.results.store import Results, new_group_id
from bench.runner.clients import Clients
from bench.runner.loaded_arm import LoadedArm, check_own_code, warm_up_for, with_engine
from bench.runner.plan import Plan, check_same_engine, check_same_plan
from bench.runner.retries import pending_retries, retry
from bench.runner.run_file import RunFile
from bench.runner.schedule import Turns

log = logging.getLogger(__name__)


class Group(ExitStack):
    """The arms of one run, and their files. `stored` holds the headers of a group to resume."""

    def __init__(self, plan: Plan, results: Results, stored: Sequence[RunRow] = ()) -> None:
        super().__init__()
        self.plan = plan
        self.id = stored[0].group if stored else new_group_id()
        self.arms: list[tuple[LoadedArm, RunFile]] = []
        self._results = results
        self._stored = {header.run: header for header in stored}
        self._files: dict[str, Appender] = {}
        self._elapsed_s = 0.0
        self._next_block = 0
        self._measured_from = 0.0
        names = {"time": stored[0].time if stored else now(), "results_file": results.path.name}
        self.headers = [
            plan.header(arm, run=f"{self.id}-{number}", group=self.id, **names)
            for number, arm in enumerate(plan.arms, start=1)
        ]
        check_same_plan(stored, self.headers)

    def open(self, transcript: Path | None = None, loaded: Sequence[LoadedArm] = ()) -> None:
        """Load and warm up every arm, unless they are `loaded`, and then open their files."""
        self._results.check_writable()
        for run_id in self._stored:
            self._claim(run_id)  # before loading, in case that run is still going
        if transcript and transcript.resolve() == self._results.path.resolve():
            raise BenchError("--transcript names the results file. Give it a file of its own.")
        transcribing = Appender(transcript, wait=False) if transcript else None
        if transcribing:
            self.callback(transcribing.close)
        loaded_arms = loaded or self.load_arms()
        headers = [
            with_engine(header, loaded_arms[index], loaded_arms[:index])
            for index, header in enumerate(self.headers)
        ]
        for header in headers:
            if header.run in self._stored:
                check_same_engine(self._stored[header.run], header)
        run_files = [self._run_file(header, transcribing) for header in headers]
        self.arms = list(zip(loaded_arms, run_files, strict=True))
        clear_starts(self._results, [arm.label for arm in self.plan.arms])

    def measure(self, *, bar: bool) -> None:
        done = sum(len(run_file.finished) for _, run_file in self.arms)
        total = sum(header.planned_cases for header in self.headers)
        self._measured_from = time.perf_counter()
        with show_progress(done, total, bar=bar) as tally:
            Turns(
                arms=self.arms,
                settings=self.plan.settings,
                origin=time.perf_counter() - self._elapsed_s,
                # An open-loop block is timed from end to end, so it can't span two sittings.
                first_block=self._next_block if self.plan.settings.rate else 0,
                on_case=tally.count,
            ).measure(self.plan.task.cases)
        try:
            check_own_code([loaded for loaded, _ in self.arms])  # a case may have imported more
        except SharedFileError as error:
            for _, run_file in self.arms:
                run_file.add(SharedFileRow(path=error.path))
            raise

    def retry_failures(self, runs: Sequence[Run]) -> None:
        settings, cases = self.plan.settings, {case.id: case for case in self.plan.task.cases}
        for (loaded, run_file), run in zip(self.arms, runs, strict=True):
            if failed := pending_retries(run, runs):
                start = time.perf_counter() if settings.rate else self._measured_from
                retry(loaded, run_file, failed, cases, start + (settings.deadline or math.inf))

    @property
    def can_diagnose(self) -> bool:
        return any(isinstance(arm.clients.backend, Diagnosing) for arm, _ in self.arms)

    def diagnose(self, disputed: Mapping[str, Collection[str]], runs: Sequence[Run]) -> None:
        """Write evidence on the `disputed` question ids of each case id."""
        for (loaded, run_file), run in zip(self.arms, runs, strict=True):
            known = {(row.id, row.question) for row in run.evidence}
            for case in self.plan.task.cases:
                asked = (loaded.arm.part_of(case) or case).request.questions
                names = [name for name, question in asked.items() if question.type != "regex"]
                wanted = [name for name in names if name in disputed.get(case.id, ())]
                is_record = loaded.arm.method in RECORD_METHODS
                if wanted and is_record:  # a field is read after those before it
                    wanted = names[: names.index(wanted[-1]) + 1]
                wanted = [name for name in wanted if (case.id, name) not in known]
                if not wanted:
                    continue
                questions = {name: asked[name] for name in (names if is_record else wanted)}
                request = Request(state=case.request.state, questions=questions)
                try:
                    rows = _evidence(loaded, case.id, request, wanted)
                except Exception as error:  # the measurements stand without it
                    cause = failure(error, request)
                    log.warning("%s gives no more evidence: %s", loaded.arm.label, cause)
                    break
                run_file.add(*rows)
                run.evidence.extend(rows)

    def load_arms(self, cases: int | None = None) -> list[LoadedArm]:
        """Load the arms, which close with the group. `cases` limits how many are in flight."""
        # Every arm is opened before any is warmed up, so that a mistake in the last shows early.
        opened = []
        for arm in self.plan.arms:
            log.info("Loading %s", arm.label)
            opened.append(Clients(arm, cases or len(self.plan.task.cases)))
            self.callback(opened[-1].close)
        requests = warm_up_for(self.plan.task, self.plan.arms, self.plan.settings)
        log.info("Warming up on %d extra messages", len(requests))
        loaded_arms = [LoadedArm(clients, clients.arm.parts_of(requests)) for clients in opened]
        for loaded in loaded_arms:
            loaded.describe([arm for arm in self.plan.arms if not arm.in_worker])
        check_own_code(loaded_arms)
        return loaded_arms

    def _claim(self, run_id: str) -> Appender:
        if run_id not in self._files:
            self._files[run_id] = Appender(
                self._results.run_path(run_id), wait=False, lock_folder=self._results.path.parent
            )
            self.callback(self._files[run_id].close)
        return self._files[run_id]

    def _run_file(self, header: RunRow, transcript: Appender | None) -> RunFile:
        if not self._stored and self._results.run_path(header.run).exists():
            raise BenchError(f"The new id {header.run} is taken, by rare chance. Run again.")
        file = self._claim(header.run)
        run_file = RunFile(header, file, transcript)
        if header.run not in self._stored:
            file.write(encode(header))
            return run_file
        stored = self._results.load(header.run)
        if stored.shared_file:
            raise SharedFileError(f"The arms of {self.id}", stored.shared_file)
        for case in stored.cases:
            run_file.finished.add((case.repeat, case.id))
            took_s = 0 if header.replayed else (case.latency_ms or 0) / 1000
            self._elapsed_s = max(self._elapsed_s, case.started_s + took_s)
            self._next_block = max(self._next_block, case.block + 1)
        return run_file


def _evidence(
    loaded: LoadedArm, case_id: str, request: Request, wanted: Collection[str]
) -> list[EvidenceRow]:
    return [
        EvidenceRow(id=case_id, question=name, **vars(evidence))
        for name, evidence in loaded.clients.diagnose(request).items()
        if name in wanted
    ]
