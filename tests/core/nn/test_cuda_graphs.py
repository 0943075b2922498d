"""Decoding with CUDA graphs against eager decoding.

A trace stands in for a CUDA graph. It too repeats the recorded operations on the recorded tensors
with no Python between them, and refuses a step that reads a value.
"""

import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import plait
from plait.interfaces import Search
from plait.nn import cuda_graphs
from plait.nn.cuda_graphs import CudaGraphs
from plait.registry.catalog import registry
from plait_search import Beam, Greedy


class Undoing(TorchDispatchMode):
    """Recording a CUDA graph computes nothing, so what a trace writes is put back."""

    def __init__(self):
        super().__init__()
        self.written = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function._schema.is_mutable:
            self.written.append((args[0], args[0].clone()))
        return function(*args, **(kwargs or {}))


def trace(work):
    with Undoing() as undoing:
        traced = make_fx(lambda: work())()
    for tensor, before in reversed(undoing.written):
        tensor.copy_(before)
    return traced


def decode(model, scorer, search):
    torch.manual_seed(1)
    source = torch.randint(5, model.vocabularies["source"].size, (3, 4))
    batch = {"source": source, "source.mask": torch.arange(4) < torch.tensor([[4], [2], [3]])}
    prompt, caps = source[:, :2], torch.tensor([3, 9, 6])
    mask = torch.tensor([[True, True], [True, False], [True, True]])
    with torch.no_grad():
        found = search.search(scorer, scorer.start(batch), prompt, mask, caps)
    return [(each[0].tokens, round(each[0].log_probability, 2)) for each in found]


def built(recipe, decoder):
    torch.manual_seed(0)
    return plait.build(recipe.override({"model.decoder": decoder})).model.eval()


RELATIVE = {"type": "transformer", "layers": 1, "position": "relative"}
LIMITED = {"type": "transformer", "layers": 1, "position": {"type": "learned", "length": 12}}
MIXERS = [
    {"type": "transformer", "layers": 1, "position": "none", "mixer": name}
    for name in registry().parts("mixer")
]


def attending(position, *attentions):
    pattern = [{"self_attention": each} for each in attentions]
    return {"type": "transformer", "layers": len(pattern), "position": position, "pattern": pattern}


@pytest.mark.parametrize(
    ("decoder", "search", "sourced"),
    [
        (RELATIVE, Beam.Options(size=3), True),
        (LIMITED, Beam.Options(size=3), False),
        (attending("alibi", {"window": 4, "kv_heads": 2}), Beam.Options(size=3), True),
        (attending("rotary", {"window": 9}, {"type": "latent"}), Beam.Options(size=2), False),
        *((each, Beam.Options(size=2), False) for each in MIXERS),
        ("lstm", Greedy.Options(), True),
        ({"type": "conv", "layers": 1}, Greedy.Options(), False),
    ],
)
def test_cuda_graph_decoding_matches_eager_decoding(recipe, decoder, search, sourced, monkeypatch):
    monkeypatch.setattr(cuda_graphs, "STEPS_PER_GRAPH", 5)
    model, search, graphs = built(recipe, decoder), Search.build(search), CudaGraphs(trace)
    if not sourced:
        options = model.options.model_copy(update={"encoder": None})
        model = plait.Model(options, model.vocabularies).eval()
        model.heads["tokens"] = model.token_head(model.decoder.output_dim, "target")
    with graphs.applied(model):
        replayed = decode(model, model.scorer(), search)
    assert graphs.verified
    assert replayed == decode(model, model.scorer(), search)


@pytest.mark.parametrize(
    ("fault", "said"),
    [
        (lambda x, visible: x + float(x.sum()), "cannot be captured"),
        (lambda x, visible: x + torch.arange(x.size(2)) * visible.size(2), "different results"),
    ],
)
def test_a_part_that_cannot_be_captured_in_a_cuda_graph_runs_eagerly(recipe, fault, said, caplog):
    model, graphs = built(recipe, {"type": "transformer", "layers": 1}), CudaGraphs(trace)
    model.decoder.layers[0].register_forward_hook(lambda _, given, x: fault(x, given[2]))
    search = Search.build(Beam.Options(size=2))
    with graphs.applied(model):
        replayed = decode(model, model.scorer(), search)
    assert replayed == decode(model, model.scorer(), search)
    assert said in caplog.text


def test_a_state_that_grows_outside_a_buffer_disables_cuda_graphs(recipe, caplog):
    def remember(layer, given, x):
        kept = given[-1].per_hypothesis
        kept["past"] = torch.cat([kept.get("past", x[:, :0]), x], dim=1)

    model, graphs = built(recipe, {"type": "transformer", "layers": 1}), CudaGraphs(trace)
    model.decoder.layers[0].register_forward_hook(remember)
    search = Search.build(Greedy.Options())
    with graphs.applied(model):
        replayed = decode(model, model.scorer(), search)
    assert replayed == decode(model, model.scorer(), search)
    assert "state changes its shape" in caplog.text
