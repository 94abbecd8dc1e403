"""A folder of fitted heads: `fitted.json`, and files that are named by their hashes.

New files are written beside the old, and one rename of `fitted.json` then puts them in force.
"""

import hashlib
import json
import os
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import safetensors.numpy
from pydantic import BaseModel, ConfigDict, Field, ValidationError, computed_field
from safetensors import SafetensorError

from bench.arms.contract import Arm, Backend
from bench.arms.spec import ArmSpec
from bench.arms.worker import open_arm
from bench.cascade.certificate import Certificate
from bench.core.errors import BenchError
from bench.core.locking import locked
from bench.core.questions import Choice, Closed, Question, as_text
from bench.core.validation import listed
from bench.fitting.features import Floats, Linear
from bench.fitting.novelty import Centres

FORMAT = 3
MANIFEST = "fitted.json"
WEIGHTS = "heads.safetensors"

_HASHED = r"(?:heads|terms|encoder|tokenizer)-[0-9a-f]{16}\.(?:safetensors|onnx|json)"
_UNFINISHED = ".fitted.json.new"


class _Versioned(BaseModel):
    format: int


class Manifest(_Versioned):
    """The content of `fitted.json`. New keys need a default, and new features a new format."""

    model_config = ConfigDict(frozen=True)

    features: Literal["tfidf", "embed", "layers"] = "layers"
    model: str | None
    revision: str | None
    dtype: str | None
    layers: int | None
    """How many layers the whole language model has."""
    depth: int | None = Field(ge=1)
    questions: dict[str, Annotated[Closed, Field(discriminator="type")]] = Field(min_length=1)
    """Their options, in this order, are the columns of the weights."""
    labels: int
    teacher: str | None
    figures: dict[str, Any] = {}
    weights: str = Field(pattern=f"^{_HASHED}$")
    files: dict[str, Annotated[str, Field(pattern=f"^{_HASHED}$")]] = {}
    """What the features need, such as the `encoder` and the `tokenizer`."""
    boilerplate: list[str] = []
    """The hashes of the sentences and fields that are left out of every state."""
    by_sentence: bool = False
    """Whether the encoder reads a long state by sentence."""
    tested_chars: int | None = None
    """A longer state is novel, since too few of the labelled ones were so long."""
    symbols_matter: bool = False
    """Whether the labels depend on symbols, such as emoji, that the encoder can't read."""
    shifts: dict[str, list[float]] = {}
    """By question with rare answers: the part of its logits that favours those."""
    states: list[str]
    """The `near_copy_keys` of the states on which the heads may not be scored."""
    certificate: Certificate | None = None

    @computed_field
    def options(self) -> dict[str, tuple[str, ...]]:
        """The logits in order, for a program that runs the graph without bench."""
        return {name: question.options for name, question in self.questions.items()}

    def refusal(self, name: str, question: Question) -> str | None:
        """Return why no head answers a question, or None. Options may be in any order."""
        if name not in self.questions:
            return f"there is no head for {name!r}, only for {listed(self.questions)}"
        fitted = self.questions[name]
        if question == fitted:
            return None
        ours, theirs = _meaning(fitted), _meaning(question)
        changed = next((part for part in ours if ours[part] != theirs[part]), None)
        return changed and f"the {changed} of {name!r} changed since its head was fitted. Fit again"


def _meaning(question: Question) -> dict[str, object]:
    criteria: Any = getattr(question, "criteria", None) or {}
    described = criteria.items() if isinstance(criteria, dict) else enumerate(criteria)
    return {
        "type": question.type,
        "options": set(question.options) if isinstance(question, Choice) else None,
        "instructions": as_text(question.instructions),
        "criteria": {key: as_text(text) for key, text in described if text},
    }


