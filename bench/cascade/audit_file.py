"""The files that keep an audit across restarts."""

import json
import os
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from bench.cascade.detector import Detector
from bench.core.errors import BenchError
from bench.core.locking import locked

_AUDITS = TypeAdapter(dict[str, Detector])


@dataclass(frozen=True)
class AuditFile:
    subject: str
    """A hash of what is audited. When it changes, the counts start from zero."""
    claims: tuple[str, ...] = ()
    """Hashes of what else an alarm applies to, such as a certificate or a folder of heads."""
    path: Path | None = None
    """A file that several audits may share. By default each has its own."""

    def load(self) -> Detector | None:
        return _read(self._path_of(self.subject)).get(self.subject)

    def save(self, detector: Detector) -> Detector:
        """Write `detector`, and return it with any alarm that another process has raised."""
        for name in (self.subject, *self.claims):
            stored = _read(self._path_of(name)).get(name)
            if stored and stored.is_broken and not detector.is_broken:
                detector = replace(detector, is_broken=True, is_blind=stored.is_blind)
        for name in (self.subject, *(self.claims if detector.is_broken else ())):
            self._write(name, detector)
        return detector

    def _path_of(self, name: str) -> Path:
        home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (never raises)
        return self.path or Path(home, "bench", f"audit-{name}.json")

    def _write(self, name: str, detector: Detector) -> None:
        path = self._path_of(name)
        draft = path.with_name(f".{path.name}.new")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with locked(path):
                audits = _read(path)
                if name in audits and audits[name].is_broken:
                    return
                audits[name] = detector
                with draft.open("w") as file:
                    json.dump({"audits": {key: asdict(one) for key, one in audits.items()}}, file)
                    if any(audit.is_broken for audit in audits.values()):
                        file.flush()
                        os.fsync(file.fileno())
                draft.replace(path)
        except OSError as error:
            raise _unusable(path, error) from None


def _read(path: Path) -> dict[str, Detector]:
    try:
        stored = json.loads(path.read_bytes())
        # A file of 0.3.0 holds one audit.
        audits = {stored["subject"]: stored} if "subject" in stored else stored["audits"]
        found = _AUDITS.validate_python(audits)
        if any(len(audit.ratios) != len(Detector(audit.budget).ratios) for audit in found.values()):
            raise ValueError
    except FileNotFoundError:
        return {}
    except OSError as error:
        raise _unusable(path, error) from None
    except (ValueError, KeyError, TypeError):
        raise BenchError(f"{path} holds no audit. Remove it, or use another file.") from None
    return found


def _unusable(path: Path, error: OSError) -> BenchError:
    return BenchError(
        f"Cannot keep the audit in {path}: {error.strerror}. "
        "Set XDG_STATE_HOME to another folder, or give a cascade another audit_file=."
    )
