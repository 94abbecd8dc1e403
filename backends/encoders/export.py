"""Write a sentence encoder as ONNX graphs, in float32 and in int8, with its tokenizer."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

import numpy as np
import onnx
import torch
from onnxruntime.quantization import quantize_dynamic

from bench.core.errors import BenchError
from bench.fitting.features import PROBES

from .encoder import PROMPT, TOKENIZER, Export, graph_file
from .graphs import quantize_tables
from .network import Network

_ROUNDING = 1e-3
_CHECKED = (*PROBES, "Dear team,\n\nmy order is late.\n\tThanks\n", "\n".join(PROBES * 12))
"""The texts that are checked. New lines may be added tokens, and the last has many windows."""


def export(network: Network, name: str, folder: Path) -> Export:
    """Write into `folder`, and check that the graph gives what sentence-transformers gives."""
    network = network.cpu().eval()
    example = torch.tensor([network.tokenizer.encode(PROBES[0]).ids])
    with _quiet():
        try:
            graph = torch.onnx.export(
                network,
                (example,),
                input_names=["input_ids"],
                output_names=["features"],
                dynamic_shapes=({1: torch.export.Dim.DYNAMIC},),
                verbose=False,
            ).model_proto  # type: ignore[union-attr]
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise BenchError(f"The encoder {name} can't be exported to ONNX: {cause}") from None
        # The quantiser trips over the recorded shapes, and the notes hold paths of this machine.
        del graph.graph.value_info[:], graph.graph.metadata_props[:]
        for node in graph.graph.node:
            del node.metadata_props[:]
        onnx.helper.set_model_props(graph, {PROMPT: network.prompt})
        onnx.save(graph, folder / graph_file("float32"))
        quantize_tables(graph.graph)
        # With 7-bit weights no sum saturates, so CPUs with and without VNNI compute alike.
        quantize_dynamic(
            graph,
            folder / graph_file("int8"),
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
        )
        expected = network.model.encode(
            list(_CHECKED), prompt=network.prompt, normalize_embeddings=True
        )
    network.tokenizer.save(str(folder / TOKENIZER), pretty=False)
    exported = Export(folder=folder, model=name, revision=network.revision, width=network.width)
    encoder = exported.open("float32", threads=1)
    # sentence-transformers reads only the first window.
    found = np.stack([encoder.read(text).rows[0, : network.width] for text in _CHECKED])
    if not np.abs(found - expected).max() < _ROUNDING:
        raise BenchError(
            f"The encoder {name} gives different embeddings once exported. Use another."
        )
    exported.save()
    return exported


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter and the quantiser, which print things such as whole graphs."""
    root = logging.getLogger()
    handlers = root.handlers.copy()
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)
        root.handlers = handlers  # the quantiser's call of logging.warning adds one
