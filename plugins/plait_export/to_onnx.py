"""`plait export --to onnx`."""

import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from io import StringIO
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from plait import PlaitError
from plait.errors import explain
from plait.interfaces import Exporter, Part, RunContext, Vocabulary, collate
from plait_export.common import (
    NOTES,
    Files,
    Portable,
    as_json,
    on_cpu,
    refuse_run,
    require,
    write_files,
)
from plait_export.onnx_graphs import Classifier, Embedder, Graph, Tagger, Tensors

GRAPHS: dict[str, type[Graph]] = {"classify": Classifier, "tag": Tagger, "embed": Embedder}
LARGEST = 2**31 - 2**26
"""Bytes of weights that fit in one ONNX file, with room for the graph and the tokenizer."""


class OnnxExporter(Exporter, name="onnx"):
    """A classifier, tagger or embedder for ONNX runtimes: a folder, or one file named .onnx."""

    def write(self, run: RunContext, path: Path) -> None:
        refuse_run(run, "ONNX", tuple(GRAPHS))
        graph = GRAPHS[run.task.name](run)
        _check_supported(graph)
        require(self.name, "onnx", "onnxscript", "onnxruntime")
        files, vocabulary = _files(run, graph), run.model.vocabularies[graph.side]
        alone = path.suffix == ".onnx"
        if alone and any(isinstance(each, bytes) for each in files.values()):
            raise PlaitError("a SentencePiece model needs a file of its own. Name a folder.")
        file = path if alone else path / "model.onnx"
        file.parent.mkdir(exist_ok=True)
        try:
            with on_cpu(run):
                model = trace(graph, trial(graph.cpu(), vocabulary, [11, 4, 7]))
                _save(model, file, files if alone else {})
                fault = disagreement(file, graph, vocabulary)
        except OSError:
            raise
        except Exception as error:  # torch and onnxruntime raise classes of their own
            cause = error.__cause__ or error
            raise _refusal(
                _culprits(cause) or _parts(graph), explain(cause)[:300].rstrip(".")
            ) from error
        if fault:
            raise _refusal(_parts(graph), fault)
        if not alone:
            write_files(path, files)


def _check_supported(graph: Graph) -> None:
    if any(isinstance(each, nn.LSTM) and each.proj_size for each in graph.modules()):
        raise PlaitError("ONNX's LSTM has no projection, as `projected_lstm` does. Use `lstm`.")
    weights = [*graph.stack.parameters(), *graph.embedding.parameters()]
    if (size := 4 * sum(each.numel() for each in weights)) > LARGEST:
        raise PlaitError(
            f"this model has {size / 2**30:.1f} GiB of weights, and an ONNX file holds 2. "
            "Export it with `--to hf`."
        )


def _files(run: RunContext, graph: Graph) -> Files:
    portable = Portable(run.tokenizers[graph.side])
    portable.frame_batches(graph.cuts_at)
    notes = {
        "task": run.task.name,
        **graph.notes(),
        "max_length": graph.cuts_at or graph.stack.limit,
        "tokenizer": portable.notes(),
        "frame": portable.frames(),
    }
    listed = {"vocabulary.json": portable.tokens} if portable.specification is None else {}
    return {NOTES: notes, **portable.files(), **listed}


def _save(model: Any, file: Path, metadata: Files) -> None:
    for name, content in metadata.items():
        model.metadata_props.add(key=name, value=as_json(content))
    file.write_bytes(model.SerializeToString())


def _parts(graph: Graph) -> list[Part]:
    return [each for each in graph.modules() if isinstance(each, Part)]


def _culprits(error: BaseException) -> list[Part]:
    """The innermost part that was running when `error` was raised, if any was."""
    owners = [frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__)]
    modules: list[Any] = [each for each in owners if isinstance(each, nn.Module)]
    return [each for each in modules if isinstance(each, Part)][-1:]


def _refusal(parts: list[Part], reason: str) -> PlaitError:
    names = ", ".join(dict.fromkeys(f"the {each.kind} {each.name}" for each in parts))
    return PlaitError(
        f"no ONNX graph for any batch and length can be made of {names}: {reason}. Nothing was "
        "written. A part must take sizes with `size`, not `len`, and neither loop over tokens nor "
        "branch on values. Change that part, or choose another."
    )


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


