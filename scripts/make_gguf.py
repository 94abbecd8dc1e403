"""Convert a transformers model to GGUF with llama.cpp's own converter.

It needs no compiler.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from llama_source import fetch_source

from bench.core.errors import BenchError
from bench.prompt.tokenizer import fetch_model

MODEL_FILES = ("*.json", "*.jinja", "*.safetensors", "*.model", "*.txt")


def make_gguf(model: str, revision: str | None, out: Path, kind: str, *flags: str) -> None:
    folder = fetch_model(model, revision, MODEL_FILES)
    converter = fetch_source() / "convert_hf_to_gguf.py"
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:  # never a half-written file
        partial = Path(scratch, "model.gguf")
        options = ["--outfile", str(partial), "--outtype", kind, "--model-name", Path(model).name]
        command = [sys.executable, str(converter), str(folder), *options, *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise BenchError(f"llama.cpp can't convert {model}: {cause}")
        partial.replace(out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a model's id on the Hub, or its folder")
    parser.add_argument("out", type=Path, help="the file to write")
    parser.add_argument("--type", choices=("f16", "q8_0", "bf16", "f32"), default="f16")
    parser.add_argument("--revision")
    arguments = parser.parse_args()
    try:
        make_gguf(arguments.model, arguments.revision, arguments.out, arguments.type)
    except (BenchError, OSError) as error:
        parser.exit(2, f"{error}\n")
    print(arguments.out)


if __name__ == "__main__":
    main()
