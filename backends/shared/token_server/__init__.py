"""What llama-server, SGLang and vLLM share: they take token ids, and so our very prompts."""
