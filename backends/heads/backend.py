"""`decision,fitted=DIR`: every answer of a case from the features of its state."""

from dataclasses import replace
from importlib import import_module
from itertools import accumulate

import numpy as np

from bench.arms.contract import Arm, Description, Exchange, Reply
from bench.core.answers import Answer, from_logits
from bench.core.errors import RequestRefusedError
from bench.core.hashing import hash_json, hash_token_ids
from bench.core.questions import Closed, Content, Request, as_text
from bench.fitting.boilerplate import without_boilerplate
from bench.fitting.features import Floats, Matrix
from bench.fitting.folder import read_heads, read_manifest
from bench.fitting.novelty import is_partly_unread, product

from ..encoders import warn_of_device
from .options import HeadsOptions
from .serving import ServedFeatures, StateFeatures

_MODULES = {"tfidf": ".tfidf", "embed": ".sentence", "layers": ".layers"}
"""Imported one at a time, since only `layers` needs torch."""


class FittedHeads:
    def __init__(self, arm: Arm) -> None:
        options = arm.options_as(HeadsOptions)
        self._arm, self._temperature, folder = arm, options.temperature, options.fitted
        self._manifest = manifest = read_manifest(folder)
        self._heads = read_heads(folder, manifest)
        widths = [len(question.options) for question in manifest.questions.values()]
        self._starts = dict(zip(manifest.questions, accumulate([0, *widths]), strict=False))
        module = import_module(_MODULES[manifest.features], __package__)
        self._features: ServedFeatures = module.open_to_answer(arm, folder, manifest, self._heads)
        if manifest.features != "layers":
            warn_of_device(arm)

    def describe(self) -> Description:
        return replace(
            self._features.describe(),
            temperature=self._temperature,
            has_prompt=False,
            fitted_labels=self._manifest.labels,
            teacher=self._manifest.teacher,
        )

    def answer(self, request: Request) -> Reply:
        questions: dict[str, Closed] = {}
        for name, question in request.questions.items():
            if (problem := self._manifest.refusal(name, question)) or question.type == "regex":
                raise RequestRefusedError(problem)
            questions[name] = question
        text, state, logits = self._read(request.state)
        is_novel = self._is_novel(text, state)
        answers = {
            name: self._answer(name, question, logits, is_novel)
            for name, question in questions.items()
        }
        tokens = sum(map(len, state.passes))
        return Reply(
            answers=answers,
            # The heads stand in for the questions, so other heads are another prompt.
            prompt_hash=hash_json([self._manifest.weights, hash_token_ids(state.passes)]),
            prompt_tokens=tokens,
            cached_tokens=0,
            computed_tokens=tokens,
            generated_tokens=0,
            forward_passes=len(state.passes),
            wait_ms=state.wait_ms,
            cold=True if self._arm.cache == "cold" else None,
            exchanges=[Exchange(text, str(answers))] if self._arm.transcript else [],
        )

    def forget(self) -> None:
        """Do nothing, since nothing is kept from one case to the next."""

    def close(self) -> None:
        pass

    def view(self, state: Content) -> tuple[list[Floats], Matrix, bool]:
        """Return what `bench label` chooses by: logits by question, features, and novelty."""
        text, read, logits = self._read(state)
        by_question = np.split(logits, list(self._starts.values())[1:])
        return by_question, self._topic(read), self._is_novel(text, read)

    def _read(self, state: Content) -> tuple[str, StateFeatures, Floats]:
        content = without_boilerplate(state, self._manifest.boilerplate)
        read, linear = self._features.read(content), self._heads.linear
        return as_text(content), read, product(read.row, linear.weight)[0] + linear.bias

    def _topic(self, state: StateFeatures) -> Matrix:
        topic = self._features.topic
        return state.row if topic == slice(None) else state.row[:, topic]

    def _is_novel(self, text: str, state: StateFeatures) -> bool:
        if not (centres := self._heads.centres):
            return False
        if len(text) > (self._manifest.tested_chars or len(text)):
            return True
        unread = self._features.unread(text) if self._manifest.format > 2 else ""
        if is_partly_unread(text, unread, symbols_matter=self._manifest.symbols_matter):
            return True
        return not centres.distances(self._topic(state))[0] <= self._heads.novel_beyond

    def _answer(self, name: str, question: Closed, logits: Floats, is_novel: bool) -> Answer:
        fitted = {
            option: place for place, option in enumerate(self._manifest.questions[name].options)
        }
        places = [fitted[option] for option in question.options]
        own = logits[self._starts[name] :][places] / self._temperature
        shifts = self._manifest.shifts.get(name)
        scaled = [shifts[place] / self._temperature for place in places] if shifts else []
        return from_logits(question, own.tolist(), is_novel, scaled)
