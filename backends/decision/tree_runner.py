"""The fast runner: a whole batch as one token tree, in one forward pass."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch

from ..local.caches import size_bytes
from ..local.recurrence import replace_recurrence
from ..shared.scoring import option_tree
from .attention import IMPLEMENTATION, ModelShape, TreeAttention
from .model_runner import ForwardOutput, Ints, Job, ModelRunner, Query, common_length, pick_logprobs
from .past import Past, Span
from .prefix_cache import PrefixCache
from .token_tree import TokenTree, branches_of
from .tree_recurrence import TreeRecurrence


@dataclass(frozen=True)
class _Keep:
    """A prompt's start that a pass should save."""

    nodes: Ints
    stops: Sequence[int]
    """The lengths at which recurrent states are wanted."""
    past: Past
    """What has been saved of it already."""


class TreeRunner(ModelRunner):
    """Runs a batch of cases in one pass. With no `cache_bytes`, cases share nothing."""

    def __init__(self, model: Any, cache_bytes: int | None) -> None:
        self._model = copy_sharing_weights(model)
        self._model.config._attn_implementation = IMPLEMENTATION
        replace_recurrence(self._model)
        self._shape = ModelShape.of(model)
        # One token's pass shows what this model has to keep.
        self._is_recurrent = True
        query = Query(np.array([101]), option_tree(((0,),)), keep=(1,))
        past = self.read([[query]])[0].kept[0]
        token_bytes, state_bytes = size_bytes(past.spans), size_bytes(past.states)
        self._is_recurrent = state_bytes > 0
        if cache_bytes is not None:
            can_cut = not self._is_recurrent
            self.cache = PrefixCache(cache_bytes, state_bytes, token_bytes, can_cut=can_cut)

    def read(self, jobs: Sequence[Job]) -> list[ForwardOutput]:
        tree = TokenTree(jobs, self.cache.find if self.cache else None)
        asked = {
            (job, number): _Keep(placed.prompt[: max(query.keep)], query.keep, placed.past)
            for job, queries in enumerate(jobs)
            for number, (query, placed) in enumerate(zip(queries, tree.placed[job], strict=True))
            if query.keep
        }
        prefixes = self._worth_keeping(jobs, tree)
        outputs, pasts = self._pass(tree, [*asked.values(), *prefixes])
        for (job, number), past in zip(asked, pasts, strict=False):
            outputs[job].kept[number] = past
        for prefix, past in zip(prefixes, pasts[len(asked) :], strict=True):
            if self.cache and past.cut(past.length).length:
                self.cache.keep(tree.tokens[prefix.nodes], past)
        return outputs

    def cost(self, job: Job) -> float:
        cached = self.cache.find(job[0].ids).length if self.cache else 0
        reused = sum(common_length(first.ids, second.ids) for first, second in pairwise(job))
        tokens = sum(len(query.ids) + len(branches_of(query.reads).tokens) for query in job)
        return tokens - reused - (job[0].past.length or cached)

    def _worth_keeping(self, jobs: Sequence[Job], tree: TokenTree) -> list[_Keep]:
        if not self.cache:
            return []
        # A case's second pass starts as its first did, which says nothing of other cases.
        prefixes = {
            job[number].ids[:length].tobytes(): placed[number].prompt[:length]
            for job, placed in zip(jobs, tree.placed, strict=True)
            if not job[0].past.length
            for number, length in self.cache.worth_keeping([query.ids for query in job])
        }
        return [_Keep(nodes, [len(nodes)], Past()) for nodes in prefixes.values()]

    def _pass(self, tree: TokenTree, keep: list[_Keep]) -> tuple[list[ForwardOutput], list[Past]]:
        """Return each job's output, and the past of each of `keep`."""
        queries = [query for job in tree.placed for query in job]
        reads = np.sort(np.concatenate([query.reads for query in queries]))
        tails = [wanted.nodes[wanted.past.length :] for wanted in keep]
        device = self._shape.device
        attention = TreeAttention(tree, reads, tails, self._shape)
        recurrence = None
        if self._is_recurrent:
            stops = {int(wanted.nodes[stop - 1]) for wanted in keep for stop in wanted.stops}
            recurrence = TreeRecurrence(tree, stops & set(tree.fresh.tolist()), device)
        logits = self._model(
            input_ids=torch.as_tensor(tree.tokens[None, tree.fresh], device=device),
            position_ids=torch.as_tensor(tree.positions[None, tree.fresh], device=device),
            use_cache=False,
            logits_to_keep=attention.read_rows,
            tree_attention=attention,
            tree_recurrence=recurrence,
        ).logits[0]
        edges = [query.reads[query.branches.edge_reads] for query in queries]
        tokens = np.concatenate([query.branches.edge_tokens for query in queries])
        logprobs = pick_logprobs(logits, np.searchsorted(reads, np.concatenate(edges)), tokens)
        by_query = iter(np.split(logprobs, np.cumsum([len(nodes) for nodes in edges])))
        outputs = [
            ForwardOutput(
                logprobs=[next(by_query) for _ in job],
                computed_tokens=int((tree.owners == owner).sum()),
                reused_tokens=sum(query.reused_tokens for query in job),
                forward_passes=1,
                least_reused_tokens=min(query.reused_tokens for query in job),
            )
            for owner, job in enumerate(tree.placed)
        ]
        states = tree.states | recurrence.states if recurrence else None
        return outputs, [
            _past_of(wanted, Span(layers, 0, len(tail)), states)
            for wanted, tail, layers in zip(keep, tails, attention.kept, strict=True)
        ]


def _past_of(wanted: _Keep, tail: Span, states_by_node: dict[int, Any] | None) -> Past:
    """Return a saved prefix. A stop inside another case's cached part gets no state."""
    states = None
    if states_by_node is not None:
        nodes = {stop: int(wanted.nodes[stop - 1]) for stop in wanted.stops}
        found = {stop: states_by_node[n] for stop, n in nodes.items() if n in states_by_node}
        states = {**(wanted.past.states or {}), **found}
    return Past(len(wanted.nodes), (*wanted.past.spans, tail), states)


def copy_sharing_weights(model: Any) -> Any:
    """Return the same weights in modules of our own, which we are free to change."""
    tensors = chain(model.parameters(), model.buffers())
    return deepcopy(model, {id(tensor): tensor for tensor in tensors})
