"""Is an arm slower than a short script that uses its library well? Both take turns on each case.

The scripts get their prompts and grammars ready-made, outside the clock. The arms don't.
"""

import argparse
import re
import warnings
from collections.abc import Callable
from functools import cache, partial, reduce
from operator import add
from time import perf_counter
from typing import Any

from bench.arms.contract import DEFAULT_MODEL, Arm
from bench.arms.plugin import open_backend
from bench.core.answers import picked
from bench.core.questions import Regex, Request
from bench.prompt import Prompt, Renderer, load_tokenizer
from bench.settings.model import TaskSettings
from bench.tasks import load_task, without_regex
from bench_backends.local.context import common_length
from bench_backends.local.weights import load_weights
from bench_backends.shared.grammars import to_gbnf
from bench_backends.shared.language import one_of
from bench_backends.shared.threads import default_threads

Script = Callable[[Prompt], str]
WARM_UP_CASES = 2


def guidance_script(arm: Arm) -> Script:
    import guidance

    model = load_weights(arm).model
    lm = guidance.models.Transformers(model, _tokenizer(arm), echo=False, enable_monitoring=False)
    engine, stock_logits = lm.engine, lm.engine.get_logits
    engine.tokenizer._bos_token_id = None

    def get_logits(token_ids: list[int], **options: bool) -> Any:  # repairs its cropping
        if token_ids != engine._cached_token_ids:
            _crop(engine._past_key_values, engine._cached_token_ids, token_ids)
        return stock_logits(token_ids, **options)

    engine.get_logits = get_logits
    select = cache(lambda options: guidance.select(list(options), name="answer"))
    return lambda prompt: str((lm + (prompt.text + select(prompt.spellings)))["answer"])


def guidance_llamacpp_script(arm: Arm) -> Script:
    import guidance

    lm = guidance.models.LlamaCpp(_llama(arm), echo=False, enable_monitoring=False)
    lm.engine.tokenizer._bos_token_id = None
    select = cache(lambda options: guidance.select(list(options), name="answer"))

    def ask(prompt: Prompt) -> str:
        # On this engine, a special token in plain text would be spelt out.
        parts = re.split(r"(<\|\w+\|>)", prompt.text)
        parts[1::2] = map(guidance.special_token, parts[1::2])
        return str((lm + reduce(add, [*parts, select(prompt.spellings)]))["answer"])

    return ask


def outlines_script(arm: Arm) -> Script:
    import outlines
    from transformers import DynamicCache

    model = outlines.from_transformers(load_weights(arm).model, _tokenizer(arm))
    model.type_adapter.has_chat_template = False
    past, held = DynamicCache(), list[int]()

    @cache
    def generator(options: tuple[str, ...]) -> Any:
        return outlines.Generator(model, outlines.types.Choice(list(options)), "llguidance")

    def ask(prompt: Prompt) -> str:
        _crop(past, held, prompt.ids)
        held[:] = prompt.ids
        generate = generator(prompt.spellings)
        return str(generate(prompt.text, cache=past, do_sample=False, max_new_tokens=64))

    return ask


def llamacpp_script(arm: Arm) -> Script:
    from llama_cpp import LlamaGrammar

    llama = _llama(arm)
    grammar = cache(lambda options: LlamaGrammar.from_string(to_gbnf(one_of(options))))

    def ask(prompt: Prompt) -> str:
        reply = llama(prompt.ids, grammar=grammar(prompt.spellings), temperature=0, max_tokens=64)
        return str(reply["choices"][0]["text"])

    return ask


SCRIPTS = {
    "guidance": guidance_script,
    "outlines": outlines_script,
    "llamacpp": llamacpp_script,
    "guidance-llamacpp": guidance_llamacpp_script,
}


def compare(arm: Arm, requests: list[Request]) -> str:
    backend, script = open_backend(arm), SCRIPTS[arm.label](arm)
    weights, renderer = load_weights(arm), Renderer(arm)
    seconds, same = {"arm": 0.0, "script": 0.0}, []
    for number, request in enumerate(requests):
        prompts = renderer.render(request)
        for side in sorted(seconds, reverse=number % 2 == 1):
            start = perf_counter()
            if side == "arm":
                answers = backend.answer(request).answers
            else:
                texts = weights.run(partial(list, map(script, prompts.values())))
            seconds[side] += (perf_counter() - start) * (number >= WARM_UP_CASES)
        for (name, question), text in zip(request.questions.items(), texts, strict=True):
            assert not isinstance(question, Regex)
            same.append(
                prompts[name].spellings[question.options.index(picked(answers[name]))] == text
            )
    backend.close()
    arm_ms, script_ms = (
        1000 * total / (len(requests) - WARM_UP_CASES) for total in seconds.values()
    )
    return (
        f"{arm.label:17} arm {arm_ms:6.0f} ms   script {script_ms:6.0f} ms   "
        f"arm/script {arm_ms / script_ms:.2f}   same answers {sum(same)}/{len(same)}"
    )


def _llama(arm: Arm) -> Any:
    from llama_cpp import Llama

    threads = {"n_threads": arm.threads, "n_threads_batch": arm.threads}
    return Llama(arm.keys["gguf"], n_ctx=8192, verbose=False, **threads)


def _tokenizer(arm: Arm) -> Any:
    from transformers import PreTrainedTokenizerFast

    return PreTrainedTokenizerFast.from_pretrained(load_tokenizer(arm.model).folder)


def _crop(past: Any, held: list[int], ids: list[int]) -> None:
    if past is not None:
        past.crop(min(common_length(held, ids[:-1]) - past.get_seq_length(), 0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backends", nargs="+", choices=SCRIPTS)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--gguf", default=".engines/SmolLM2-360M-Instruct-f16.gguf")
    parser.add_argument("--task", default="tickets")
    parser.add_argument("--cases", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # the stock libraries' own
    source = TaskSettings(task=arguments.task, limit=arguments.cases + WARM_UP_CASES)
    task = without_regex(load_task(source))
    for name in arguments.backends:
        arm = Arm(
            backend=name.partition("-")[0],
            method="select",
            label=name,
            model=arguments.model,
            order=task.order,
            threads=default_threads(),
            keys={"gguf": arguments.gguf} if name.endswith("llamacpp") else {},
        )
        print(compare(arm, [case.request for case in task.cases]), flush=True)


if __name__ == "__main__":
    main()
