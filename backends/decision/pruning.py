"""Leaves out the forks of a long list of options that the model is unlikely to reach.

A fork is needed if the options below it hold enough probability. The others' probability is split
evenly, whether they were computed or not, so that an answer never depends on earlier cases. Those
only suggest which forks to compute with the prompt. A second pass fetches any that were missed.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..shared.scoring import OptionTree
from .model_runner import PASS_TOKENS, ForwardOutput, Job, ModelRunner, Query
from .past import Past
from .token_tree import branches_of

MAX_ERROR = 0.01
MIN_FORK_TOKENS = 24
_REMEMBERED_CASES = 64

Mask = NDArray[np.bool_]
"""One for each read of an option tree."""


class _Forks:
    """An option tree's reads, and which of them recent cases needed."""

    def __init__(self, options: OptionTree) -> None:
        paths = [read.path for read in options.reads]
        self.widths = np.array([len(read.children) for read in options.reads])
        self.options_below = _starting(paths, options.option_ids)
        self.reads_below = _starting(paths, paths)
        # The likeliest option holds at least an even share, so its forks are always needed.
        self.least_needed = min(MAX_ERROR, 1 / len(options.option_ids))
        depths = np.array([len(path) for path in paths])
        self._tokens = depths - (np.triu(self.reads_below, 1) * depths[:, None]).max(axis=0)
        self.recent: deque[Mask] = deque(maxlen=_REMEMBERED_CASES)

    def guess(self) -> Mask:
        """Return the forks most often needed, as many as would have made recent cases cheapest."""
        if not self.recent:
            return np.ones(len(self.widths), np.bool_)
        recent = np.array(self.recent)
        order = np.argsort(-recent.sum(axis=0), kind="stable")  # a parent before its children
        ranks = np.argsort(order)
        last_needed = (recent * ranks).max(axis=1)
        missed = (last_needed[:, None] > np.arange(len(order))).mean(axis=0)
        costs = np.cumsum(self._tokens[order]) + PASS_TOKENS * missed
        guessed: Mask = ranks <= costs.argmin()
        return guessed


def _starting(starts: Sequence[tuple[int, ...]], paths: Sequence[tuple[int, ...]]) -> Mask:
    return np.array([[path[: len(start)] == start for path in paths] for start in starts])


class _Search:
    """One question's reads, as they become known. An unknown fork is an even one."""

    def __init__(self, query: Query, forks: _Forks, rule: str) -> None:
        self._query, self._forks, self._rule = query, forks, rule
        self._logprobs = np.zeros(forks.widths.sum(), np.float32)
        self._asked = forks.guess()
        self._resume_at = len(query.ids) - 1

    def first_query(self) -> Query:
        return replace(self._query, only=self._only(), keep=(*self._query.keep, self._resume_at))

    def second_query(self, kept: Past) -> Query:
        return replace(self._query, only=self._only(), past=kept.cut(self._resume_at), keep=())

    def take(self, logprobs: NDArray[np.float32]) -> None:
        self._logprobs[np.repeat(self._asked, self._forks.widths)] = logprobs

    def ask_for_missed(self) -> bool:
        """Ask for the needed forks that were missed, and all below them, so two passes suffice."""
        self._asked = (self._needed() & ~self._asked) @ self._forks.reads_below
        return bool(self._asked.any())

    def finish(self) -> NDArray[np.float32]:
        needed = self._needed()
        self._forks.recent.append(needed)
        return np.where(np.repeat(needed, self._forks.widths), self._logprobs, np.float32(0))

    def _only(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self._asked).tolist())

    def _needed(self) -> Mask:
        probabilities = np.array(self._query.options.probabilities(self._rule, self._logprobs))
        needed: Mask = self._forks.options_below @ probabilities >= self._forks.least_needed
        return needed


class PruningRunner(ModelRunner):
    def __init__(self, runner: ModelRunner, rule: str) -> None:
        self._runner = runner
        self._rule = rule
        self._forks: WeakKeyDictionary[OptionTree, _Forks] = WeakKeyDictionary()

    def read(self, jobs: Sequence[Job]) -> list[ForwardOutput]:
        searches = {
            (job, number): self._search(query)
            for job, queries in enumerate(jobs)
            for number, query in enumerate(queries)
            if _has_many_forks(query)
        }
        speculation = [list(queries) for queries in jobs]
        for (job, number), search in searches.items():
            speculation[job][number] = search.first_query()
        outputs = self._runner.read(speculation)

        missed: dict[int, dict[int, _Search]] = {}
        for (job, number), search in searches.items():
            search.take(outputs[job].logprobs[number])
            if search.ask_for_missed():
                missed.setdefault(job, {})[number] = search
        if missed:
            again = [
                [search.second_query(outputs[job].kept[number]) for number, search in some.items()]
                for job, some in missed.items()
            ]
            for job, second in zip(missed, self._runner.read(again), strict=True):
                for search, logprobs in zip(missed[job].values(), second.logprobs, strict=True):
                    search.take(logprobs)
                tokens = outputs[job].computed_tokens + second.computed_tokens
                outputs[job] = replace(outputs[job], computed_tokens=tokens, forward_passes=2)

        for (job, number), search in searches.items():
            outputs[job].logprobs[number] = search.finish()
        return outputs

    def cost(self, job: Job) -> float:
        return self._runner.cost(job)

    def forget(self) -> None:
        self._forks.clear()
        self._runner.forget()

    def _search(self, query: Query) -> _Search:
        if query.options not in self._forks:
            self._forks[query.options] = _Forks(query.options)
        return _Search(query, self._forks[query.options], self._rule)


def _has_many_forks(query: Query) -> bool:
    return not query.options.whole and len(branches_of(query.reads).tokens) >= MIN_FORK_TOKENS
