"""Greedy decoding of one sequence at a time. Each step computes its whole sequence again."""

from dataclasses import dataclass

import numpy as np
import torch
from transformers import AutoModelForCausalLM
from vllm.v1 import outputs
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheLayerConfig
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase


@dataclass
class Sequence:
    ids: list[int]
    sampling: object
    scheduled: int
    """How many of `ids` the scheduler takes to be computed."""


def _nothing(*_):
    return None


class Worker(WorkerBase):
    initialize_from_config = reset_encoder_cache = _nothing
    take_draft_token_ids = get_kv_connector_handshake_metadata = _nothing

    def init_device(self):
        self.device = torch.device("cpu")
        self._sequences, self._step = {}, {}

    def load_model(self, **_):
        torch.set_num_threads(1)
        self._model = AutoModelForCausalLM.from_pretrained(self.model_config.model, dtype="float32")

    def get_supported_tasks(self):
        return ("generate",)

    def compile_or_warm_up_model(self):
        return CompilationTimes(0.0, 0.0)

    # The scheduler keeps accounts of a cache that is never allocated.
    def determine_available_memory(self):
        return 2**28

    def get_supported_kv_cache_layouts(self):
        return ["LBNHC"]

    def get_kv_cache_layer_configs(self):
        shape = {"num_kv_heads": 1, "head_size": 64, "dtype": torch.float32}
        spec = AttentionSpec(block_size=self.cache_config.block_size, **shape)
        return {"layers.0.attn": KVCacheLayerConfig(FullAttentionManager.config(), spec)}

    def execute_model(self, plan):
        for name in plan.finished_req_ids:
            self._sequences.pop(name, None)
        for new in plan.scheduled_new_reqs:
            self._sequences[new.req_id] = Sequence(
                list(new.prefill_token_ids), new.sampling_params, new.num_computed_tokens
            )
        self._step = dict(plan.num_scheduled_tokens)
        return None if self._step else outputs.EMPTY_MODEL_RUNNER_OUTPUT

    def sample_tokens(self, grammars):
        names = grammars.structured_output_request_ids if grammars else []
        masks = {name: grammars.grammar_bitmask[row] for row, name in enumerate(names)}
        steps = [
            self._advance(self._sequences[name], tokens, masks.get(name))
            for name, tokens in self._step.items()
        ]
        shape = len(steps), max(1, *(len(listed) for listed, _ in steps))
        ids, logprobs = np.zeros(shape, np.int32), np.full(shape, -np.inf, np.float32)
        for row, (listed, values) in enumerate(steps):
            ids[row, : len(listed)], logprobs[row, : len(listed)] = listed, values
        return outputs.ModelRunnerOutput(
            req_ids=list(self._step),
            sampled_token_ids=[listed[:1] for listed, _ in steps],
            logprobs=outputs.LogprobsLists(ids, logprobs, np.ones(len(steps), np.int32)),
        )

    @torch.inference_mode()
    def _advance(self, sequence, tokens, mask):
        """The new token and then those that were asked about, with their log-probabilities."""
        sequence.scheduled += tokens
        if sequence.scheduled < len(sequence.ids):  # part of a long prompt
            return [], []
        logits = self._model(torch.tensor([sequence.ids]), logits_to_keep=1).logits
        logprobs = scores = logits[0, -1].log_softmax(-1).numpy()
        if mask is not None:
            allowed = np.unpackbits(np.array(mask).view(np.uint8), bitorder="little")
            scores = np.where(allowed[: len(logprobs)], logprobs, -np.inf)
        sequence.ids.append(int(scores.argmax()))
        sampling = sequence.sampling
        asked = sampling.logprob_token_ids or np.argsort(-logprobs)[: sampling.logprobs or 0]
        listed = [sequence.ids[-1], *asked]
        return listed, logprobs[listed]
