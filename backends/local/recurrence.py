"""The recurrent layers of hybrid models, on a plain sequence or on a token tree.

transformers builds these layers from three functions: a short causal convolution, the gated delta
rule (Qwen3.5) and the Mamba-2 scan (Granite 4). We replace those, and keep the rest of each layer.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from types import FunctionType
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers.activations import ACT2FN

_LEAST_LOG_DECAY = -40
"""Smaller factors change no sum in float32, and would lead to subnormal numbers, which are slow."""


def chunk_tokens(device: torch.device) -> int:
    """Return the chunk size. Its cost grows as its square, but a GPU pays more for each step."""
    return 64 if device.type == "cpu" else 256


@dataclass(frozen=True)
class Chunk:
    """Consecutive tokens that all descend from one recurrent state."""

    rows: slice
    entry: int
    """The row after which that state stands. It is negative for a state from before the pass."""
    ancestors: Tensor
    """[token, token]: 1 where the second comes before the first on its path, and else 0."""
    exits: Sequence[int]
    """The rows whose states are needed later."""


@dataclass(frozen=True)
class Scan:
    """A linear recurrence: each token decays the state, writes to it, and then reads from it.

    Tensors are [group, head, token, channel]. A group's heads share one query and one key.
    """

    query: Tensor
    key: Tensor
    value: Tensor
    log_decay: Tensor
    beta: Tensor | None = None
    """With it, the delta rule: a token writes this share of what the state lacks of its value."""

    def empty_state(self) -> Tensor:
        return self.value.new_zeros(*self.value.shape[:2], self.key.shape[3], self.value.shape[3])

    def run(self, chunks: Sequence[Chunk], states: dict[int, Tensor]) -> Tensor:
        """Return every token's output, and add the state at each exit to `states`."""
        return torch.cat([self._run_chunk(chunk, states) for chunk in chunks], dim=2)

    def _run_chunk(self, chunk: Chunk, states: dict[int, Tensor]) -> Tensor:
        """Run the usual chunkwise form, with the mask of ancestors in place of the causal mask."""
        query, key, value, log_decay = (
            part[:, :, chunk.rows] for part in (self.query, self.key, self.value, self.log_decay)
        )
        state = states[chunk.entry]
        visible = chunk.ancestors.clone().fill_diagonal_(1)
        # Sums over the paths between tokens. Differences of running sums would lose digits.
        on_path = visible * log_decay.mT
        since_entry = _decay(on_path.sum(-1, keepdim=True))
        since_token = _decay(on_path @ chunk.ancestors).mul_(visible)
        if self.beta is not None:
            beta = self.beta[:, :, chunk.rows]
            value = torch.addcmul(value, key @ state, since_entry, value=-1).mul_(beta)
            overlaps = (since_token * (key @ key.mT)).mul_(beta)
            value = torch.linalg.solve_triangular(overlaps, value, upper=False, unitriangular=True)
        for row in chunk.exits:
            place = row - chunk.rows.start
            written = key.mT @ (value * since_token[:, :, place, :, None])
            states[row] = written.addcmul_(state, since_entry[:, :, place, None])
        return (since_token.mul_(query @ key.mT) @ value).addcmul_(query @ state, since_entry)

    def step(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output and the state after a single token, as a generator needs them."""
        state, value = state * self.log_decay.exp(), self.value
        if self.beta is not None:
            value = (value - self.key @ state).mul_(self.beta)
        state.addcmul_(self.key.mT, value)
        return self.query @ state, state


def _decay(logs: Tensor) -> Tensor:
    return logs.clamp_(min=_LEAST_LOG_DECAY).exp_()


class ReadoutRecurrence(Protocol):
    """A readout's own order of tokens, in which a token need not follow its parent."""

    def history(self, inputs: Tensor, width: int) -> Iterator[Tensor]: ...

    def scan(self, scan: Scan) -> Tensor: ...


def _scan_sequence(scan: Scan, state: Tensor | None) -> tuple[Tensor, Tensor]:
    state = scan.empty_state() if state is None else state.flatten(0, 1)
    tokens = scan.value.shape[2]
    if tokens == 1:
        return scan.step(state)
    states = {-1: state}
    return scan.run(_sequence_chunks(tokens, state.device), states), states[tokens - 1]


@lru_cache(maxsize=8)
def _sequence_chunks(tokens: int, device: torch.device) -> list[Chunk]:
    size = chunk_tokens(device)
    earlier = torch.ones(size, size, device=device).tril(-1)
    bounds = [(start, min(tokens, start + size)) for start in range(0, tokens, size)]
    return [
        Chunk(slice(start, end), start - 1, earlier[: end - start, : end - start], [end - 1])
        for start, end in bounds
    ]


def _by_group(states: Tensor, groups: int) -> Tensor:
    """Reshape [batch, token, head, channel] to a `Scan`'s layout, one row's groups at a time."""
    return torch.unflatten(states.float().transpose(1, 2), 1, (groups, -1)).flatten(0, 1)


def _by_token(states: Tensor, batch: int) -> Tensor:
    return states.reshape(batch, -1, *states.shape[2:]).transpose(1, 2)


def _convolve(
    conv1d: nn.Conv1d,
    hidden_states: Tensor,
    cache: Any,
    layer_idx: int,
    activation: str | None = None,
    state_idx: int = 0,
    tree_recurrence: ReadoutRecurrence | None = None,
    **options: Any,
) -> Tensor:
    """Convolve each channel causally. It takes and returns [batch, channel, token]."""
    tokens, width = hidden_states.shape[2], conv1d.kernel_size[0]
    if tree_recurrence:
        history = tree_recurrence.history(hidden_states[0].T, width)
    else:
        if cache is not None:
            hidden_states = cache.update_conv_state(
                hidden_states, layer_idx, state_idx=state_idx, conv_kernel_size=width
            )
        inputs = nn.functional.pad(hidden_states.mT, (0, 0, width - 1, 0))[:, 1 - width - tokens :]
        history = (inputs[:, start : start + tokens] for start in range(width))
    weights = conv1d.weight[:, 0].T.contiguous()
    output = next(history) * weights[0]
    for earlier, weight in zip(history, weights[1:], strict=True):
        output.addcmul_(earlier, weight)
    if conv1d.bias is not None:
        output += conv1d.bias
    if activation == "silu":
        nn.functional.silu(output, inplace=True)
    elif activation:
        output = ACT2FN[activation](output)
    return output.mT


def _gated_delta_rule(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    g: Tensor,
    beta: Tensor,
    initial_state: Tensor | None = None,
    use_qk_l2norm_in_kernel: bool = False,
    tree_recurrence: ReadoutRecurrence | None = None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    """Return the output, as [batch, token, head, channel], and the last state."""
    batch, _, groups, width = key.shape
    query, key = query.float(), key.float()
    if use_qk_l2norm_in_kernel:
        query, key = (
            part * torch.linalg.vecdot(part, part).add_(1e-6).rsqrt_()[..., None]
            for part in (query, key)
        )
    parts = query * width**-0.5, key, value, g[..., None], beta[..., None]
    scan = Scan(*(_by_group(part, groups) for part in parts))
    if tree_recurrence:
        return _by_token(tree_recurrence.scan(scan), batch).to(value.dtype), None
    output, state = _scan_sequence(scan, initial_state)
    return _by_token(output, batch).to(value.dtype), torch.unflatten(state, 0, (batch, -1))


def _mamba2_scan(
    module: Any,
    hidden_states: Tensor,
    keys: Tensor,
    queries: Tensor,
    dt: Tensor,
    cache: Any,
    tree_recurrence: ReadoutRecurrence | None = None,
    **options: Any,
) -> Tensor:
    """Return [batch, token, channel]. Mamba's B are the keys, and its C the queries."""
    batch, groups = len(hidden_states), module.n_groups
    inputs = torch.unflatten(hidden_states.float(), 2, (module.num_heads, -1))
    steps = nn.functional.softplus(dt + module.dt_bias).clamp(*module.time_step_limit).float()
    parts = (
        torch.unflatten(queries, 2, (groups, -1)),
        torch.unflatten(keys, 2, (groups, -1)),
        inputs * steps[..., None],
        (steps * -module.A_log.float().exp())[..., None],
    )
    scan = Scan(*(_by_group(part, groups) for part in parts))
    if tree_recurrence:
        output = tree_recurrence.scan(scan)
    elif cache is None:
        output, _ = _scan_sequence(scan, None)
    else:
        output, state = _scan_sequence(scan, cache.get_recurrent_state(module.layer_idx))
        cache.update_recurrent_state(torch.unflatten(state, 0, (batch, -1)), module.layer_idx)
    skipped: Tensor = inputs * module.D[:, None]
    return skipped.add_(_by_token(output, batch)).flatten(2)


_REPLACEMENTS: dict[str, Callable[..., Any]] = {
    "causal_conv1d_forward": _convolve,
    "torch_chunk_gated_delta_rule": _gated_delta_rule,
    "torch_recurrent_gated_delta_rule": _gated_delta_rule,
    "mamba2_scan_forward": _mamba2_scan,
}


def replace_recurrence(model: nn.Module) -> None:
    """Make the model's recurrent layers call our functions."""
    for module in model.modules():
        kind: Any = type(module)
        if _REPLACEMENTS.keys() & _functions_called_by(kind):
            module.__class__ = _subclass_calling(kind, **_REPLACEMENTS)


def repair_mamba1(model: nn.Module) -> None:
    """Make Mamba-1 layers go on from their cache. transformers' own do so only for one token."""
    for module in model.modules():
        kind: Any = type(module)
        if scan := _functions_called_by(kind).get("mamba_scan_forward"):
            module.__class__ = _subclass_calling(kind, mamba_scan_forward=_resuming(scan))


@cache
def _resuming(scan: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def resume(module: Any, *arguments: Any, **options: Any) -> Tensor:
        *inputs, cache = arguments
        if cache is None or cache.get_recurrent_state(module.layer_idx) is None:
            return scan(module, *arguments, **options)
        by_token = (part.split(1, axis) for part, axis in zip(inputs, (2, 2, 1, 1, 2), strict=True))
        steps = [scan(module, *step, cache, **options) for step in zip(*by_token, strict=True)]
        return torch.cat(steps, dim=2)

    return resume


def _functions_called_by(kind: Any) -> dict[str, Any]:
    """Return the globals that the `forward` of one of transformers' own classes names."""
    if not kind.__module__.startswith("transformers.models."):
        return {}
    forward = inspect.unwrap(kind.forward)
    return {name: forward.__globals__.get(name) for name in forward.__code__.co_names}


@cache
def _subclass_calling(kind: Any, **functions: Callable[..., Any]) -> type[nn.Module]:
    """Return a subclass that calls `functions`. A patch would also reach stock models."""
    forward = inspect.unwrap(kind.forward)
    names = forward.__globals__ | functions
    ours = FunctionType(forward.__code__, names, None, forward.__defaults__, forward.__closure__)
    return type(kind.__name__, (kind,), {"forward": ours, "__module__": __name__})
