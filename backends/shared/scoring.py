"""Where a readout must look in the tree of its options' tokens, and the rules that score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bench.arms.contract import Evidence
from bench.core.errors import CaseError, RequestRefusedError
from bench.core.questions import Closed, Regex, Request
from bench.prompt import Prompt

RULES = ("branch", "joint", "mean", "greedy", "spellings")
WHOLE_OPTION_RULES = ("joint", "mean")
"""These need every token's probability. The others need only the forks'."""


Floats = NDArray[np.float64]
OtherStarts = tuple[tuple[int, tuple[int, ...]], ...]
"""First tokens that no option usually has, each with the places of the options that it starts."""


@dataclass(frozen=True)
class Read:
    """A place to read: the log-probabilities of `children`, after the prompt and `path`."""

    path: tuple[int, ...]
    children: tuple[int, ...]


class OptionTree:
    """A trie of the options' tokens. `logprobs` has one for each child of each of `reads`."""

    def __init__(
        self, option_ids: Sequence[tuple[int, ...]], whole: bool, other_starts: OtherStarts
    ) -> None:
        children: dict[tuple[int, ...], dict[int, None]] = {}
        for ids in option_ids:
            for depth, token in enumerate(ids):
                children.setdefault(ids[:depth], {})[token] = None
        # The first read is always the root, fork or not, since it gives the option mass.
        root, *later = reads = [
            Read(path, tuple(tokens))
            for path, tokens in sorted(children.items())
            if whole or not path or len(tokens) > 1
        ]
        self.reads = (Read((), (*(token for token, _ in other_starts), *root.children)), *later)
        self.option_ids, self.whole = option_ids, whole
        self._started = np.zeros((len(other_starts), len(option_ids)))
        for row, (_, options) in zip(self._started, other_starts, strict=True):
            row[list(options)] = 1
        edges = [(*read.path, token) for read in reads for token in read.children]
        edge_at = {path: index for index, path in enumerate(edges)}
        steps = [
            (option, edge_at[ids[:depth]])
            for option, ids in enumerate(option_ids)
            for depth in range(1, len(ids) + 1)
            if ids[:depth] in edge_at
        ]
        self._step_option, self._step_edge = np.array(steps).T
        self._lengths = np.array([len(ids) for ids in option_ids])
        self._widths = np.array([len(read.children) for read in reads])
        self._first_edges = np.array([edge_at[ids[:1]] for ids in option_ids])
        self._starts = np.cumsum(self._widths) - self._widths

    def probabilities(self, rule: str, logprobs: ArrayLike, temperature: float = 1) -> list[float]:
        """Return the options' probabilities under a rule. They sum to 1."""
        edges = np.asarray(logprobs, dtype=np.float64)
        if not np.all(edges < np.inf):  # also catches NaN
            raise CaseError("the model gave probabilities that are not finite")
        others, edges = np.split(edges, [len(self._started)])
        scores = (
            self._spellings_scores(others, edges)
            if rule == "spellings"
            else self._scores(rule, edges)
        )
        scores = scores / temperature
        if not np.isfinite(scores.max()):
            raise CaseError("the model gave every option a probability of zero")
        weights = np.exp(scores - scores.max())
        return list((weights / weights.sum()).tolist())

    def option_mass(self, logprobs: ArrayLike, rule: str = "branch") -> float:
        """Return the share of all probability that falls on the first tokens that `rule` counts."""
        first = np.asarray(logprobs, dtype=np.float64)[: len(self.reads[0].children)]
        counted = first if rule == "spellings" else first[len(self._started) :]
        return min(1.0, float(np.exp(counted).sum()))

    def evidence(
        self,
        question: Closed,
        usual_ids: Sequence[Sequence[int]],
        rules: Sequence[str],
        logprobs: ArrayLike,
    ) -> Evidence:
        """Score a whole tree by each rule. `usual_ids` are what a generator should write."""
        options = question.options
        return Evidence(
            option_ids=dict(zip(options, map(list, usual_ids), strict=True)),
            probabilities={
                rule: dict(zip(options, self.probabilities(rule, logprobs), strict=True))
                for rule in rules
            },
            option_mass=self.option_mass(logprobs),
        )

    def _scores(self, rule: str, edges: Floats) -> Floats:
        if rule == "branch":
            totals = np.repeat(np.logaddexp.reduceat(edges, self._starts), self._widths)
            edges = edges - np.where(np.isfinite(totals), totals, 0)
        elif rule == "greedy":
            best = np.repeat(np.maximum.reduceat(edges, self._starts), self._widths)
            index = np.arange(len(edges))
            # Of tied children the first wins, so that exactly one option is reached.
            taken = np.minimum.reduceat(np.where(edges == best, index, len(edges)), self._starts)
            edges = np.where(np.isin(index, taken) & np.isfinite(edges), 0.0, -np.inf)
        sums = np.bincount(self._step_option, edges[self._step_edge]).astype(np.float64)
        return sums / self._lengths if rule == "mean" else sums

    def _spellings_scores(self, others: Floats, edges: Floats) -> Floats:
        """Score by `spellings`. Options that share a first token divide it as `branch` would."""
        past_root = np.concatenate([np.zeros(self._widths[0]), edges[self._widths[0] :]])
        shares = np.exp(self._scores("branch", past_root)) * self._widths[0]
        shared = self._started.sum(axis=1, keepdims=True) > 1
        added = np.exp(others) @ (self._started * np.where(shared, shares, 1))
        with np.errstate(divide="ignore"):
            scores: Floats = np.log(np.exp(edges[self._first_edges]) * shares + added)
        return scores


@lru_cache(maxsize=1024)
def option_tree(
    option_ids: tuple[tuple[int, ...], ...], whole: bool = False, other_starts: OtherStarts = ()
) -> OptionTree:
    """Return the options' tree. `whole` reads after every token, for `WHOLE_OPTION_RULES`."""
    return OptionTree(option_ids, whole, other_starts)


def closed_questions(request: Request) -> dict[str, Closed]:
    closed = {}
    for name, question in request.questions.items():
        if isinstance(question, Regex):
            raise RequestRefusedError(f"question {name!r}: a readout can't answer a regex question")
        closed[name] = question
    return closed


def evidence(
    question: Closed, prompt: Prompt, logprobs: ArrayLike, other_starts: OtherStarts | None = None
) -> Evidence:
    """Score a prompt's options by every rule, from reads after each of their tokens."""
    tree = option_tree(prompt.option_ids, True, other_starts or ())
    rules = [rule for rule in RULES if rule != "spellings" or other_starts is not None]
    return tree.evidence(question, [ids[:-1] for ids in prompt.option_ids], rules, logprobs)
