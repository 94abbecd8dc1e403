"""The `decision` backend: it renders a request, has the batcher read it, and scores it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bench.arms.contract import Arm, Description, Evidence, Exchange, Reply
from bench.core.answers import from_probabilities, picked
from bench.core.errors import BenchError
from bench.core.hashing import hash_token_ids
from bench.core.questions import Request
from bench.prompt import Prompt, Renderer

from ..local.batcher import Batcher
from ..local.weights import load_weights
from ..shared.options import ignored_by_records
from ..shared.scoring import (
    RULES,
    WHOLE_OPTION_RULES,
    OtherStarts,
    closed_questions,
    evidence,
    option_tree,
)
from .choose import ShortPromptsOnly, choose_runner, longrope_limit
from .model_runner import PASS_TOKENS, ForwardOutput, Job, Query
from .options import DecisionOptions
from .plain_runner import PlainRunner
from .pruning import PruningRunner
from .records import Speculation, fields_of, read_alone, read_in_order
from .snapshot_runner import SnapshotRunner
from .spellings import other_starts
from .trained_head import TrainedHead, has_trained_head
from .tree_runner import TreeRunner

_SLOW_PATH_WARNINGS = {
    SnapshotRunner: (
        "decision can't run this model's layers as a token tree, so it is slower than it could be. "
        "It caches shared prefixes, but does not batch cases."
    ),
    PlainRunner: (
        "decision can't share any work between this model's prompts, "
        "so it computes the whole prompt for each question."
    ),
}


class DecisionBackend:
    def __init__(self, arm: Arm) -> None:
        self._arm = arm
        self._options = options = arm.options_as(DecisionOptions)
        self._temperature = options.temperature
        if options.independent is not None and arm.method != "record":
            raise BenchError(f"{arm.label}: independent= is for the method record.")
        self._renderer: Renderer | TrainedHead
        if has_trained_head(arm):
            if arm.method == "record" or arm.system or arm.shown_examples:
                raise BenchError(
                    f"{arm.model} was trained on a prompt of its own, so it takes no record, "
                    "system prompt or examples."
                )
            self._renderer = head = TrainedHead(arm)
            weights, model, self._warnings = head.weights, head.model, head.warnings
        else:
            self._renderer = Renderer(arm)
            weights = load_weights(arm)
            model, self._warnings = weights.model, []
        self._weights = weights
        cache_bytes = options.cache_mb * 2**20 if arm.cache == "shared" else None
        dtype = weights.description.dtype
        self._runner = weights.run(lambda: choose_runner(model, dtype, cache_bytes))
        self._cache = self._runner.cache
        self._takes_tree = isinstance(self._runner, TreeRunner)
        if warning := _SLOW_PATH_WARNINGS.get(type(self._runner)):
            self._warnings.append(warning)
        if self._takes_tree and self._should_prune():
            self._runner = PruningRunner(
                self._runner, arm.method if arm.method in RULES else "branch"
            )
        if max_tokens := longrope_limit(model):
            self._runner = ShortPromptsOnly(self._runner, model, max_tokens)
        self._batcher = Batcher(
            self._runner, weights, options.max_batch_tokens(weights.description.device)
        )

    def describe(self) -> Description:
        description = self._weights.describe()
        return replace(
            description,
            temperature=self._temperature,
            warnings=description.warnings + self._warnings + self._cache_warnings(),
        )

    def answer(self, request: Request) -> Reply:
        questions = closed_questions(request)
        prompts = self._renderer.render(request)
        rule = self._arm.method
        job = [self._query(prompt, [rule]) for prompt in prompts.values()]
        output, wait_ms = self._batcher.read(job)
        answers = {
            name: from_probabilities(
                question,
                query.options.probabilities(rule, logprobs, self._temperature),
                self._option_mass(query, logprobs, rule),
            )
            for (name, question), query, logprobs in zip(
                questions.items(), job, output.logprobs, strict=True
            )
        }
        shown = prompts if self._arm.transcript else {}
        return Reply(
            answers=answers,
            prompt_hash=hash_token_ids(query.ids for query in job),
            prompt_tokens=sum(len(query.ids) for query in job),
            cached_tokens=output.reused_tokens,
            computed_tokens=output.computed_tokens,
            generated_tokens=0,
            forward_passes=output.forward_passes,
            wait_ms=wait_ms,
            cold=True if self._arm.cache == "cold" else None,  # it then has no cache at all
            exchanges=[Exchange(shown[name].text, str(answers[name])) for name in shown],
        )

    def diagnose(self, request: Request) -> dict[str, Evidence]:
        questions = closed_questions(request)
        prompts = self._renderer.render(request)
        job = [self._query(prompt, RULES) for prompt in prompts.values()]
        output, _ = self._batcher.read(job)
        return {
            name: replace(
                evidence(
                    questions[name], prompts[name], logprobs, self._other_starts(prompts[name])
                ),
                option_mass=self._option_mass(query, logprobs, "branch"),
            )
            for name, query, logprobs in zip(questions, job, output.logprobs, strict=True)
        }

    def forget(self) -> None:
        self._weights.run(self._runner.forget)

    def close(self) -> None:
        self.forget()

    def _cache_warnings(self) -> list[str]:
        if not (self._cache and self._cache.is_too_small and self._options.cache_mb):
            return []
        return [
            f"the prompts share more than cache_mb={self._options.cache_mb} can hold, so a part "
            "is computed again for each case. Raise it before you judge the speed."
        ]

    def _should_prune(self) -> bool:
        """Return whether pruning pays: only on a CPU, and when the options' list is cached."""
        arm = self._arm
        return (
            self._options.prune
            and self._weights.description.device == "cpu"
            and (arm.order, arm.cache) == ("options-first", "shared")
            and self._temperature == 1  # another would scale up what was left out
        )

    def _query(self, prompt: Prompt, rules: Collection[str]) -> Query:
        """Return what must be read to score the prompt's options by each of `rules`."""
        whole = any(rule in WHOLE_OPTION_RULES for rule in rules)
        starts = self._other_starts(prompt) if "spellings" in rules else ()
        return Query(np.array(prompt.ids, np.int64), option_tree(prompt.option_ids, whole, starts))

    def _other_starts(self, prompt: Prompt) -> OtherStarts:
        if isinstance(self._renderer, TrainedHead):
            return ()
        first_tokens = tuple(ids[0] for ids in prompt.option_ids)
        return other_starts(self._renderer.tokenizer, prompt.spellings, first_tokens)

    def _option_mass(self, query: Query, logprobs: ArrayLike, rule: str) -> float | None:
        """Return the option mass, or None for a trained head, which has no other tokens."""
        is_head = isinstance(self._renderer, TrainedHead)
        return None if is_head else query.options.option_mass(logprobs, rule)


