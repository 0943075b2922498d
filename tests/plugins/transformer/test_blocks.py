"""Blocks, patterns of layers, and what the rest of Plait makes of a hybrid."""

import json
from contextlib import nullcontext

import jsonschema
import pytest
import torch
from torch import nn

import plait
from plait import PlaitError, plots
from plait.config.schema import recipe_schema
from plait.fingerprints import cache_key, non_default
from plait.interfaces import Mixer
from plait_transformer.transformer import PatternEntry, TransformerDecoder


class RunningMean(Mixer, name="running_mean"):
    """A mixer with one matmul and a state of `dim` + 1 values."""

    def __init__(self, options, site):
        super().__init__(options, site)
        self.linear = nn.Linear(site.dim, site.dim, bias=False)

    def forward(self, x, mask, positions, state):
        real = mask.unsqueeze(-1)
        sums = (torch.cat([self.linear(x), torch.ones_like(x[..., :1])], -1) * real).cumsum(1)
        sums = sums + state.per_hypothesis.get("sums", 0)
        state.per_hypothesis["sums"] = sums[:, -1:]
        return sums[..., :-1] / sums[..., -1:].clamp(min=1)


class Reporting(RunningMean, name="reporting"):
    def flops(self, length):
        return 1_000_000 * length

    def state_bytes(self, length):
        return 7


@pytest.fixture
def stack(recipe, registry):
    plait.register(RunningMean)
    plait.register(Reporting)

    def stack(side="decoder", **options):
        return recipe.override({f"model.{side}.{name}": each for name, each in options.items()})

    return stack


HYBRID = {"layers": 4, "mixer": "running_mean", "pattern": [{}, {"mixer": None}]}


def test_a_pattern_repeats_and_survives_saving(stack, tmp_path):
    entries = [{"feed_forward": "none"}, {"mixer": None, "self_attention": {"window": None}}]
    attention = {"type": "multi_head", "heads": 8, "window": 3}
    recipe = stack(**HYBRID | {"pattern": entries, "self_attention": attention})
    jsonschema.validate(recipe.to_dict(), recipe_schema())
    run = plait.train(recipe, tmp_path / "run")
    for model in (run.model, plait.load(run.folder).model):
        layers = model.decoder.layers
        assert [each.mixer is None for each in layers] == [False, True] * 2
        assert [each.feed_forward is None for each in layers] == [True, False] * 2
        options = layers[3].self_attention.body.attention.options
        assert (options.heads, options.window) == (8, None)
    assert plait.train(recipe, tmp_path / "run").scores == run.scores


def test_an_override_reaches_into_a_pattern(stack):
    changes = ["model.decoder.pattern.0.mixer=null", "model.decoder.pattern.1.mixer=reporting"]
    layers = plait.build(stack(**HYBRID).override(changes)).model.decoder.layers
    assert layers[0].mixer is None and layers[1].mixer.body.name == "reporting"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("pattern: [{}, {mixer: runing_mean}]", r":7: .*pattern\.1\.mixer.*'running_mean'"),
        ("pattern: [{self_attention: {head: 2}}]", r":7: .*no option 'head'.*'heads'"),
        ("pattern: [{self_attention: {heads: 5}}]", r":7: .*pattern\.0\.self_attention\.heads"),
        ("pattern: [{dim: 8}]", r":7: .*pattern\.0\.dim: .*no option 'dim'"),
        ("pattern: [{position: learned}]", r":7: .*cannot differ by layer"),
        ("pattern: [{}, {}, {}]", r":7: .*3 entries for 2"),
        ("pattern: [{norm: none, gated: 3}]", r":7: .*pattern\.0\.gated"),
        ("feed_forward: 0", r":7: .*feed_forward: expected greater than 0"),
        ("feed_forward: {type: dense, hiden_dim: 3}", r":7: .*'hidden_dim'"),
        ("norm_type: rmsnorm", r":7: .*'rms'"),
    ],
)
def test_a_mistake_is_named_by_its_line(stack, tmp_path, options, message):
    (file := tmp_path / "a.yaml").write_text(
        f"extends: quickstart\nmodel:\n  dim: 16\n  decoder:\n    type: transformer\n"
        f"    layers: 2\n    {options}\n"
    )
    with pytest.raises(PlaitError, match=message):
        plait.Recipe.load(file).check()


