"""Opening a task file: downloading it, unpacking it, and checking its size."""

import gzip
import io
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path, PurePosixPath
from typing import IO

from bench.core.errors import BenchError
from bench.core.limits import MAX_FILE_BYTES
from bench.core.validation import listed
from bench.tasks.readers.spelling import normalize

HUB = "hf://"
ZIP_MAGIC = b"PK\x03\x04"

_GZIP_MAGIC = b"\x1f\x8b"
_WORKBOOK_PARTS = {"[Content_Types].xml", "mimetype"}
_CHUNK_BYTES = 2**20


def file_label(name: str) -> str:
    return "standard input" if name == "-" else name if name.isprintable() else ascii(name)


def starts_with(file: IO[bytes], *magics: bytes) -> bool:
    file.seek(0)
    start = file.read(max(map(len, magics)))
    file.seek(0)
    return start.startswith(magics)


@contextmanager
def opened(name: str) -> Iterator[IO[bytes]]:
    """Open a file so that it can be read twice. It may be a pipe, `-`, or on the Hub."""
    if name == "-" and sys.stdin.isatty():
        raise BenchError("`-` reads standard input, but nothing is piped in. Name a file instead.")
    path = _downloaded(name) if name.startswith(HUB) else Path(name)
    try:
        with ExitStack() as stack:
            file: IO[bytes]
            file = sys.stdin.buffer if name == "-" else stack.enter_context(path.open("rb"))
            if name == "-" or not path.is_file():
                file = stack.enter_context(_copied(file))
            _refuse_too_large(file.seek(0, io.SEEK_END), file_label(name))
            file.seek(0)
            yield file
    except OSError as error:
        raise BenchError(f"can't read {file_label(name)}: {error.strerror}") from None


@contextmanager
def unpacked(
    file: IO[bytes], name: str, split: str | None
) -> Iterator[tuple[IO[bytes], str, bool]]:
    """Yield the file inside a gzip or zip file, its name, and whether `split` chose it."""
    label, was_chosen = file_label(name), False
    with ExitStack() as stack:
        try:
            if starts_with(file, _GZIP_MAGIC):
                name = name.removesuffix(".gz")
                file = stack.enter_context(_copied(gzip.GzipFile(fileobj=file, mode="rb")))
                _refuse_too_large(file.tell(), f"{label}, unpacked,")
            elif starts_with(file, ZIP_MAGIC) and (archive := _archive_of_files(file)):
                member, was_chosen = _member(archive, label, split)
                _refuse_too_large(member.file_size, f"{label}, unpacked,")
                file, name = stack.enter_context(_copied(archive.open(member))), member.filename
        except (gzip.BadGzipFile, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError):
            raise BenchError(f"{label} is damaged, or needs a password. Pack it again.") from None
        file.seek(0)
        yield file, name, was_chosen


@contextmanager
def _copied(stream: IO[bytes] | gzip.GzipFile) -> Iterator[IO[bytes]]:
    """Copy a stream to a temporary file, and stop just past the size limit."""
    with tempfile.TemporaryFile() as file:
        while file.tell() <= MAX_FILE_BYTES and file.write(stream.read(_CHUNK_BYTES)):
            pass
        yield file


def _refuse_too_large(size_bytes: int, label: str) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise BenchError(f"{label} is over the limit of {MAX_FILE_BYTES >> 30} GiB. Split it.")


def _archive_of_files(file: IO[bytes]) -> zipfile.ZipFile | None:
    """Open a zip file, or return None if it is a workbook, which is a zip file too."""
    archive = zipfile.ZipFile(file)
    return None if _WORKBOOK_PARTS & {*archive.namelist()} else archive


def _member(
    archive: zipfile.ZipFile, label: str, split: str | None
) -> tuple[zipfile.ZipInfo, bool]:
    files = {
        path: member
        for member in archive.infolist()
        if not member.is_dir() and not (path := PurePosixPath(member.filename)).name.startswith(".")
    }
    if len(files) == 1:
        [(path, member)] = files.items()
        return member, normalize(path.stem) == normalize(split or "")
    named = [
        file
        for file in files
        if normalize(split or "") in map(normalize, (str(file), file.name, file.stem))
    ]
    if len(named) != 1:
        held = listed(map(str, files)) or "no file"
        raise BenchError(f"{label} holds {held}. Pick one with --split.")
    return files[named[0]], True


def _downloaded(address: str) -> Path:
    from huggingface_hub import errors, hf_hub_download, parse_hf_uri
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        place = parse_hf_uri(address)
        if place.type != "dataset" or not place.path_in_repo:
            raise ValueError
        with disable_progress_bars():
            found = hf_hub_download(
                place.id, place.path_in_repo, repo_type="dataset", revision=place.revision
            )
    except (OSError, errors.HfHubHTTPError) as error:
        cause = str(error).strip().splitlines()[0]
        fix = "Check its name and the network, and set HF_TOKEN if it is private."
        raise BenchError(f"can't download {address} ({cause}). {fix}") from None
    except ValueError:
        form = f"{HUB}datasets/OWNER/NAME/FILE"
        raise BenchError(f"{file_label(address)} must name one file, like {form}.") from None
    return Path(found)
