"""Export each encoder once, into the user's cache."""

import logging
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pooch

from bench.core.errors import BenchError
from bench.core.hashing import hash_files, hash_json
from bench.core.locking import locked

from .encoder import Export

log = logging.getLogger(__name__)

_RECIPE = 2
"""Raise it when an export would come out differently."""


def cached_export(name: str, revision: str | None, trust_remote_code: bool) -> Export:
    """Return an encoder's export. A Hub model keeps its first revision unless one is named."""
    source = Path(os.path.expanduser(name))  # noqa: PTH111 (never raises)
    folders = [source, *sorted(source.glob("[0-9]*/"))] if os.path.isdir(source) else []  # noqa: PTH112
    key = hash_json([_RECIPE, name, revision, *map(hash_files, folders)])
    folder = Path(pooch.os_cache("readout-bench"), "encoders", key)
    try:
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with locked(folder):
                if not folder.exists():
                    _export(name, revision, trust_remote_code, folder)
        return Export.read(folder)
    except (OSError, ValueError) as error:
        fix = "Remove that folder, or set XDG_CACHE_HOME."
        raise BenchError(f"Can't keep the encoder {name} in {folder}: {error}. {fix}") from None


def _export(name: str, revision: str | None, trust_remote_code: bool, folder: Path) -> None:
    from .export import export
    from .network import Network, check_exportable

    check_exportable(name, revision, trust_remote_code)
    log.info("Exporting %s to ONNX. This is done once.", name)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        unfinished = Path(scratch, "export")
        unfinished.mkdir()
        export(Network(name, revision, trust_remote_code), name, unfinished)
        unfinished.rename(folder)
