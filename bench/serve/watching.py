"""The certified heads that a gateway serves, reloaded whenever their folders change."""

import logging
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.arms.contract import Backend
from bench.cascade.certificate import Certificate
from bench.cascade.policy import Policy
from bench.core.errors import BenchError
from bench.core.questions import Question
from bench.fitting.folder import MANIFEST
from bench.schema import Schema
from bench.serve.records import RecordWriter

log = logging.getLogger(__name__)

_POLL_EVERY_S = 1
_POLLS_BETWEEN_RETRIES = 5


@dataclass(frozen=True)
class CertifiedHeads:
    backend: Backend
    questions: dict[str, Question]
    certificate: Certificate
    policy: Policy
    schema: Schema
    records: RecordWriter | None
    """None if the schema requires a field that nothing writes."""


class FolderWatcher:
    """Reloads heads from their folders. A request keeps the heads that it began with."""

    def __init__(self, folders: Sequence[Path], load: Callable[[Path], CertifiedHeads]) -> None:
        self._folders, self._load = folders, load
        self.heads: dict[Path, CertifiedHeads] = {}
        """Replaced whole, so that other threads may read it."""
        self._loaded: dict[Path, bytes] = {}
        self._failed: dict[Path, tuple[bytes, str]] = {}
        self._stopped = threading.Event()
        self.poll(retry=True)
        threading.Thread(target=self._watch, daemon=True).start()

    def poll(self, *, retry: bool) -> None:
        """Load what has changed. `retry` also tries failed folders, which may be half copied."""
        for folder in self._folders:
            if folder in self.heads and not folder.exists():
                log.info("%s is gone, so its calls are forwarded.", folder)
                self._put(folder, None, b"")
            try:
                manifest = (folder / MANIFEST).read_bytes()
            except OSError:
                continue
            has_failed = folder in self._failed and self._failed[folder][0] == manifest
            if manifest != self._loaded.get(folder) and (retry or not has_failed):
                self._reload(folder, manifest)

    def close(self) -> None:
        self._stopped.set()
        for heads in self.heads.values():
            heads.policy.audit.close()

    def _watch(self) -> None:
        polls = 0
        while not self._stopped.wait(_POLL_EVERY_S):
            polls += 1
            self.poll(retry=polls % _POLLS_BETWEEN_RETRIES == 0)

    def _reload(self, folder: Path, manifest: bytes) -> None:
        try:
            heads = self._load(folder)
        except Exception as error:  # no fault in the heads may stop the gateway
            cause = str(error) if isinstance(error, BenchError) else f"{folder}: {error!r}."
            if self._failed.get(folder) != (manifest, cause):
                self._failed[folder] = manifest, cause
                kept = "The earlier heads stay in service." if folder in self.heads else ""
                log.warning("%s", f"These heads are not used. {cause} {kept}".strip())
            return
        self._put(folder, heads, manifest)
        if heads.records and not heads.policy.audit.is_broken:  # or a warning has said why not
            share = f"{heads.certificate.share:.0%}"
            log.info("%s: in service, certified to answer about %s of its calls.", folder, share)

    def _put(self, folder: Path, heads: CertifiedHeads | None, manifest: bytes) -> None:
        old, every = self.heads.get(folder), self.heads | {folder: heads}
        self.heads = {path: found for path in self._folders if (found := every.get(path))}
        self._loaded[folder] = manifest
        self._failed.pop(folder, None)
        if old:
            old.policy.audit.close()
