"""llguidance, which works out the allowed tokens for both guidance and outlines."""

from functools import cache

from llguidance import LLMatcher, LLTokenizer

from bench.core.errors import BenchError, SchemaRefusedError
from bench.prompt import Tokenizer

from ..shared.whole_schema import refusal_cause


@cache
def mask_tokenizer(tokenizer: Tokenizer) -> LLTokenizer:
    """Return llguidance's tokenizer. It takes a second to build, so it is built only once."""
    try:
        return LLTokenizer(tokenizer.raw.to_str(), eos_token=tokenizer.end_of_turn)
    except ValueError as error:
        cause = str(error).partition("\n")[0]
        raise BenchError(f"llguidance can't use the model's tokenizer: {cause}") from None


def checked(grammar: str, tokenizer: LLTokenizer) -> str:
    """Return the grammar, or refuse it if it is bad. outlines would only warn, and go on."""
    failed, messages = LLMatcher.validate_grammar_with_warnings(grammar, tokenizer)
    if failed:
        raise SchemaRefusedError(f"llguidance can't compile it: {refusal_cause(messages[0])}")
    return grammar
