"""Random models of today's families, with SmolLM2's tokenizer. Time does not depend on weights."""

import shutil
from pathlib import Path
from typing import Any

import torch
import transformers

from bench.prompt import load_tokenizer

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"

_SHAPE = {
    "vocab_size": 49152,
    "num_hidden_layers": 12,
    "hidden_size": 640,
    "intermediate_size": 2048,
    "num_attention_heads": 4,
    "num_key_value_heads": 1,
    "head_dim": 128,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
}
_WINDOW = {"sliding_window": 512}
_SHARED_KEYS = _WINDOW | {
    "layer_types": (["sliding_attention"] * 3 + ["full_attention"]) * 3,
    "num_kv_shared_layers": 4,
    "hidden_size_per_layer_input": 64,
    "vocab_size_per_layer_input": 49152,
}
_HYBRID = {"layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 3}


def _delta_heads(heads: int, width: int) -> dict[str, int]:
    counts = {"linear_num_key_heads": heads, "linear_num_value_heads": heads}
    return counts | {"linear_key_head_dim": width, "linear_value_head_dim": width}


FAMILIES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {}),
    "gemma3": ("gemma3_text", _WINDOW),
    "qwen3.5": ("qwen3_5_text", _HYBRID | _delta_heads(8, 64)),
    "gemma2": ("gemma2", _WINDOW),
    "gemma3n": (
        "gemma3n_text",
        _SHARED_KEYS | {"activation_sparsity_pattern": [0.95] * 4 + [0.0] * 8},
    ),
    "gemma4": ("gemma4_text", _SHARED_KEYS | {"global_head_dim": 256}),
    "mistral": ("mistral", _WINDOW),
    "gpt-oss": (
        "gpt_oss",
        {
            "sliding_window": 128,
            "num_local_experts": 8,
            "num_experts_per_tok": 2,
            "intermediate_size": 1024,
        },
    ),
    "lfm2": (
        "lfm2",
        {"layer_types": ["conv", "conv", "full_attention"] * 4, "block_auto_adjust_ff_dim": False},
    ),
    "granite4-h": (
        "granitemoehybrid",
        _HYBRID
        | {
            "head_dim": 160,
            "num_local_experts": 0,
            "shared_intermediate_size": 2048,
            "mamba_n_heads": 20,
            "mamba_d_state": 128,
        },
    ),
    # About the sizes of the smallest real ones, whose vocabularies are much of their weight.
    "gemma3-270m": (
        "gemma3_text",
        _WINDOW | {"num_hidden_layers": 18, "head_dim": 256, "vocab_size": 262144},
    ),
    "qwen3.5-0.8b": (
        "qwen3_5_text",
        _delta_heads(16, 128)
        | {
            "num_hidden_layers": 24,
            "hidden_size": 1024,
            "intermediate_size": 3584,
            "num_attention_heads": 8,
            "num_key_value_heads": 2,
            "head_dim": 256,
            "vocab_size": 248320,
        },
    ),
}


def random_model(family: str, parent: Path) -> Path:
    """Return the folder of a family's model, which is made if it is not there."""
    folder = parent / family
    if not (folder / "tokenizer.json").exists():
        model_type, settings = FAMILIES[family]
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(model_type, **_SHAPE | settings)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        for file in sorted(load_tokenizer(TOKENIZER).folder.glob("*token*.json"), reverse=True):
            shutil.copyfile(file, folder / file.name)
    return folder
