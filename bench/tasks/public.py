"""The public data sets: fetching their files, checking their hashes, and making cases."""

import csv
import hashlib
import io
import json
import os
import tomllib
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from bench.core.errors import BenchError
from bench.core.questions import Case, Gold, Request
from bench.core.requests import parse_questions
from bench.tasks.catalog import Entry

_Files = dict[str, bytes]
_Wording = dict[str, Any]
"""A set's `questions.yaml`, which its reader completes from the upstream files."""
_Rows = list[tuple[str, str, dict[str, Gold]]]
"""Each case's id, state and gold."""

_TIMEOUT_S = 30
_SNIPS_SLURS = {
    "validate_PlayMusic.json": 39,
    "train_RateBook.json": 247,
    "train_SearchScreeningEvent.json": 199,
}
_SNIPS_DEV_EVERY = 5
_CEBAB_ASPECTS = ("food", "service", "ambiance", "noise")
_CONTRACT_MAX_CHARS = 6_000
_CONTRACT_ANSWERS = {
    "Entailment": "true",
    "Contradiction": "false",
    "NotMentioned": "not mentioned",
}


def public_cases(entry: Entry) -> list[Case]:
    wording = yaml.safe_load((entry.folder / "questions.yaml").read_bytes())
    name, _, split = entry.name.partition("-")
    wording, rows = _READERS[name](upstream_files(entry.file), wording, split or "test")
    questions = parse_questions(wording)
    return [
        Case(
            id=case_id,
            request=Request(state=state, questions=questions),
            gold=gold,
            group=case_id.partition("-")[2] if entry.is_translated else None,
        )
        for case_id, state, gold in rows
    ]


def _snips(files: _Files, wording: _Wording, split: str) -> tuple[_Wording, _Rows]:
    """Read SNIPS, whose validation files hold both our test split and our dev split."""
    return wording, [
        (f"{intent}-{row}", "".join(piece["text"] for piece in query["data"]), {"intent": intent})
        for name, content in files.items()
        for intent, queries in json.loads(content).items()
        for row, query in enumerate(queries)
        if row != _SNIPS_SLURS.get(name)
        and (split == "train" or (row % _SNIPS_DEV_EVERY == 0) == (split == "dev"))
    ]


def _cebab(files: _Files, wording: _Wording, split: str) -> tuple[_Wording, _Rows]:
    member = "train_exclusive" if split == "train" else split
    with zipfile.ZipFile(io.BytesIO(files["CEBaB-v1.1.zip"])) as archive:
        reviews = json.loads(archive.read(f"CEBaB-v1.1/{member}.json"))
    # Dev and test also hold edits of each review, which would not be independent samples.
    kept = [review for review in reviews if review["is_original"] or split == "train"]
    return wording, [(entry["id"], entry["description"], _cebab_gold(entry)) for entry in kept]


def _cebab_gold(review: dict[str, Any]) -> dict[str, Gold]:
    gold: dict[str, Gold] = {}
    if review["review_majority"] != "no majority":
        stars = int(review["review_majority"])
        gold["stars"] = stars - 1
        if stars != 3:
            gold["enjoyed"] = stars > 3
    for aspect in _CEBAB_ASPECTS:
        label = review[f"{aspect}_aspect_majority"].lower()
        if label in ("positive", "negative", "unknown"):
            gold[aspect] = label
    return gold


def _banking77(files: _Files, wording: _Wording, split: str) -> tuple[_Wording, _Rows]:
    intent = {**wording["intent"], "criteria": dict.fromkeys(json.loads(files["categories.json"]))}
    return {"intent": intent}, [
        (str(number), row["text"], {"intent": row["category"]})
        for number, row in enumerate(_table(files[f"{split}.csv"]))
    ]


def _clinc150(files: _Files, wording: _Wording, split: str) -> tuple[_Wording, _Rows]:
    splits = json.loads(files["data_full.json"])
    intents = dict.fromkeys(sorted(intent for _, intent in splits["train"]))
    return {"intent": {**wording["intent"], "criteria": intents}}, [
        (str(number), text, {"intent": intent} if intent in intents else {})
        for number, (text, intent) in enumerate(splits["oos_test" if split == "oos" else split])
    ]