@dataclass(frozen=True)
class Heads:
    """The content of the weights file."""

    linear: Linear
    """From features to logits, for all the questions' options end to end."""
    probe: Floats
    """The features of the first few `PROBES`, which show whether the model is still the same."""
    centres: Centres | None
    """Format 1 has none, and calls no state novel."""
    novel_beyond: float

    def to_bytes(self) -> bytes:
        tensors = {**vars(self.linear), "probe": self.probe, "novel_beyond": [self.novel_beyond]}
        tensors |= {name: getattr(self.centres, name) for name in Centres.__annotations__}
        return safetensors.numpy.save(
            {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> "Heads":
        tensors = safetensors.numpy.load(content)
        linear, probe = Linear(tensors["weight"], tensors["bias"]), np.atleast_2d(tensors["probe"])
        if "centres" not in tensors:
            return cls(linear, probe, None, np.inf)
        centres = Centres(**{name: tensors[name] for name in Centres.__annotations__})
        return cls(linear, probe, centres, tensors["novel_beyond"].item())


def heads_spec(folder: Path) -> str:
    """Return the arm that answers with the heads in `folder`."""
    return str(ArmSpec("decision", keys={"fitted": str(folder)}))


def _hashed_name(name: str, digest: str) -> str:
    return name.replace(".", f"-{digest[:16]}.")


def read_manifest(folder: Path) -> Manifest:
    file = folder / MANIFEST
    try:
        content = file.read_bytes()
        if (found := _Versioned.model_validate_json(content).format) > FORMAT:
            raise BenchError(f"{file} has format {found}, from a later release. Upgrade bench.")
        return Manifest.model_validate_json(content)
    except OSError as error:
        fix = "fitted= takes the folder that `bench fit --output` wrote."
        raise BenchError(f"Cannot read {file}: {error.strerror}. {fix}") from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise _damaged(file, ": ".join(map(str, [*problem["loc"], problem["msg"]]))) from None


def open_certified(arm: Arm) -> tuple[Backend, Certificate | None]:
    """Open an arm, with the certificate of the very heads that it loads, if they have one."""
    if "fitted" not in arm.keys:
        return open_arm(arm), None
    folder = Path(arm.keys["fitted"]).expanduser()
    manifest, backend = read_manifest(folder), open_arm(arm)
    if read_manifest(folder) != manifest:
        backend.close()
        raise BenchError(f"The heads in {folder} were replaced as they loaded. Try again.")
    return backend, manifest.certificate


def checked_file(folder: Path, name: str | None) -> Path:
    """Return the path of a file that the manifest names, after checking its hash."""
    if name is None:
        raise _damaged(folder / MANIFEST, "it does not name all of its files")
    file = folder / name
    try:
        with file.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError as error:
        raise _damaged(file, str(error.strerror)) from None
    if digest[:16] not in name:
        raise _damaged(file, "its hash is not the one in its name")
    return file


def read_heads(folder: Path, manifest: Manifest) -> Heads:
    file = checked_file(folder, manifest.weights)
    try:
        heads = Heads.from_bytes(file.read_bytes())
    except (SafetensorError, KeyError):
        raise _damaged(file, "it holds no heads") from None
    options = sum(len(question.options) for question in manifest.questions.values())
    if heads.linear.bias.shape != (options,):
        raise _damaged(folder / MANIFEST, "its questions are not those of the weights")
    return heads


def _damaged(file: Path, cause: str) -> BenchError:
    return BenchError(f"{file} is damaged ({cause}). Restore the folder, or fit again.")


def check_writable(
    folder: Path, questions: Collection[str] | None = None, *, certified: bool = False
) -> None:
    """Refuse a folder in which writing would lose anything but heads for the same `questions`.

    Certified heads give way only to certified ones, which may follow a schema that lost a field.
    """
    try:
        names = [file.name for file in folder.iterdir()] if folder.exists() else []
    except OSError as error:
        raise BenchError(
            f"Cannot write in {folder}: {error.strerror}. Choose another --output."
        ) from None
    others = [name for name in names if not re.fullmatch(rf"\..*|{_HASHED}", name)]
    if others == [MANIFEST] and any(re.fullmatch(_HASHED, name) for name in names):
        others = []
        old = _stored(folder)
        if old.get("certificate") and not certified:
            raise BenchError(
                f"{folder} holds certified heads, which a server may be using. "
                "Add --certify to replace them, or give --output another folder."
            )
        lost = set() if questions is None else set(old.get("questions", ())) - set(questions)
        if lost and not (certified and len(lost) < len(old["questions"])):
            raise BenchError(
                f"{folder} holds heads for {listed(sorted(lost))}, which this fit would delete. "
                "Give --output another folder, or remove that one."
            )
    if others:
        raise BenchError(
            f"{folder} holds {listed(sorted(others))}, and is not a folder of fitted heads. "
            "Give --output a new or empty folder."
        )
    nearest = next(parent for parent in (folder, *folder.absolute().parents) if parent.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        raise BenchError(f"Cannot write in {nearest}. Choose another --output.")


def _stored(folder: Path) -> dict[str, Any]:
    """Read the old manifest's questions and certificate. A damaged one has nothing to protect."""
    try:
        stored = json.loads((folder / MANIFEST).read_bytes())
        return {"questions": [*stored["questions"]], "certificate": stored.get("certificate")}
    except (OSError, ValueError, KeyError, TypeError):
        return {}


def write(folder: Path, files: Mapping[str, bytes], **facts: Any) -> None:
    """Write a folder. `files` go by plain names, such as `WEIGHTS`, and `facts` in the manifest."""
    names = {
        name: _hashed_name(name, hashlib.sha256(content).hexdigest())
        for name, content in files.items()
    }
    others = {name.partition(".")[0]: hashed for name, hashed in names.items() if name != WEIGHTS}
    manifest = Manifest(format=FORMAT, weights=names[WEIGHTS], files=others, **facts)
    _store(folder, manifest, {names[name]: content for name, content in files.items()})


def copy_certified(source: Path, folder: Path, certificate: Certificate) -> None:
    """Put the heads of `source` in force in `folder`, together with their certificate."""
    manifest = read_manifest(source).model_copy(update={"certificate": certificate})
    names = [manifest.weights, *manifest.files.values()]
    _store(folder, manifest, {name: (source / name).read_bytes() for name in names})


def _store(folder: Path, manifest: Manifest, contents: dict[str, bytes]) -> None:
    contents[MANIFEST] = manifest.model_dump_json(indent=1).encode() + b"\n"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder.resolve()):
            check_writable(folder, manifest.questions, certified=bool(manifest.certificate))
            _replace(folder, contents)
    except OSError as error:
        raise BenchError(f"Cannot write in {folder}: {error.strerror}.") from None


def _replace(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write in order, so that the manifest comes last."""
    before = {file.name for file in folder.iterdir() if re.fullmatch(_HASHED, file.name)}
    unfinished = folder / _UNFINISHED
    try:
        for name, content in contents.items():
            with unfinished.open("wb") as stream:
                stream.write(content)
                stream.flush()
                os.fsync(stream.fileno())
            unfinished.replace(folder / name)
    except OSError:
        with suppress(OSError):
            for name in {*contents, _UNFINISHED} - {*before, MANIFEST}:
                (folder / name).unlink(missing_ok=True)
        raise
    for name in before - contents.keys():
        (folder / name).unlink(missing_ok=True)
