"""The figures, against values worked out by hand."""

import io
import warnings

import numpy as np
import pytest
import torch
from matplotlib import font_manager

import plait
from plait import plots
from plait_conv import ConvEncoder
from plait_recurrent import RnnEncoder


def drawn(figure):
    return figure.axes[0].images[0].get_array()


def test_a_convolutions_receptive_field_grows_with_each_layer():
    sizes = drawn(plots.receptive_field(ConvEncoder.Options(layers=3, window=5), length=21))
    for depth, row in enumerate(sizes, 1):
        assert np.flatnonzero(~row.mask).tolist() == list(range(10 - 2 * depth, 11 + 2 * depth))


def test_a_decoders_receptive_field_is_causal_and_attentions_is_global(trained):
    sizes = drawn(plots.receptive_field("{type: conv, layers: 2}", length=9, decoder=True))
    assert [np.flatnonzero(~row.mask).tolist() for row in sizes] == [[6, 7, 8], [4, 5, 6, 7, 8]]
    assert drawn(plots.receptive_field(trained, length=9, decoder=True)).count() == 9


def test_a_nearly_linear_rnns_gradient_vanishes_geometrically():
    rnn = RnnEncoder(RnnEncoder.Options(bidirectional=False), input_dim=4)
    inputs, recurrent, *biases = rnn.layers.cells[0].weights
    inputs.data, recurrent.data = 1e-4 * torch.eye(4), 0.5 * torch.eye(4)
    for bias in biases:
        bias.data.zero_()
    [axes] = plots.gradients(rnn, {"type": "lstm", "dim": 8}, length=80).axes
    np.testing.assert_allclose(axes.lines[0].get_ydata(), 1e-4 * 0.5 ** np.arange(80), rtol=1e-3)
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["rnn", "lstm, dim: 8"]
    assert rnn.training  # the caller's module is left as it was


@pytest.mark.parametrize("name", ["sinusoidal", "rotary"])
def test_position_similarity_is_the_mean_cosine_of_the_angles(name):
    similarity = plots.positions(name, length=20).axes[1].lines[0].get_ydata()
    angles = np.arange(20)[:, None] / 10_000 ** (np.arange(0, 64, 2) / 64)
    np.testing.assert_allclose(similarity, np.cos(angles).mean(1), atol=1e-5)


def test_alibi_is_drawn_with_the_papers_slopes():
    lines = plots.positions("alibi", length=4).axes[1].lines
    expected = [[-abs(offset) / 4**head for offset in range(-3, 4)] for head in (1, 2, 3, 4)]
    np.testing.assert_allclose([line.get_ydata() for line in lines], expected)


def test_an_attention_map_shows_the_weights_that_predict_gives(trained):
    [record] = trained.predict(["eins zwei"], explain=True)
    [cross] = [each for each in record["attention"] if each["kind"] == "cross"]
    figure = plots.attention(trained, "eins zwei")
    np.testing.assert_allclose(drawn(figure), np.mean(cross["weights"], axis=0))
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == ["two", "one", "</s>"]
    heads = plots.attention(trained.folder, "eins zwei", layer=1).axes[:-1]
    np.testing.assert_allclose([axes.images[0].get_array() for axes in heads], cross["weights"])


@pytest.fixture
def saying(recipe, tmp_path):
    """An untrained run that has each word of a text in its vocabulary."""

    def build(text):
        (file := tmp_path / "text").write_text(f"{text}\n", encoding="utf-8")
        split = {"type": "parallel", "source": file, "target": file}
        words = {"type": "word", "split": "whitespace"}
        return plait.build(recipe.override({"data.train": split, "tokenizer": words}))

    return build


def render(figure):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        figure.savefig(io.BytesIO(), format="png", dpi=30)


def test_a_token_is_not_parsed_as_mathtext(saying):
    figure = plots.attention(saying(text := r"$\frac$ costs"), text)
    render(figure)
    assert figure.axes[0].get_xticklabels()[0].get_text() == r"$\frac$"


def test_chinese_renders(saying, caplog, needs):
    figure = plots.attention(saying("我 爱 猫"), "我 爱 猫")
    needs("No installed font" not in caplog.text, "a Chinese font")
    render(figure)


def test_without_a_font_the_notice_gives_the_fix(saying, monkeypatch, caplog):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    plots.attention(saying("plain"), "plain")
    assert "font" not in caplog.text
    plots.attention(saying("龘"), "龘")
    assert "No installed font has 龘" in caplog.text and "fonts-noto-cjk" in caplog.text


def test_the_plot_command_writes_each_kind(cli, trained, tmp_path):
    for name, arguments, start in [
        ("a.png", ["attention", trained.folder, "eins zwei", "--kind", "encoder"], b"\x89PNG"),
        ("b.svg", ["positions", trained.folder, "--length", 8], b"<?xml"),
        ("c.pdf", ["gradients", "rnn", "gru", "--length", 4], b"%PDF"),
        ("d.svg", ["receptive-field", "mlp", "--length", 5], b"<?xml"),
    ]:
        assert cli("plot", *arguments, "--out", tmp_path / name).exit_code == 0
        assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gradients", "gur"], "Did you mean 'gru'?"),
        (["gradients", "{type: gru, layer: 2}"], "layer: there is no such option"),
        (["gradients", "gru", "--length", 1], "must be at least 2"),
        (["gradients", "runs/absent"], "no such folder"),
        (["receptive-field", "conv", "--length", 600], "only 512 positions"),
        (["positions", "none"], "has no effect"),
        (["attention", "RUN", "eins", "--layer", 2], "cross attention. Choose from 1."),
        (["attention", "RUN", "eins", "--kind", "cros"], "Did you mean 'cross'?"),
        (["attention", "RUN", " "], "the text is empty"),
        (["positions", "alibi", "--out", "figure.txt"], ".png"),
    ],
)
def test_plot_errors_are_explained(cli, trained, tmp_path, arguments, message):
    kind, *rest = (trained.folder if each == "RUN" else each for each in arguments)
    result = cli("plot", kind, "--out", tmp_path / "figure.png", *rest)
    assert result.exit_code == 2 and message in result.stderr
    assert not list(tmp_path.iterdir())
