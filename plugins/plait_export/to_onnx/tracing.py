"""From a graph to an ONNX model, with torch's exporter."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from typing import Any

import torch
from torch import Tensor, nn

from plait_export.to_onnx.graph import Graph, Tensors
from plait_export.to_onnx.substitutes import Substitutes

OPSET = 18


class Traced(nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.inner = graph  # torch keeps the name `graph` for itself

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        with Substitutes():
            return list(self.inner(dict(zip(self.inner.inputs, tensors, strict=True))).values())


def trace(graph: Graph, example: Tensors) -> Any:
    """An `onnx.ModelProto`. The sizes of `example` are above 1, and differ from one another."""
    with _quietly():
        program = torch.onnx.export(
            Traced(graph).eval(),
            (list(example.values()),),
            input_names=list(graph.inputs),
            output_names=list(graph(example)),
            dynamic_shapes=(list(graph.inputs.values()),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    graph.finish(model)
    for output in model.graph.output:
        for axis, name in graph.outputs[output.name].items():
            output.type.tensor_type.shape.dim[axis].dim_param = name
    _clear_metadata(model)
    return model


def _clear_metadata(message: Any) -> None:
    """Remove stack traces, which hold this machine's paths, from subgraphs and functions too."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for each in [value] if hasattr(value, "ListFields") else value:
                _clear_metadata(each)


@contextmanager
def _quietly() -> Iterator[None]:
    """torch talks of its own workings as it traces, and prints half a graph if it fails."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(before)
