"""Fine-tune an encoder through heads that were fitted on it."""

import logging
import random
from collections.abc import Iterator, Sequence

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import get_linear_schedule_with_warmup

from bench.arms.contract import Arm
from bench.core.errors import BenchError
from bench.core.progress import show_progress
from bench.fitting.features import UNLABELLED, Ints, Linear

from ..local.kernels import has_bfloat16_instructions
from ..local.weights import find_device
from ..shared.threads import default_threads
from .network import Network

log = logging.getLogger(__name__)

_BATCH = 16
_PASS_TOKENS = 2_048
_STEPS = 300
_LEAST_EPOCHS, _MOST_EPOCHS = 2, 8
_LEARNING_RATE = 1e-4

_Pieces = list[list[int]]


def train(
    network: Network,
    states: Sequence[_Pieces],
    labels: Sequence[Ints],
    heads: Sequence[Linear],
    arm: Arm,
) -> None:
    """Fine-tune the network. Heads and token embeddings stay fixed: few labels would harm them."""
    device = find_device(arm.device)
    torch.set_num_threads(arm.threads or default_threads())
    torch.manual_seed(0)
    network.to(device).train()
    for module in network.modules():
        if isinstance(module, torch.nn.Embedding):
            module.requires_grad_(False)
    layers = [
        [
            torch.tensor(part, dtype=torch.float32, device=device)
            for part in (head.weight, head.bias)
        ]
        for head in heads
    ]
    wanted = [torch.tensor(question, device=device) for question in labels]
    in_bfloat16 = has_bfloat16_instructions() if device.type == "cpu" else False

    def loss(rows: list[int]) -> torch.Tensor:
        with torch.autocast("cpu", enabled=in_bfloat16):
            features = _features(network, [states[row] for row in rows], device)
        losses = [
            cross_entropy(
                features.float() @ weight + bias,
                question[rows],
                ignore_index=UNLABELLED,
                reduction="sum",
            )
            for (weight, bias), question in zip(layers, wanted, strict=True)
        ]
        return torch.stack(losses).mean() / _BATCH

    epochs = min(max(round(_STEPS * _BATCH / len(states)), _LEAST_EPOCHS), _MOST_EPOCHS)
    lengths = [sum(map(len, pieces)) for pieces in states]
    batches = list(_batches(lengths, epochs))
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, _LEARNING_RATE, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    log.info("Training for %d epochs on %s", epochs, device)
    try:
        with show_progress(0, epochs * len(states), bar=True) as tally:
            for batch in batches:
                size = max(1, _PASS_TOKENS // max(lengths[row] for row in batch))
                for start in range(0, len(batch), size):
                    loss(batch[start : start + size]).backward()  # type: ignore[no-untyped-call]
                torch.nn.utils.clip_grad_norm_(trained, 1)
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
                tally.advance(len(batch))
    except torch.OutOfMemoryError:
        raise BenchError(f"Too little memory on {device} to fine-tune. Use --device cpu.") from None


def _batches(lengths: Sequence[int], epochs: int) -> Iterator[list[int]]:
    """Yield shuffled batches of states of about one length, so that little is padding."""
    draw = random.Random(0)
    for _ in range(epochs):
        rows = sorted(range(len(lengths)), key=lambda row: lengths[row] * draw.uniform(0.85, 1.15))
        batches = [rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH)]
        draw.shuffle(batches)
        yield from batches


def _features(network: Network, states: Sequence[_Pieces], device: torch.device) -> torch.Tensor:
    """Return the states' features as they are served: their pieces' mean, weighted by length."""
    pieces = [torch.tensor(ids) for state in states for ids in state]
    mask = pad_sequence(list(map(torch.ones_like, pieces)), batch_first=True).to(device)
    features = network(pad_sequence(pieces, batch_first=True).to(device), mask)
    sizes, lengths = list(map(len, states)), mask.sum(1, keepdim=True)
    parts = zip(torch.split(features * lengths, sizes), torch.split(lengths, sizes), strict=True)
    return torch.stack([weighted.sum(0) / length.sum() for weighted, length in parts])
