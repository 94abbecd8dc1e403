"""A model's tokenizer, read from `tokenizer.json` as llama.cpp and SGLang read it.

`AutoTokenizer` is avoided: it imports torch, and splits white space before digits differently.
"""

import json
import re
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from bench.core.errors import BenchError
from bench.prompt.chat import ChatTemplate

_FILES = (
    "chat_template.jinja",
    "chat_template.json",
    "adapter_config.json",
    "config.json",
    "decision*.json",
    "judge_config.json",
    "special_tokens_map.json",
    "tokenizer.json",
    "tokenizer_config.json",
)

_PIECE_CHARS = 8_192
_TOKENS_AT_A_CUT = 16
"""More than cutting a word in two can add."""


class Tokenizer:
    def __init__(self, folder: Path) -> None:
        import tokenizers

        self.folder = folder
        self.revision = folder.name if folder.parent.name == "snapshots" else None
        try:
            self.raw = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        except Exception as error:  # tokenizers raises nothing narrower
            fix = "Give --model a model that has a fast tokenizer."
            raise BenchError(f"Can't read {folder / 'tokenizer.json'}: {error}. {fix}") from None
        self.raw.no_truncation()
        self.raw.no_padding()
        self._settings = self.json_file("special_tokens_map.json") | self.json_file(
            "tokenizer_config.json"
        )
        added = self.raw.get_added_tokens_decoder().values()
        controls = [re.escape(token.content) for token in added if token.content.strip()]
        self._control = re.compile("|".join(controls) or "(?!)")

    def encode(self, text: str) -> list[int]:
        """Encode a user's text, in which `<|im_end|>` is ten characters like any others."""
        encoder = self._without_controls if self.has_control(text) else self.raw
        return list(encoder.encode(text, add_special_tokens=False).ids)

    def encode_trusted(self, text: str) -> list[int]:
        """Encode text whose control tokens are meant as control tokens."""
        return list(self.raw.encode(text, add_special_tokens=False).ids)

    def encode_continuation(self, text: str) -> list[int]:
        """Encode as `encode` does, without the space that SentencePiece puts at the start."""
        anchor, ids = self.encode("\n"), self.encode("\n" + text)
        return ids[len(anchor) :] if ids[: len(anchor)] == anchor else self.encode(text)

    def is_surely_too_long(self, text: str) -> bool:
        """Count tokens piece by piece, and stop at the limit, so that a huge text costs little."""
        if not self.max_length or len(text) <= _PIECE_CHARS:
            return False
        pieces = (text[start : start + _PIECE_CHARS] for start in range(0, len(text), _PIECE_CHARS))
        counts = (max(1, len(self.encode_trusted(piece)) - _TOKENS_AT_A_CUT) for piece in pieces)
        return any(total > self.max_length for total in accumulate(counts))

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.raw.decode(list(ids), skip_special_tokens=False))

    def has_control(self, text: str) -> bool:
        return self._control.search(text) is not None

    @cached_property
    def chat(self) -> ChatTemplate | None:
        file = self.folder / "chat_template.jinja"
        source = file.read_text("utf-8") if file.exists() else self._settings.get("chat_template")
        source = source or self.json_file("chat_template.json").get("chat_template")
        if isinstance(source, list):
            source = {entry["name"]: entry["template"] for entry in source}.get("default")
        return ChatTemplate(source, self.special_tokens) if source else None

    @cached_property
    def special_tokens(self) -> dict[str, str]:
        """The special tokens' text, by names such as `eos_token`."""
        return {
            name: token["content"] if isinstance(token, dict) else token
            for name, token in self._settings.items()
            if name.endswith("_token") and isinstance(token, str | dict)
        }

    @cached_property
    def start_of_text(self) -> str:
        """The BOS token, if this tokenizer starts plain text with one."""
        first = self.raw.encode("a")
        return str(first.tokens[0]) if first.special_tokens_mask[0] else ""

    @cached_property
    def end_of_turn(self) -> int:
        """The token that ends an answer, and so tells `card` from `card_lost`."""
        closing = self._control.search(self.chat.after_answer) if self.chat else None
        text = closing[0] if closing else self.special_tokens.get("eos_token")
        token = self.raw.token_to_id(text) if text else self.config.get("eos_token_id")
        if not isinstance(token, int):
            raise BenchError(f"The tokenizer in {self.folder} names no end-of-turn token.")
        return token

    @cached_property
    def max_length(self) -> int | None:
        length = self.config.get("max_position_embeddings") or self.config.get("n_positions")
        length = length or self._settings.get("model_max_length")
        return int(length) if length and length < 1e9 else None  # 1e30 stands for "not set"

    @property
    def layers(self) -> int:
        names = ("num_hidden_layers", "n_layer", "n_layers", "num_layers")
        if layers := next(filter(None, map(self.config.get, names)), None):
            return int(layers)
        if kinds := self.config.get("layers_block_type"):  # Nemotron-H lists them
            return len(kinds)
        raise BenchError(f"{self.folder / 'config.json'} does not say how many layers there are.")

    @cached_property
    def config(self) -> dict[str, Any]:
        config = self.json_file("config.json")
        return config | (config.get("text_config") or {})

    @cached_property
    def _without_controls(self) -> Any:
        # `split_special_tokens` would still match added tokens such as `<think>`.
        return type(self.raw).from_str(
            json.dumps(json.loads(self.raw.to_str()) | {"added_tokens": []})
        )

    def json_file(self, name: str) -> dict[str, Any]:
        """Return one of the model's JSON files, or {} if it has none of that name."""
        file = self.folder / name
        try:
            return dict(json.loads(file.read_bytes())) if file.exists() else {}
        except (ValueError, TypeError) as error:
            raise BenchError(f"{file} is not a JSON object: {error}") from None


@cache
def load_tokenizer(model: str, revision: str | None = None) -> Tokenizer:
    """Load a model's tokenizer, without downloading its weights."""
    folder = fetch_model(model, revision, _FILES)
    if not (folder / "tokenizer.json").exists():
        refuse_adapter(model, folder)
    return Tokenizer(folder)


def refuse_adapter(model: str, folder: Path) -> None:
    """Refuse a LoRA adapter. Without PEFT, transformers would silently load only its base."""
    if (folder / "adapter_config.json").exists():
        raise BenchError(
            f"{model} holds a LoRA adapter, and not a whole model. Merge it into its base "
            "(PEFT's merge_and_unload), and give --model the folder that you save that in."
        )


def fetch_model(model: str, revision: str | None, patterns: Sequence[str]) -> Path:
    """Download the model's files that match `patterns`, and return their folder."""
    folder = Path(model).expanduser()
    if folder.is_dir():
        return folder
    from huggingface_hub import errors, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    try:
        with disable_progress_bars():
            return Path(snapshot_download(model, revision=revision, allow_patterns=list(patterns)))
    except errors.GatedRepoError:
        fix = "Accept its terms on huggingface.co, then set HF_TOKEN."
        raise BenchError(f"The model {model!r} is gated. {fix}") from None
    except errors.RevisionNotFoundError:
        raise BenchError(f"{model!r} has no revision {revision!r}. Check --revision.") from None
    except (errors.RepositoryNotFoundError, errors.HFValidationError):
        fix = "Check --model, and set HF_TOKEN if it is private."
        raise BenchError(f"There is no model or folder {model!r}. {fix}") from None
    except (OSError, errors.HfHubHTTPError) as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        fix = "Check its name and the network, or give --model a folder."
        raise BenchError(f"The model {model!r} can't be downloaded ({cause}). {fix}") from None
