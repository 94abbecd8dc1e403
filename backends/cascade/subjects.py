"""What identifies a cascade's audit, and so when its counts or its alarm are reset."""

import os
from pathlib import Path

from bench.arms.contract import Arm
from bench.arms.options import Role
from bench.cascade.audit_file import AuditFile
from bench.cascade.certificate import Certificate
from bench.core.hashing import hash_files, hash_json

from .options import CascadeOptions

_CHANGE_NO_ANSWER = {
    *("label", "timeout", "retries", "key_env", "header", "threads", "threadsafe"),
    *("max_rps", "price_in", "price_out"),
}


def audit_file(
    options: CascadeOptions, threshold: float, budget: float, certificate: Certificate | None
) -> AuditFile:
    """Return the audit's file. Other arms, another threshold or another budget start new counts.

    An alarm on fitted heads survives all that, and holds until they have a new certificate.
    """
    subject = hash_json([_identity(options.first), _identity(options.fallback), threshold, budget])
    claims = [certificate.fingerprint] if certificate else []
    if (folder := options.first.keys.get("fitted")) and options.threshold is not None:
        claims.append(hash_json(os.path.realpath(folder)))
    return AuditFile(subject, tuple(claims), options.audit_file)


def _identity(arm: Arm) -> object:
    """Return what decides an arm's answers. A file counts by its content, not by its path."""
    keys: dict[str, object] = {key: arm.keys[key] for key in arm.keys.keys() - _CHANGE_NO_ANSWER}
    paths = arm.options.values_with(Role.PATH, Role.PATH_OR_NAME) if arm.options else {}
    for key, path in ({"system": arm.system} | paths).items():
        if path and os.access(path, os.R_OK):
            keys[key] = hash_files(Path(path))
    keys |= {key: _identity(child) for key, child in arm.children.items()}
    return [arm.backend, arm.method, arm.model, sorted(keys.items())]
