"""The `branch` readout on llama.cpp: a case's token tree as sequences that share their starts."""

import json
from collections import defaultdict
from itertools import chain, pairwise

import numpy as np

from bench.arms.contract import Arm, Description, Evidence, Exchange, Reply
from bench.core.answers import from_probabilities
from bench.core.hashing import hash_token_ids
from bench.core.questions import Request
from bench.prompt import Prompt

from ..local.context import check_finite, common_length, shared_length
from ..local.llama_context import LlamaContext
from ..local.turn_taking import TurnTaking
from ..shared.scoring import closed_questions, evidence, option_tree
from ..shared.threads import model_thread

_BRANCHES = 64


class LlamaCppReadout(TurnTaking):
    context: LlamaContext

    def __init__(self, arm: Arm) -> None:
        super().__init__(arm, LlamaContext(arm, model_thread, _BRANCHES))

    def describe(self) -> Description:
        return self.context.describe()

    def answer(self, request: Request) -> Reply:
        questions, prompts = closed_questions(request), self._render(request)

        def reply() -> Reply:
            logprobs, cached = self._read(prompts, whole=False)
            answers = {}
            for name, question in questions.items():
                tree = option_tree(prompts[name].option_ids)
                shares = tree.probabilities("branch", logprobs[name])
                answers[name] = from_probabilities(
                    question, shares, tree.option_mass(logprobs[name])
                )
            return Reply(
                answers=answers,
                prompt_hash=hash_token_ids(prompt.ids for prompt in prompts.values()),
                prompt_tokens=sum(len(prompt.ids) for prompt in prompts.values()),
                cached_tokens=cached,
                generated_tokens=0,
                exchanges=[
                    Exchange(prompt.text, json.dumps(answers[name], ensure_ascii=False))
                    for name, prompt in prompts.items()
                    if self.arm.transcript
                ],
            )

        return self.answer_in_turn(prompts, reply)

    def diagnose(self, request: Request) -> dict[str, Evidence]:
        questions, prompts = closed_questions(request), self._render(request)
        logprobs, _ = self.in_turn(lambda: self._read(prompts, whole=True))
        return {
            name: evidence(question, prompts[name], logprobs[name])
            for name, question in questions.items()
        }

    def _render(self, request: Request) -> dict[str, Prompt]:
        prompts = self.renderer.render(request)
        for prompt in prompts.values():
            self.context.check_length(len(prompt.ids) + max(map(len, prompt.option_ids)))
        return prompts

    def _read(self, prompts: dict[str, Prompt], whole: bool) -> tuple[dict[str, list[float]], int]:
        """Return each question's log-probabilities, and how many prompt tokens were reused."""
        if self.arm.order == "state-first" and self.context.rewinds:
            groups = [prompts]
        else:  # each question's own start is worth more than a shared pass
            groups = [{name: prompt} for name, prompt in prompts.items()]
        shared = shared_length([prompt.ids for prompt in prompts.values()])
        logprobs: dict[str, list[float]] = {}
        cached = 0
        for group in groups:
            ids = sorted(prompt.ids for prompt in group.values())
            trunk = ids[0][: common_length(ids[0], ids[-1])]
            with self.prefixes.reusing(next(iter(group)), trunk, shared) as reused:
                logprobs |= self._read_together(group, whole)
            cached += reused + sum(common_length(*pair) for pair in pairwise(ids))
        return logprobs, cached

    def _read_together(self, prompts: dict[str, Prompt], whole: bool) -> dict[str, list[float]]:
        reads = {
            name: [
                ((*prompt.ids, *read.path), read.children)
                for read in option_tree(prompt.option_ids, whole).reads
            ]
            for name, prompt in prompts.items()
        }
        wanted = defaultdict(list)
        for sequence, children in chain.from_iterable(reads.values()):
            wanted[sequence].append(children)
        found = {}
        for sequence, logits in self.context.logits_after(list(wanted)):
            check_finite(largest := logits.max())
            total = largest + np.log(np.exp(logits - largest).sum())
            for children in wanted[sequence]:
                found[sequence, children] = (logits[list(children)] - total).tolist()
        return {name: [value for read in reads[name] for value in found[read]] for name in prompts}
