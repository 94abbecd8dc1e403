"""Edit an encoder's ONNX graph."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from bench.fitting.features import Linear

_LARGE_TABLE = 1_000_000


def with_heads(file: Path, heads: Linear) -> bytes:
    """Return the graph with the heads as its output `logits`, so that it answers without bench."""
    model = onnx.load(file)
    graph, names = model.graph, ["heads.weight", "heads.bias"]
    graph.initializer.extend(map(numpy_helper.from_array, (heads.weight, heads.bias), names))
    graph.node.append(helper.make_node("Gemm", ["features", *names], ["logits"]))
    shape = [1, len(heads.bias)]
    graph.output.append(helper.make_tensor_value_info("logits", TensorProto.FLOAT, shape))
    return bytes(model.SerializeToString())


def quantize_tables(graph: onnx.GraphProto) -> None:
    """Store the token embeddings in int8 with a scale for each token: most of the file's size."""
    tables = {table.name: table for table in graph.initializer}
    for place, node in reversed(list(enumerate(graph.node))):
        table = tables.get(node.input[0]) if node.op_type == "Gather" else None
        if table is None or np.prod(table.dims) < _LARGE_TABLE:
            continue
        rows, name, ids = numpy_helper.to_array(table), table.name, node.input[1]
        scales = np.abs(rows).max(1, keepdims=True).clip(1e-12) / 127
        table.CopyFrom(numpy_helper.from_array(np.rint(rows / scales).astype(np.int8), name))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}.scales"))
        output, node.output[0] = node.output[0], f"{name}.int8"
        for step in (
            helper.make_node("Mul", [f"{name}.float", f"{name}.scale"], [output]),
            helper.make_node("Gather", [f"{name}.scales", ids], [f"{name}.scale"]),
            helper.make_node("Cast", [f"{name}.int8"], [f"{name}.float"], to=TensorProto.FLOAT),
        ):
            graph.node.insert(place + 1, step)
