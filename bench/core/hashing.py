"""Short, stable fingerprints. They are stored in rows, so their definitions must never change."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from bench.core.questions import Content, as_text

_DIGITS = 16
_PIECE_BYTES = 2**16
_MAX_PIECES = 1024


def hash_json(value: object) -> str:
    """Hash a JSON value. Key order counts, as it does for a question's options."""
    return hashlib.sha256(json.dumps(value, separators=(",", ":")).encode()).hexdigest()[:_DIGITS]


def hash_value(value: object) -> str:
    """Hash a free field's value. 4.0 hashes as 4 does, and key order does not count."""

    def number(text: str) -> float:
        return int(parsed) if (parsed := float(text)).is_integer() else parsed

    return hash_json(json.loads(json.dumps(value, sort_keys=True), parse_float=number))


def hash_token_ids(prompts: Iterable[Sequence[int] | NDArray[np.int64]]) -> str:
    """Compute a case's `prompt_hash` from the ids of each prompt that the model saw, in order."""
    digest = hashlib.sha256()
    for ids in prompts:
        digest.update(len(ids).to_bytes(4, "little"))
        digest.update(np.asarray(ids, dtype="<i4").tobytes())
    return digest.hexdigest()[:_DIGITS]


def hash_state(state: Content) -> str:
    """Hash a state, whatever its letter case and spacing."""
    return hash_json(unicodedata.normalize("NFKC", as_text(state)).casefold().split())


def hash_files(path: Path) -> str:
    """Hash a file, or a folder's own files. Large files, such as weights, are sampled."""
    digest = hashlib.sha256()
    for file in sorted(filter(Path.is_file, path.iterdir())) if path.is_dir() else [path]:
        size = file.stat().st_size
        digest.update(size.to_bytes(8, "little"))
        with file.open("rb") as stream:
            for start in range(0, size, max(_PIECE_BYTES, size // _MAX_PIECES)):
                stream.seek(start)
                digest.update(stream.read(_PIECE_BYTES))
    return digest.hexdigest()[:_DIGITS]
