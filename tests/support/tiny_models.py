"""Random models of a few layers, with the real tokenizer of the smallest real model."""

import shutil

from bench.prompt import load_tokenizer

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

SHAPE = {
    "vocab_size": 49152,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 8192,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 2,
    # Large enough that answers depend on the prompt, and that a wrong mask shows.
    "initializer_range": 0.3,
}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 8,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
    "head_dim": 32,
}
SHARING = {  # Gemma's later layers reuse the keys and values of earlier ones
    "num_hidden_layers": 6,
    "num_kv_shared_layers": 4,
    "layer_types": ["sliding_attention", "full_attention"] * 3,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": 49152,
}
GRANITE = {"residual_multiplier": 0.3, "attention_multiplier": 0.2, "embedding_multiplier": 2.0}
GRANITE_4 = GRANITE | {
    "layer_types": ["attention", "attention"],
    "num_local_experts": 0,
    "position_embedding_type": "rope",
    "shared_intermediate_size": 64,
    "mamba_n_heads": 8,
}
WINDOWED = {"sliding_window": 16, "layer_types": ["sliding_attention", "full_attention"]}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 8, "mamba_d_state": 16, "mamba_chunk_size": 16}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_LINEAR_LAST = ["linear_attention", "full_attention", "linear_attention"]
FAMILIES = {  # the model types that take the token tree, with a config that shows their ways
    "llama": {"attention_bias": True, "mlp_bias": True},
    "gemma2": WINDOWED | {"attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 8},
    "gemma3_text": WINDOWED | {"query_pre_attn_scalar": 8},
    "gemma3n_text": SHARING
    | {"sliding_window": 16, "laurel_rank": 4, "activation_sparsity_pattern": [0.5] + [0.0] * 5},
    "gemma4_text": SHARING
    | {"sliding_window": 16, "global_head_dim": 16}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1},
    "mistral": {"sliding_window": 16},
    "gpt_oss": WINDOWED | EXPERTS,
    "qwen3_5_text": HYBRID
    | {"num_hidden_layers": 3, "layer_types": _LINEAR_LAST, "linear_num_value_heads": 4},
    "lfm2": {"layer_types": ["conv", "full_attention"], "conv_bias": True},
    "granitemoehybrid": GRANITE_4
    | MAMBA
    | {"num_hidden_layers": 3, "layer_types": _LINEAR_LAST, "mamba_n_groups": 2},
}


def copy_tokenizer(folder):
    for file in load_tokenizer(SMALL_MODEL).folder.glob("*token*.json"):
        shutil.copyfile(file, folder / file.name)


def save_tiny_model(folder, model_type="llama", vary_vectors=False, **settings):
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **SHAPE | settings)
    model = transformers.AutoModelForCausalLM.from_config(config)
    if vary_vectors:  # norms start as ones and biases as zeros, which would hide their misuse
        for vector in (parameter for parameter in model.parameters() if parameter.ndim == 1):
            vector.data += 0.3 * torch.randn_like(vector)
        for name, vector in model.named_parameters():
            if name.endswith("A_log"):  # a state that forgets at once would hide a wrong one
                vector.data -= 5
    model.save_pretrained(folder)
    copy_tokenizer(folder)
    return str(folder)