OPERATORS: dict[Callable[..., Any], tuple[str, list[int], dict[str, int]]] = {
    torch.rnn_tanh: ("RNN", [0], {}),
    torch.gru: ("GRU", [1, 0, 2], {"linear_before_reset": 1}),
    torch.lstm: ("LSTM", [0, 3, 1, 2], {}),
}
"""The operator, torch's gates in the order that it takes them, and its attributes."""

PLAIN_WEIGHTS = 4
"""Those of one layer that has biases, one direction and no projection."""


class Substitutes(TorchFunctionMode):
    """Recurrent kernels become ONNX's own operators. torch would unroll a simple RNN."""

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in OPERATORS:
            x, first, weights, has_biases, *_, batch_first = args
            if len(weights) == PLAIN_WEIGHTS and has_biases is True and batch_first:
                carries = [first] if isinstance(first, Tensor) else list(first)
                return _scan(func, x, carries, weights)
        if func in (Tensor.__mod__, Tensor.remainder) and isinstance(args[1], torch.SymInt):
            # torch's exporter takes a divisor that is no tensor for a constant.
            x, divisor = args
            return x % torch.scalar_tensor(divisor, dtype=x.dtype)
        return func(*args, **(kwargs or {}))


def _scan(func: Any, x: Tensor, carries: list[Tensor], weights: list[Tensor]) -> tuple[Tensor, ...]:
    operator, order, attributes = OPERATORS[func]
    dim = carries[0].size(-1)
    w, u, b, c = (torch.cat([each.split(dim)[n] for n in order]).unsqueeze(0) for each in weights)
    states, *last = torch.onnx.ops.symbolic_multi_out(
        operator,
        [x.transpose(0, 1), w, u, torch.cat([b, c], dim=1), None, *carries],
        {"hidden_size": dim, **attributes},
        dtypes=[x.dtype] * (1 + len(carries)),
        shapes=[(x.size(1), 1, x.size(0), dim), *(each.shape for each in carries)],
    )
    return states.squeeze(1).transpose(0, 1), *last


TRIALS = [([1], 0), ([2, 1], 0), ([5], 4), ([17, 3, 9, 1], 0), ([6, 140], 1)]
"""Each batch's lengths, and its padding beyond the longest."""
TOLERANCE = 1e-3
"""As a share of an output's largest value. Rounding alone gives about a hundredth of it."""


def trial(graph: Graph, vocabulary: Vocabulary, lengths: Sequence[int], extra: int = 0) -> Tensors:
    generator = torch.Generator().manual_seed(sum(lengths))
    width = min(max(lengths) + extra, graph.stack.limit or max(lengths) + extra)
    ends = torch.tensor(lengths).clamp(max=width).unsqueeze(1)
    places = torch.arange(width)
    inputs = {
        "input_ids": torch.randint(vocabulary.size, (len(ends), width), generator=generator),
        "attention_mask": (places < ends).long(),
        "token_type_ids": (2 * places >= ends).long(),
    }
    # Words of one token and of two, in turn.
    firsts = [[n for n in range(end) if n % 3 < 2] for end in ends.flatten().tolist()]
    first, real = collate({"first": firsts}).values()
    last = (first + first % 3).minimum(ends - 1)
    inputs["word_tokens"] = torch.stack([first, last], -1).masked_fill(~real.unsqueeze(-1), -1)
    return {name: inputs[name] for name in graph.inputs}


def disagreement(file: Path, graph: Graph, vocabulary: Vocabulary) -> str | None:
    """The first output of the model in `file` that is not Plait's, in words."""
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = torch.get_num_threads(), 4
    session = onnxruntime.InferenceSession(str(file), settings, ["CPUExecutionProvider"])
    for lengths, extra in TRIALS:
        inputs = trial(graph, vocabulary, lengths, extra)
        ours = graph.expected(inputs)
        arrays = session.run(list(ours), {name: each.numpy() for name, each in inputs.items()})
        theirs = dict(zip(ours, map(torch.from_numpy, arrays), strict=True))
        for name, right in ours.items():
            if not _close(theirs[name], right):
                return f"its `{name}` are not Plait's for texts of {lengths} tokens"
    return None


def _close(theirs: torch.Tensor, ours: torch.Tensor) -> bool:
    if theirs.shape != ours.shape:
        return False
    if not ours.is_floating_point():  # rounding may break a near tie between two tags either way
        return bool((theirs != ours).sum() <= ours.numel() // 50)
    return bool((theirs - ours).abs().max() <= TOLERANCE * ours.abs().max().clamp(min=1e-2))
