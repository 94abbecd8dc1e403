"""A random sentence encoder of two layers, with MiniLM's tokenizer."""

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def save_tiny_encoder(folder, pooling="mean", prompt=None, added_tokens=()):
    import torch
    import transformers
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    torch.manual_seed(0)
    shape = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 4}
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    tokenizer.add_tokens([transformers.AddedToken(text, normalized=False) for text in added_tokens])
    shape["vocab_size"] = len(tokenizer)
    config = transformers.BertConfig(num_hidden_layers=2, initializer_range=0.1, **shape)
    transformers.BertModel(config).save_pretrained(folder / "bert")
    tokenizer.save_pretrained(folder / "bert")
    modules = [Transformer(str(folder / "bert"), max_seq_length=32), Pooling(48, pooling)]
    prompts = {"prompts": {"topic": prompt}, "default_prompt_name": "topic"} if prompt else {}
    SentenceTransformer(modules=modules, device="cpu", **prompts).save(str(folder / "encoder"))
    return str(folder / "encoder")
