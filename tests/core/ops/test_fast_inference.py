"""Each fast path of scoring and search against the plain computation."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune

import plait
from plait.interfaces import State
from plait.nn import Linear
from plait.ops import prepacking
from plait.ops.hardware import has_onednn
from plait.ops.prepacking import (
    MklMatmul,
    OneDnnInt8Matmul,
    OneDnnMatmul,
    Prepacking,
    VnniMatmul,
    is_supported,
)
from plait.ops.quantization import ZERO_POINT, quantize_rows
from plait_search.beam import fast_topk

pytestmark = pytest.mark.skipif(not has_onednn(), reason="this torch has no oneDNN")
FLOAT_MATMULS = [OneDnnMatmul] + [MklMatmul] * torch.backends.mkl.is_available()
INT8_MATMULS = [OneDnnInt8Matmul, VnniMatmul]


@pytest.mark.parametrize("kind", FLOAT_MATMULS)
@pytest.mark.parametrize("shape", [(256, 256), (1001, 77), (130, 900)])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_prepacked_weight_serves_any_number_of_rows(kind, shape, threads):
    torch.manual_seed(0)
    weight, bias = torch.randn(shape) / shape[1] ** 0.5, torch.randn(shape[0])
    matmul = kind(weight)
    matmul(torch.randn(8, shape[1]), None)
    torch.set_num_threads(threads)
    try:
        for rows in (1, 3, 4, 17, 128, 700):
            x = torch.randn(1, shape[1], rows).mT
            torch.testing.assert_close(matmul(x, bias), x @ weight.T + bias, rtol=0, atol=2e-5)
    finally:
        torch.set_num_threads(1)


def test_a_missing_kernel_is_detected():
    class Missing(OneDnnMatmul):
        def __call__(self, x, bias):
            return torch.ops.mkldnn.no_such_kernel(x)

    assert all(map(is_supported, FLOAT_MATMULS + INT8_MATMULS)) and not is_supported(Missing)


@pytest.mark.parametrize("kind", INT8_MATMULS)
def test_int8_is_close_whatever_a_rows_scale(kind):
    torch.manual_seed(0)
    weight = torch.randn(70, 300) * torch.logspace(-3, 3, 70).unsqueeze(1)
    x = torch.randn(9, 300) * torch.logspace(-4, 4, 9).unsqueeze(1)
    error = kind(weight)(x, None) - x @ weight.T
    assert (error / x.norm(dim=1, keepdim=True) / weight.norm(dim=1)).abs().max() < 0.005


@pytest.mark.parametrize("kind", INT8_MATMULS)
def test_int8_does_not_overflow_or_divide_by_zero(kind):
    x, bias = torch.tensor([[1.0], [-1.0], [0.0]]).expand(3, 512), torch.arange(4.0)
    torch.testing.assert_close(kind(torch.ones(4, 512))(x, bias), x.sum(1, True) + bias)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
@pytest.mark.parametrize("kind", INT8_MATMULS)
def test_int8_does_not_hide_a_broken_row(kind, fault):
    x = torch.ones(2, 64)
    x[0, 5] = fault
    finite = kind(torch.ones(4, 64))(x, None).isfinite()
    assert finite.tolist() == [[False] * 4, [True] * 4]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(rows=st.integers(1, 5), width=st.integers(1, 200), power=st.integers(-20, 20))
def test_quantization_is_off_by_half_a_level_at_most(rows, width, power):
    x = torch.randn(rows, width, generator=torch.Generator().manual_seed(width)) * 10.0**power
    quantized, scales = map(torch.from_numpy, quantize_rows(x.numpy()))
    torch.testing.assert_close(scales, x.abs().amax(1, keepdim=True) / 127, rtol=1e-4, atol=0)
    assert (quantized.float() - ZERO_POINT - x / scales).abs().max() <= 0.501


@pytest.mark.parametrize("kind", INT8_MATMULS)
def test_int8_outliers_do_not_spoil_vocabulary_logits(kind):
    torch.manual_seed(0)
    weight, x = torch.randn(3000, 300), torch.randn(6, 300)
    x[:3, 7], x[2:4, 100] = 400, -300
    matmul = kind(weight)
    assert (matmul(x, None) - x @ weight.T).std() < 0.02 * 300**0.5
    torch.testing.assert_close(matmul(x[3:4], None), matmul(x, None)[3:4], rtol=0, atol=1e-3)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(rows=st.integers(1, 40), width=st.integers(1, 300), outputs=st.integers(1, 300))
def test_the_int8_kernels_agree(rows, width, outputs):
    torch.manual_seed(0)
    layer, x = nn.Linear(width, outputs), torch.randn(width, rows).T
    with torch.no_grad():
        one, other = (kind(layer.weight)(x, layer.bias) for kind in INT8_MATMULS)
    torch.testing.assert_close(one, other)


def test_a_bias_of_the_wrong_size_is_never_read_past_its_end():
    with pytest.raises(ValueError, match="one entry for each"):
        VnniMatmul(torch.ones(4, 64))(torch.ones(2, 64), torch.ones(3))


def zero_a_row(layer):
    layer.weight.data[200] = 0


def zero_a_column(layer):
    layer.weight.data[:, 7] = 0


def set_one_entry(layer):
    layer.weight.data[3, 100] = 50


def take_a_step(layer):
    layer(torch.randn(5, 256)).sum().backward()
    torch.optim.AdamW(layer.parameters(), lr=0.1, fused=True).step()


def replace(layer):
    layer.weight = nn.Parameter(layer.weight * 2)


def prune_half(layer):
    prune.l1_unstructured(layer, "weight", 0.5)


@pytest.mark.parametrize(
    "edit", [zero_a_row, zero_a_column, set_one_entry, take_a_step, replace, prune_half]
)
def test_prepacking_follows_an_edited_weight(edit):
    layer, x, packed = Linear(256, 300), torch.randn(2, 5, 256), Prepacking.fastest()
    with torch.no_grad(), packed.applied(layer):
        before = layer(x)
    edit(layer)
    with torch.no_grad(), packed.applied(layer):
        after = layer(x)
    assert not torch.allclose(before, after)
    torch.testing.assert_close(after, layer(x))


@pytest.mark.parametrize("kind", [Linear, nn.Linear])
def test_int8_prepacking_changes_no_module_and_keeps_gradients(kind):
    layer, x, packed = kind(256, 256), torch.randn(8, 256), Prepacking.fastest(int8=True)
    plain, attributes = layer(x), dict(vars(layer))
    with packed.applied(layer):
        assert vars(layer) == attributes and type(layer) is kind
        assert layer(x).requires_grad
        with torch.no_grad(), packed.applied(layer):
            assert not torch.equal(layer(x), plain)
        with torch.no_grad():
            assert not torch.equal(layer(x), plain)
    with torch.no_grad():
        assert torch.equal(layer(x), plain)
    assert copy.deepcopy(packed).matmul is packed.matmul


@pytest.mark.parametrize(("precision", "slack"), [("float32", 1e-4), ("int8", 0.05)])
def test_a_prepacked_run_scores_as_the_plain_one(trained, monkeypatch, precision, slack):
    plain = trained.evaluate("valid")
    monkeypatch.setattr(prepacking, "MIN_WEIGHT_SIZE", 0)
    run = plait.load(trained.folder, {"precision": precision})
    scores = run.evaluate("valid")
    assert precision != "int8" or scores["loss"] != plain["loss"]
    assert scores["loss"] == pytest.approx(plain["loss"], rel=slack, abs=slack / 100)
    texts = [row["source"] for row in run.rows("valid")][:12]
    assert run.predict(texts) == [run.predict([text])[0] for text in texts]


def test_int8_is_refused_on_a_gpu(recipe):
    with pytest.raises(plait.PlaitError, match="int8 is for a CPU"):
        plait.build(recipe.override({"precision": "int8", "device": "cuda"}))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(size=st.integers(1, 3000), count=st.integers(1, 8), finite=st.sampled_from([0.001, 1.0]))
def test_fast_topk_matches_topk(size, count, finite):
    torch.manual_seed(size)
    scores = torch.randn(5, size).masked_fill(torch.rand(5, size) > finite, -torch.inf)
    scores[0, :count] = 9  # all in one block
    values, places = fast_topk(scores, count)
    assert torch.equal(values, scores.topk(min(count, size)).values)
    assert torch.equal(scores.gather(1, places), values)
    assert all(len(set(row)) == len(row) for row in places.tolist())


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.integers(1, 3), st.integers(0, 5)), min_size=1, max_size=15))
def test_the_kv_cache_is_a_concatenation_under_any_reordering(steps):
    torch.manual_seed(0)
    state, whole = State(), torch.zeros(2, 3, 0)
    with torch.no_grad():
        for added, kept in steps:
            new = torch.randn(len(whole), 3, added)
            whole = torch.cat([whole, new], 2)
            assert torch.equal(state.append("x", new, dim=2), whole)
            if kept:
                rows = torch.randint(len(whole), (kept,))
                state.reorder(rows)
                whole = whole[rows]


@pytest.mark.parametrize("precision", ["float32", "int8"])
def test_linear_layers_skip_padding_and_change_no_real_token(recipe, precision, monkeypatch):
    run = plait.build(recipe.override({"model.dim": 256, "precision": precision}))
    if (prepacking := run.components.placement.prepacking) is None:
        pytest.skip("this build of torch has no prepacked kernel")
    rows, multiply = set(), prepacking.matmul.__call__

    def counted(self, x, bias):
        rows.add(x.shape[:-1].numel())
        return multiply(self, x, bias)

    ids = torch.randint(4, 10, (3, 8), generator=torch.Generator().manual_seed(0))
    lengths = [8, 1, 3]
    mask = torch.arange(8) < torch.tensor(lengths).unsqueeze(1)
    with run.components.inference():
        texts = [row[None, :length] for row, length in zip(ids, lengths, strict=True)]
        alone = [run.model.hidden_states(each, target=each).states[0] for each in texts]
        monkeypatch.setattr(prepacking.matmul, "__call__", counted)
        activation = run.model.encoder.layers[0].feed_forward.body.activation
        with activation.register_forward_hook(lambda _, x, y: rows.add(y.shape[:-1].numel())):
            run.model.hidden_states(ids, mask)
        assert rows == {sum(lengths)}
        together = run.model.hidden_states(ids, mask, ids, mask).states[mask]
    tolerance = 1e-4 if precision == "float32" else 0.1
    torch.testing.assert_close(together, torch.cat(alone), atol=tolerance, rtol=0)
