"""From settings to what a server answers: its arm, its questions, and the prompt that it trusts."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from bench.arms.contract import Arm, Backend
from bench.arms.plugin import family, plugin_of, profile_of
from bench.cascade.audit import DEFAULT_SHARE, Audit
from bench.cascade.audit_file import AuditFile
from bench.cascade.certificate import Certificate
from bench.cascade.policy import Policy
from bench.cascade.protocols import Cascading, Relaying
from bench.chat.preamble import Preamble
from bench.core.errors import BenchError
from bench.core.questions import Question, Regex, Request, as_text
from bench.core.validation import listed
from bench.fitting.folder import heads_spec, open_certified, read_manifest
from bench.prompt.wording import read_system_prompt
from bench.schema import Schema
from bench.serve.config import ServerConfig
from bench.serve.inference import live_reply
from bench.serve.records import RecordWriter
from bench.serve.watching import CertifiedHeads
from bench.settings.model import Settings
from bench.workflows.preparing import arm_to_answer

log = logging.getLogger(__name__)


def heads_arm(settings: Settings, folder: Path) -> tuple[Arm, dict[str, Question]]:
    """Return the arm of a folder's heads, on the model that they name, and their questions."""
    machine = settings.model_dump(include={"device", "threads", "trust_remote_code"})
    return arm_to_answer(Settings.of(backend=[heads_spec(folder)], **machine))


def load_certified(settings: Settings, fills: Mapping[str, str], folder: Path) -> CertifiedHeads:
    """Open a folder's heads for a gateway, and see that they answer."""
    arm, questions = heads_arm(settings, folder)
    backend, certificate = open_certified(arm)
    if not certificate:
        raise BenchError(f"{folder} has no certificate. Fit it with --certify.")
    if not certificate.coverage.has_whole_request:
        raise BenchError(
            f"{folder} was certified on a log that names no model, so it covers no call. "
            "Certify it on this server's --log."
        )
    live_reply(backend, Request(state="Is anyone there?", questions=questions))
    schema, records = Schema.read(certificate.json_schema, tool=certificate.tool), None
    # One --fill may be for the schema of another folder.
    free = schema.free_paths({*questions, *certificate.constants})
    try:
        own_fills = {name: value for name, value in fills.items() if name in free}
        records = RecordWriter(schema, questions, own_fills, certificate.constants)
    except BenchError as error:
        log.warning("%s: its calls are forwarded. %s", folder, error)
    file = AuditFile(certificate.fingerprint)
    audit = Audit(str(folder), DEFAULT_SHARE, certificate.budget, file)
    policy = Policy(certificate.threshold, audit, certificate)
    return CertifiedHeads(backend, questions, certificate, policy, schema, records)


def stored_certificate(arm: Arm) -> Certificate | None:
    """Return the certificate of a cascade's first arm, without loading that."""
    first = arm.children.get("first")
    folder = first.keys.get("fitted") if first else None
    return read_manifest(Path(folder).expanduser()).certificate if folder else None


def with_cascade(config: ServerConfig, backend: Backend) -> ServerConfig:
    """Add what a cascade knows of the calls that it may answer."""
    if not isinstance(backend, Cascading):
        return config
    can_relay = isinstance(backend.fallback, Relaying)
    return replace(config, certificate=backend.policy.certificate, can_relay=can_relay)


def record_writer(arm: Arm, fills: Mapping[str, str]) -> RecordWriter | None:
    """Make the writer of whole records, which fills the fields that the arm can't answer."""
    certificate = stored_certificate(arm)
    if arm.schema is None and certificate:
        arm = replace(arm, schema=certificate.json_schema, tool=certificate.tool)
    if arm.schema is None:
        return None
    schema, profile = Schema.read(arm.schema, arm.response_model, arm.tool), profile_of(arm)
    reads_out = any(plugin_of(member).methods[member.method] == "readout" for member in family(arm))
    refusals = {
        name: refusal
        for name, question in schema.questions.items()
        if (refusal := profile.refusal(name, question))
    }
    asked = [
        name
        for name, question in schema.questions.items()
        if name not in refusals and not (reads_out and isinstance(question, Regex))
    ]
    changed = [refusal for name, refusal in refusals.items() if name in profile.questions]
    if changed or not asked:
        causes = [*changed, *refusals.values(), "a readout can't answer regex questions"]
        raise BenchError(f"{arm.label}: {causes[0]}.")
    records = RecordWriter(schema, asked, fills, certificate.constants if certificate else None)
    if records.unwritten:
        log.info(
            "The arm does not write %s: its replies hold the default, null or --fill.",
            listed(records.unwritten),
        )
    return records


def measured_preamble(arm: Arm, backend: Backend, settings: Settings) -> Preamble:
    """Return the system prompt and examples of the router that `arm` replaces, as far as known."""
    router, known_hash = arm, None
    if isinstance(backend, Cascading):
        router, known_hash = backend.fallback_arm, backend.preamble
    path = router.system or arm.common.system or settings.system
    if router is not arm and not (path or known_hash or stored_certificate(arm)):
        log.warning(
            "No system prompt is known to have been measured, so a chat call with any is trusted. "
            "Fit the heads with --certify, or give your prompt as --system."
        )
    return Preamble(
        known_hash,
        read_system_prompt(str(path)).strip() if path else None,
        frozenset(as_text(example.state) for example in router.shown_examples),
    )