def _nlupp(files: _Files, wording: _Wording, split: str) -> tuple[_Wording, _Rows]:
    questions = {
        name: {**wording["intent"], "instructions": _sentence(intent["description"])}
        for name, intent in json.loads(files["ontology.json"])["intents"].items()
        if {"general", "hotels"} & set(intent["domain"])
    }
    folds = [json.loads(content) for name, content in files.items() if name.startswith("hotels/")]
    return questions, [
        (
            f"{fold}-{row}",
            said["text"],
            {name: name in said.get("intents", ()) for name in questions},
        )
        for fold, messages in enumerate(folds)
        for row, said in enumerate(messages)
    ]


def _contractnli(files: _Files, wording: _Wording, split: str) -> tuple[_Wording, _Rows]:
    data = json.loads(files[f"{split}.json"])
    model = wording["statement"]
    questions = {
        name: {**model, "instructions": f"{model['instructions']} {label['hypothesis']}"}
        for name, label in data["labels"].items()
    }
    rows: _Rows = []
    for contract in data["documents"]:
        if len(contract["text"]) < _CONTRACT_MAX_CHARS:
            labels = contract["annotation_sets"][0]["annotations"]
            gold: dict[str, Gold] = {n: _CONTRACT_ANSWERS[labels[n]["choice"]] for n in questions}
            rows.append((str(contract["id"]), contract["text"], gold))
    return questions, rows


def _sib200(files: _Files, wording: _Wording, split: str) -> tuple[_Wording, _Rows]:
    return wording, [
        (f"{name.partition('.')[0]}-{row['index_id']}", row["text"], {"topic": row["category"]})
        for name, content in files.items()
        for row in _table(content, delimiter="\t")
    ]


def _table(content: bytes, delimiter: str = ",") -> Iterator[dict[str, str]]:
    return csv.DictReader(io.StringIO(content.decode(), newline=""), delimiter=delimiter)


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


_READERS = {
    "snips": _snips,
    "cebab": _cebab,
    "banking77": _banking77,
    "clinc150": _clinc150,
    "nlupp": _nlupp,
    "contractnli": _contractnli,
    "sib200": _sib200,
}


def upstream_files(recipe: Path) -> dict[str, bytes]:
    """Return the contents, by name, of the files that the TOML file `recipe` lists."""
    sources = tomllib.loads(recipe.read_text(encoding="utf-8"))
    mirror = os.environ.get("BENCH_DATA_DIR")
    return {
        name: _mirrored(Path(mirror, recipe.parent.name, name), **source)
        if mirror
        else _downloaded(f"{recipe.parent.name}/{name}", **source)
        for name, source in sources.items()
    }


def _mirrored(path: Path, url: str, sha256: str) -> bytes:
    fix = f"Save {url} there, or unset BENCH_DATA_DIR to have it downloaded."
    try:
        content = path.read_bytes()
    except OSError as error:
        raise BenchError(f"can't read {path}: {error.strerror}. {fix}") from None
    if hashlib.sha256(content).hexdigest() != sha256:
        raise BenchError(f"{path} is not the expected file: its SHA-256 differs. {fix}")
    return content


def _downloaded(name: str, url: str, sha256: str) -> bytes:
    import pooch

    path = pooch.os_cache("readout-bench") / name
    fix = f"Try again, or save it as DIR/{name} and set BENCH_DATA_DIR=DIR."
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_S)
        pooch.retrieve(url, f"sha256:{sha256}", path.name, path.parent, downloader=downloader)
        return Path(path).read_bytes()
    except OSError as error:  # The errors of `requests` are among these.
        raise BenchError(f"can't download {url} to {path}: {_cause(error)}. {fix}") from None
    except ValueError:
        raise BenchError(f"{url} is not the expected file: its SHA-256 differs. {fix}") from None


def _cause(error: OSError) -> str:
    response = getattr(error, "response", None)
    if response is not None:
        return f"status {response.status_code}"
    return error.strerror or "no connection"
