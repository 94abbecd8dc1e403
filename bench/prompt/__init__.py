"""The one place where a question becomes text and token ids."""

from bench.prompt.renderer import Prompt, Renderer
from bench.prompt.tokenizer import Tokenizer, load_tokenizer
from bench.prompt.wording import Message, Wording

__all__ = ["Message", "Prompt", "Renderer", "Tokenizer", "Wording", "load_tokenizer"]
