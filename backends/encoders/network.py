"""A sentence-transformers model as one torch module, from token ids to features."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from sentence_transformers import SentenceTransformer
from sentence_transformers.util import load_file_path
from tokenizers import Regex, Tokenizer, models, pre_tokenizers

from bench.core.errors import BenchError

from ..local.weights import load_error

_MAX_WINDOW = 512
"""A longer state is read in pieces, which keeps attention's time and memory linear."""
_MAX_GRAPH_BYTES = 2**31
_EMOJI = r"[\x{2600}-\x{27BF}\x{2B00}-\x{2BFF}\x{1F000}-\x{1FAFF}]"


class Network(torch.nn.Module):
    """An encoder whose features are its embedding, and its first layer's mean and maximum.

    The first layer keeps single words, which the embedding blurs.
    """

    def __init__(self, name: str, revision: str | None, trust_remote_code: bool) -> None:
        super().__init__()
        self.model = model = _load(name, revision, trust_remote_code)
        config = getattr(getattr(model[0], "auto_model", None), "config", None)
        stacks = [
            module
            for module in model.modules()
            if isinstance(module, torch.nn.ModuleList)
            and len(module) == getattr(config, "num_hidden_layers", None)
        ]
        if not stacks or not hasattr(model.tokenizer, "backend_tokenizer"):
            raise BenchError(f"The encoder {name} is not a transformer with a fast tokenizer.")
        self._first_layer = stacks[0][0]
        self.revision: str | None = _commit(name, revision)
        self.prompt = _prompt(name, model)
        self.width: int = model.get_embedding_dimension()
        model.max_seq_length = min(model.max_seq_length or _MAX_WINDOW, _MAX_WINDOW)
        self.tokenizer = self._tokenizer()
        self._constants = {
            key: value
            for key, value in model.preprocess(["a"], prompt=self.prompt or None).items()
            if not isinstance(value, torch.Tensor)
        }

    def forward(self, input_ids: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """Return [state, feature]. Only a padded batch needs a `mask`."""
        found: list[torch.Tensor] = []

        def keep(layer: object, inputs: object, output: Any) -> None:
            found.append(output[0] if isinstance(output, tuple) else output)

        mask = torch.ones_like(input_ids) if mask is None else mask
        with self._first_layer.register_forward_hook(keep):
            output = self.model(self._constants | {"input_ids": input_ids, "attention_mask": mask})
        embedding = torch.nn.functional.normalize(output["sentence_embedding"], dim=-1)
        words, real = torch.nn.functional.normalize(found[0], dim=-1), mask[..., None]
        mean = (words * real).sum(1) / real.sum(1)
        return torch.cat([embedding, mean, (words + 2 * (real - 1)).amax(1)], dim=1)

    def _tokenizer(self) -> Tokenizer:
        """Return a tokenizer that cuts windows. Their overlap leaves room for the prompt."""
        tokenizer: Tokenizer = deepcopy(self.model.tokenizer.backend_tokenizer)
        if isinstance(tokenizer.model, models.WordPiece):
            # Or an emoji would make the whole word that it touches unknown.
            apart = pre_tokenizers.Split(Regex(_EMOJI), "isolated")
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence([tokenizer.pre_tokenizer, apart])
        tokenizer.no_padding()
        prompt = tokenizer.encode(self.prompt.rstrip(" "), add_special_tokens=False)
        tokenizer.enable_truncation(self.model.max_seq_length, stride=len(prompt))
        tokenizer.encode_special_tokens = True
        return tokenizer


def check_exportable(name: str, revision: str | None, trust_remote_code: bool) -> None:
    """Refuse what can't be exported, from the model's small files alone."""
    source = os.path.expanduser(name)  # noqa: PTH111 (a hub id is no path)

    def read(file: str, folder: str = "") -> Any:
        path = load_file_path(source, file, folder, revision=revision)
        return json.loads(Path(path).read_bytes()) if path else {}

    with _loading(name):
        modules = read("modules.json") or [{"type": "Transformer", "path": ""}]
        first, poolings = modules[0], [one for one in modules if one["type"].endswith("Pooling")]
        if first["type"].endswith(("StaticEmbedding", "WordEmbeddings", "BoW")):
            cause = "it is a static model, with no transformer"
        elif not all(read("config.json", one["path"]).get("include_prompt", 1) for one in poolings):
            cause = "its pooling has include_prompt=False"
        elif _size(source, first["path"], revision, trust_remote_code) >= _MAX_GRAPH_BYTES:
            cause = "in float32 it is over the limit of 2 GB"
        else:
            return
    raise BenchError(f"The encoder {name} can't be exported to ONNX: {cause}. Use another.")


def _size(source: str, folder: str, revision: str | None, trust_remote_code: bool) -> int:
    """Count the bytes of a model's weights in float32, without loading them."""
    config = transformers.AutoConfig.from_pretrained(
        source, subfolder=folder, revision=revision, trust_remote_code=trust_remote_code
    )
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config, trust_remote_code=trust_remote_code)
    encoder = model.get_encoder() if config.is_encoder_decoder else model
    return 4 * sum(map(torch.numel, encoder.parameters()))


def _load(name: str, revision: str | None, trust_remote_code: bool) -> SentenceTransformer:
    with _loading(name):
        return SentenceTransformer(
            os.path.expanduser(name),  # noqa: PTH111 (a hub id is no path)
            revision=revision,
            device="cpu",
            trust_remote_code=trust_remote_code,
            model_kwargs={"attn_implementation": "eager", "dtype": torch.float32},
        ).eval()


@contextmanager
def _loading(name: str) -> Iterator[None]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # the hub, transformers and remote code each raise their own
        raise load_error(f"encoder {name}", error) from None


def _prompt(name: str, model: SentenceTransformer) -> str:
    for key in (model.default_prompt_name, "classification", "Classification", "query"):
        if prompt := model.prompts.get(key):
            return str(prompt)
    # The e5 models are trained with this prompt, and their files don't declare it.
    return "query: " if re.search(r"(?i)(^|[/-])e5-(small|base|large)(-v2)?/?$", name) else ""


def _commit(name: str, revision: str | None) -> str | None:
    if os.path.isdir(os.path.expanduser(name)):  # noqa: PTH111, PTH112 (a hub id is no path)
        return None
    file = try_to_load_from_cache(name, "config.json", revision=revision)
    return Path(file).parent.name if isinstance(file, str) else None