def test_a_studys_hashes_tell_patterns_apart_and_keep_a_norms_name(stack):
    def hashed(**options):
        return non_default(stack(**options).options.model.decoder)

    assert hashed(**HYBRID) != hashed(**HYBRID | {"pattern": [{}, {}]})
    assert hashed(norm_type="rms") == hashed() | {"norm_type": "rms"}
    assert not hashed().keys() & {"norm_type", "pattern", "mixer"}


def test_a_number_is_a_dense_networks_width(stack):
    number, part = (
        plait.build(stack(**options)).model.state_dict()
        for options in (
            {"feed_forward": 24, "gated": True},
            {"feed_forward": {"hidden_dim": 24, "gated": True}},
        )
    )
    torch.testing.assert_close(number, part, rtol=0, atol=0)


def test_a_causal_mixer_reads_both_ways_in_an_encoder(stack):
    mixer = plait.build(stack("encoder", mixer="running_mean")).model.encoder.layers[0].mixer.body
    x, mask = torch.randn(2, 5, mixer.output_dim), torch.arange(5) < torch.tensor([[5], [3]])
    found = mixer(x, mask, None, plait.interfaces.State())
    for row, length in enumerate([5, 3]):
        for place in range(length):
            before = mixer.left_to_right.linear(x[row, : place + 1]).mean(0)
            after = mixer.right_to_left.linear(x[row, place:length]).mean(0)
            torch.testing.assert_close(found[row, place], before + after)


def test_layers_with_other_heads_get_their_own_alibi_slopes(stack):
    entries = [{"self_attention": {"heads": 2}}, {"self_attention": {"heads": 4}}]
    run = plait.build(stack(layers=2, position="alibi", pattern=entries))
    assert (run.model.decoder.position.heads, run.model.decoder.layers[1].position.heads) == (2, 4)
    assert len(run.predict(["eins"])) == 1


def test_explanations_number_a_hybrids_layers_by_their_place(stack):
    run = plait.build(stack(**HYBRID))
    maps = run.predict(["eins zwei"], explain=True)[0]["attention"]
    assert [each["layer"] for each in maps if each["kind"] == "decoder"] == [2, 4]
    assert [each["layer"] for each in maps if each["kind"] == "cross"] == [1, 2, 3, 4]
    with pytest.raises(PlaitError, match="Choose from 2, 4"):
        plots.attention(run, "eins", kind="decoder", layer=1)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"mixer": "running_mean"}, "decoder.mixer is running_mean"),
        ({"feed_forward": "none"}, "decoder.feed_forward is none"),
        ({"activation": "relu2"}, "decoder.activation is relu2"),
        ({"norm_type": {"type": "layer", "bias": False}}, "decoder.norm_type.bias"),
        ({"pattern": [{"gated": True}]}, "decoder.pattern"),
        ({"self_attention.window": 4}, "self_attention.window"),
    ],
)
def test_ctranslate2_refuses_a_layer_by_name(stack, tmp_path, options, named):
    with pytest.raises(PlaitError, match=named):
        plait.build(stack(**options)).export("ctranslate2", tmp_path / "out")


@pytest.fixture
def inspected(cli, stack, tmp_path):
    def inspected(decoder, length):
        sections = {"task": "language_model", "model": {"dim": 16, "decoder": decoder}}
        (file := tmp_path / "lm.yaml").write_text(json.dumps(sections))
        result = cli("inspect", file, "--json", "--length", length)
        assert result.exit_code == 0, result.output
        return next(m for m in json.loads(result.stdout)["modules"] if m["name"] == "decoder")

    return inspected


@pytest.mark.parametrize("length", [20, 200])  # attention by matmuls, and by the fused kernel
def test_a_transformers_costs_are_kaplans(inspected, length):
    found = inspected({"type": "transformer", "layers": 2}, length)
    assert found["flops"] == 2 * (24 * 16**2 + 4 * length * 16)
    layers = next(each for each in found["children"] if each["name"] == "layers")
    assert layers["state_bytes"] == 2 * 2 * length * 16 * 4