class RecordBackend(DecisionBackend):
    _renderer: Renderer

    def __init__(self, arm: Arm) -> None:
        super().__init__(arm)
        self._independent = bool(self._options.independent)
        self._speculation = Speculation()
        self._warnings += ignored_by_records(arm)
        self._pass_tokens = PASS_TOKENS if self._weights.description.device == "cpu" else 1000
        if not self._takes_tree:
            self._pass_tokens = 0  # it reads each field in a pass of its own anyway

    def answer(self, request: Request) -> Reply:
        questions, prompt = closed_questions(request), self._renderer.record(request)
        record = self._renderer.wording.record(request)
        fields = fields_of(record, self._renderer.tokenizer, independent=self._independent)
        longest = sum(len(field.lead) + max(map(len, field.options.option_ids)) for field in fields)
        self._renderer.check_length(len(prompt.ids) + longest)
        passes: list[tuple[ForwardOutput, float]] = []

        def read(job: Job) -> ForwardOutput:
            output, wait_ms = self._batcher.read(job)
            passes.append((replace(output, kept={}), wait_ms))
            return output

        if self._independent:
            logprobs = read_alone(prompt.ids, fields, read)
        else:
            # Cases that share a pass share its cost, so under load it pays less to guess ahead.
            pass_tokens = self._pass_tokens / self._batcher.cases_a_pass
            logprobs = read_in_order(prompt.ids, fields, read, self._speculation, pass_tokens)
        answers = {
            name: from_probabilities(
                question,
                field.options.probabilities("branch", field_logprobs, self._temperature),
                field.options.option_mass(field_logprobs),
            )
            for (name, question), field, field_logprobs in zip(
                questions.items(), fields, logprobs, strict=True
            )
        }
        outputs, waits_ms = zip(*passes, strict=True)
        written = record.written({name: picked(answer) for name, answer in answers.items()})
        return Reply(
            answers=answers,
            prompt_hash=hash_token_ids([prompt.ids]),
            prompt_tokens=len(prompt.ids),
            cached_tokens=min(len(prompt.ids), outputs[0].least_reused_tokens),
            computed_tokens=sum(output.computed_tokens for output in outputs),
            generated_tokens=0,
            forward_passes=sum(output.forward_passes for output in outputs),
            wait_ms=sum(waits_ms),
            cold=True if self._arm.cache == "cold" else None,
            exchanges=[Exchange(prompt.text, written)] if self._arm.transcript else [],
        )

    def diagnose(self, request: Request) -> dict[str, Evidence]:
        """Read every token of each field, after the likeliest values of those before it."""
        questions, prompt = closed_questions(request), self._renderer.record(request)
        record = self._renderer.wording.record(request)
        fields = [
            replace(field, options=option_tree(tuple(field.options.option_ids), whole=True))
            for field in fields_of(record, self._renderer.tokenizer, independent=False)
        ]
        logprobs = read_in_order(
            prompt.ids, fields, lambda job: self._batcher.read(job)[0], Speculation(), 0
        )
        rules = [rule for rule in RULES if rule != "spellings"]
        return {
            name: field.options.evidence(
                question, [field.lead + ids for ids in field.options.option_ids], rules, found
            )
            for (name, question), field, found in zip(
                questions.items(), fields, logprobs, strict=True
            )
        }

    def forget(self) -> None:
        self._speculation.clear()
        super().forget()
