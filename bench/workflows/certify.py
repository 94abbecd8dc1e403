"""`bench fit --certify` from end to end: learn, certify, and replace the folder's heads or not."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.analysis.answers.certificate import min_units
from bench.arms.plugin import open_backend
from bench.core.answers import Answer
from bench.core.errors import BenchError, CaseError
from bench.core.hashing import hash_json
from bench.core.questions import Content, Request
from bench.fitting import folder as store
from bench.fitting.certifying import Certification, Predict, Recheck, recheck, try_heads
from bench.fitting.traffic import MIN_CALLS, Traffic, read_traffic
from bench.results.store import Results
from bench.settings.model import DEFAULT_RESULTS, FitSettings
from bench.tasks import Task
from bench.workflows.fit import fit_heads
from bench.workflows.serving import heads_arm

log = logging.getLogger(__name__)


def certify_heads(
    settings: FitSettings,
    output: Path,
    budget: float,
    sheets: Sequence[str] = (),
    hold_out: float = 0,
) -> Certification:
    """Fit heads on a log's earlier calls, certify them on the later, and save them if better.

    `sheets` correct what is learned. The certificate is always against the router's answers.
    """
    _check_flags(settings, budget, sheets, hold_out)
    store.check_writable(output, certified=True)
    old = None
    with suppress(BenchError):  # there are no heads yet, or they are damaged
        old = store.read_manifest(output)
    traffic = read_traffic(settings, budget, old)
    store.check_writable(output, traffic.asked.questions, certified=True)
    standing = _standing(settings, output, old, traffic)
    found = Certification(output=output, budget=budget, traffic=traffic, old=standing)
    if len(traffic.later) < min_units(budget) or len(traffic.earlier) < MIN_CALLS:
        return found
    with TemporaryDirectory() as scratch:
        folder, task = Path(scratch), Task(traffic.name, traffic.earlier, shared=traffic.asked)
        whole = settings.model_copy(update={"limit": None})
        found.fit = fit_heads(whole, folder, Results(DEFAULT_RESULTS), labels=sheets, cases=task)
        log.info("Certifying on the %s later calls", f"{len(traffic.later):,}")
        with _opened(settings, folder) as heads:
            found.trial = try_heads(
                heads, [*store.read_manifest(folder).questions], traffic, budget
            )
        if (certificate := found.trial.certificate) and not found.old_heads_are_better:
            store.copy_certified(folder, output, certificate)
    return found


def _check_flags(
    settings: FitSettings, budget: float, sheets: Sequence[str], hold_out: float
) -> None:
    if not settings.task:
        raise BenchError("Give --task: a log of the router's calls.")
    if not 0 < budget < 1:
        raise BenchError("--certify is a percentage above 0% and below 100%, such as 2%.")
    if hold_out:
        raise BenchError("--certify holds the later calls out by itself. Drop --hold-out.")
    if runs := [name for name in sheets if not Path(name).is_file()]:
        raise BenchError(f"With --certify, --labels takes only sheets, and not {runs[0]!r}.")


def _standing(
    settings: FitSettings, folder: Path, old: store.Manifest | None, traffic: Traffic
) -> Recheck | None:
    """Try the folder's old heads on the later calls. Return None if it has no certified ones."""
    if not (old and old.certificate):
        return None
    # Damaged heads count as no heads.
    with suppress(BenchError), _opened(settings, folder) as heads:
        return recheck(heads, old.certificate, traffic)
    return None


@contextmanager
def _opened(settings: FitSettings, folder: Path) -> Iterator[Predict]:
    """Open heads just as a server does, so that the certificate is about what will run."""
    arm, questions = heads_arm(settings, folder)
    known: dict[str, Mapping[str, Answer]] = {}
    with closing(open_backend(arm)) as backend:

        def answer(state: Content) -> Mapping[str, Answer]:
            if (key := hash_json(state)) not in known:
                known[key] = {}
                with suppress(CaseError):
                    known[key] = backend.answer(Request(state=state, questions=questions)).answers
            return known[key]

        yield answer