def test_an_lstms_flops_are_counted(inspected):
    assert inspected({"type": "lstm", "layers": 1}, 10)["flops"] == 2 * 4 * 16 * (16 + 16)


def test_a_mixers_costs_are_measured_unless_it_reports_them(inspected):
    block = {"type": "transformer", "layers": 1, "feed_forward": "none"}
    short, long = (inspected(block | {"mixer": "running_mean"}, n) for n in (10, 50))
    assert short["flops"] == long["flops"] == 2 * 16**2
    assert short["state_bytes"] == long["state_bytes"]
    reported = inspected(block | {"mixer": "reporting"}, 10)
    assert reported["flops"] == 10_000_000
    assert reported["state_bytes"] == short["state_bytes"] - 17 * 4 + 7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "refused"),
    [
        ({"mixer": "gru"}, None),
        ({"self_attention": {"window": 20, "kv_heads": 2}, "position": "rotary"}, None),
        ({"mixer": "min_gru"}, "^the mixer min_gru cannot"),
        ({"feed_forward": "moe"}, "^the feed_forward moe cannot"),
    ],
)
def test_onnx_exports_a_block_or_refuses_it_by_name(tmp_path, options, refused):
    (file := tmp_path / "a.txt").write_text("a one two\nb three four\n" * 20)
    data = {key: {"type": "labelled", "path": file} for key in ["train", "valid"]}
    model = {"dim": 16, "encoder": {"type": "transformer", "layers": 1, **options}}
    run = plait.build(plait.Recipe.from_dict({"task": "classify", "data": data, "model": model}))
    with pytest.raises(PlaitError, match=refused) if refused else nullcontext():
        run.export("onnx", tmp_path / "out")  # which compares its outputs with Plait's
    assert (tmp_path / "out").exists() == (not refused)


def layers_of(recipe):
    return plait.build(recipe).model.decoder.layers


def test_patterns_that_differ_are_different_runs(stack):
    patterns = [[{}], [{}, {}], [{}, {"mixer": None}], [{"mixer": None}], [{"mixer": None}, {}]]
    keys = {cache_key(stack(**HYBRID | {"pattern": each}).options) for each in patterns}
    assert len(keys) == len(patterns)


def test_a_stored_pattern_still_follows_the_stack_and_can_be_edited(stack):
    entries = [{"self_attention": {"window": 4}}, {"feed_forward": {"gated": True}}]
    stored = plait.Recipe.from_dict(stack(layers=2, feed_forward=24, pattern=entries).to_dict())
    assert stored.to_dict()["model"]["decoder"]["pattern"] == entries
    changes = ["self_attention.heads=8", "pattern.0.self_attention={qk_norm: true}"]
    first, second = layers_of(stored.override([f"model.decoder.{each}" for each in changes]))
    options = first.self_attention.body.attention.options
    assert (options.heads, options.window, options.qk_norm) == (8, 4, True)
    assert second.feed_forward.body.gated.out_features == 24


@pytest.mark.parametrize("change", [".type=moe", "={gated: true}", ".activation=relu2"])
def test_a_width_survives_an_edit_of_the_feed_forward_network(stack, change):
    [layer] = layers_of(
        stack(layers=1, feed_forward=24).override([f"model.decoder.feed_forward{change}"])
    )
    assert layer.feed_forward.body.options.hidden_dim == 24


def test_a_pattern_may_be_written_in_python():
    options = TransformerDecoder.Options(pattern=[PatternEntry(), PatternEntry(mixer="gru")])
    assert options.dump()["pattern"] == [{}, {"mixer": "gru"}]


def test_an_option_that_no_layer_reads_is_named(stack, caplog):
    with pytest.raises(PlaitError, match=r"pattern\.0\.self_attention: .*`mixer: null`"):
        stack(mixer="gru", pattern=[{"self_attention": {"window": 4}}]).check()
    stack(feed_forward="none", gated=True).check()
    assert "`gated` has no effect" in caplog.text
