"""What the report says, and what it does when things are missing."""

import html
import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait.analysis import report
from plait.analysis.report import pages
from plait.analysis.report.attention_maps import attention_maps
from plait.analysis.report.charts import Series, linear_ticks, training_chart
from plait.analysis.report.data import System, scores_by_length
from plait.analysis.report.pages import study_conclusion
from plait.evaluate import Predictions


def read(file):
    return html.unescape(file.read_text("utf-8"))


def sections(file):
    return re.findall(r'<section id="(\w+)"', read(file))


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained.folder, tmp_path / "run")


def test_training_leaves_the_report_that_the_command_writes(trained, copy, cli):
    written = (copy / "report.html").read_bytes()
    (copy / "report.html").unlink()
    assert cli("report", copy).stdout == f"{copy / 'report.html'}\n"
    assert (copy / "report.html").read_bytes() == written
    assert " ".join(sections(copy / "report.html")) == (
        "scores curves lengths samples attention recipe"
    )
    bleu = trained.scores["test"]["bleu"]
    assert f"It scores {bleu:.2f} bleu on the 20 test examples." in written.decode()


def test_the_attention_input_can_be_chosen(copy, cli):
    cli("report", copy, "--text", "acht acht acht")
    assert "acht acht acht" in read(copy / "report.html")


def test_a_failed_report_does_not_lose_the_run(recipe, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(pages, "run_page", lambda *_: 1 / 0)
    run = plait.train(recipe.override({"train.steps": 1}), tmp_path)
    assert "No report was written" in caplog.text and "ZeroDivisionError" in caplog.text
    assert plait.load(tmp_path).scores == run.scores


def test_a_saved_run_has_samples_and_attention(trained, tmp_path):
    plait.load(trained.folder).save(tmp_path)
    assert sections(report.write(tmp_path)) == ["samples", "attention", "recipe"]


def test_damage_is_named_and_the_rest_is_shown(copy):
    for name in ("weights.safetensors", "outputs/test.json", "scores.json"):
        (copy / name).write_text("{")
    with (copy / "metrics.jsonl").open("a") as log:
        log.write('{"event": "train", "st')
    assert sections(file := report.write(copy)) == ["curves", "samples", "recipe"]
    for name in ("weights.safetensors", "test.json", "scores.json"):
        assert name in read(file)


def test_other_folders_are_refused(cli, tmp_path):
    assert "holds no run and no study" in cli("report", tmp_path).stderr
    assert "no such folder" in cli("report", tmp_path / "absent").stderr
    assert not list(tmp_path.iterdir())


def test_a_long_curve_is_downsampled_and_keeps_its_spike(copy):
    norms = np.random.default_rng(0).uniform(1, 2, 20_000)
    norms[12_345] = 900
    place = {"event": "train", "epoch": 1, "seconds": 1}
    lines = [place | {"step": n, "loss": x, "gradient_norm": x} for n, x in enumerate(norms)]
    (copy / "metrics.jsonl").write_text("\n".join(map(json.dumps, lines)))
    text = read(report.write(copy))
    assert len(text) < 100_000 and ">1000</text>" in text


def test_score_by_length_is_sacrebleus_on_each_bucket(trained):
    inputs = ["a b"] * 2 + ["a b c d e"] * 2
    references = ["the cat sat down", "a dog ran off", "we like green tea", "it is raining"]
    outputs = ["the cat sat", "a dog ran off", "they like tea", "it rains"]
    rows = trained.task._metrics["chrf"].statistics(outputs, references)
    outcome = Predictions([{"input": text} for text in inputs], {"chrf": rows}, 1)
    found = scores_by_length([System("run", 0, trained.task, [outcome])], "chrf")
    expected = [sacrebleu.corpus_chrf(outputs[n : n + 2], [references[n : n + 2]]) for n in (0, 2)]
    assert found.scores["run"] == pytest.approx([each.score for each in expected])
    assert (found.buckets, found.examples) == (["2", "5"], [2, 2])


def test_chinese_is_measured_in_characters_and_every_example_counts_once(trained):
    rows = trained.task._metrics["chrf"].statistics(["a"] * 30, ["a"] * 30)
    outcome = Predictions([{"input": "猫" * n} for n in range(1, 31)], {"chrf": rows}, 1)
    found = scores_by_length([System("run", 0, trained.task, [outcome])], "chrf")
    assert "characters" in found.chart.svg
    assert (found.buckets[0], found.buckets[-1], found.examples) == ("1–5", "26–30", [5] * 6)


def test_a_heat_map_has_queries_down_and_keys_across():
    layer = {"kind": "cross", "layer": 1, "queries": ["x", "y"], "keys": ["a", "b", "c"]}
    [maps] = attention_maps(
        {"attention": [layer | {"weights": [[[0, 0, 1], [0.5, 0.5, 0]]]}]}, 6, 16
    )
    assert maps.mean.shades == {1: "M2 0h1", 0.5: "M0 1h1M1 1h1"}


def test_attention_maps_of_a_big_model_are_truncated():
    tokens = ["token"] * 50
    layer = {"kind": "encoder", "queries": tokens, "keys": tokens, "weights": np.ones((8, 50, 50))}
    [maps] = attention_maps({"attention": [layer | {"layer": n} for n in range(1, 10)]}, 3, 2)
    assert {number: len(heads) for number, heads in maps.layers.items()} == {1: 2, 5: 2, 9: 2}
    assert len(maps.keys) == 32 and len(maps.limits) == 3


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=4))
@settings(derandomize=True, deadline=None, database=None)
def test_ticks_enclose_the_values_and_have_distinct_labels(values):
    ticks = linear_ticks(values)
    slack = 1e-4 * (max(ticks) - min(ticks))
    assert min(ticks) - slack <= min(values) and max(values) <= max(ticks) + slack
    assert 2 <= len(ticks) == len(set(ticks.values())) <= 8


def test_rounding_error_adds_no_tick():
    assert list(linear_ticks([0, 100.00000000000004])) == [0, 20, 40, 60, 80, 100]


@pytest.mark.parametrize(("values", "log"), [((1, 2, 3), False), ((1, 100, 10_000), True)])
def test_a_chart_is_drawn_to_scale_and_its_labels_stay_text(values, log, markup, recwarn):
    label = markup + r" $\frac$"
    svg = ElementTree.fromstring(
        training_chart(label, label, [Series(label, 0, [list(enumerate(values))])]).svg
    )
    line = svg.find(".//g[@class='series s0']")
    low, middle, high = (float(marker.get("y")) for marker in line.iter("use"))
    assert low > high and middle == pytest.approx((low + high) / 2, abs=0.2)
    assert [float(marker.findtext("title")) for marker in line.iter("use")] == list(values)
    assert label + " (log scale)" * log in [text.text for text in svg.iter("text")]
    assert line.findtext("title") == label and not recwarn


def test_a_report_neither_reads_nor_changes_matplotlibs_settings(copy):
    expected = (copy / "report.html").read_bytes()
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "axes.grid.axis": "x"}):
        before = matplotlib.rcParams.copy()
        with ThreadPoolExecutor(2) as pool:
            files = list(pool.map(lambda n: report.write(copy, out=copy / f"{n}.html"), range(2)))
        assert dict.__eq__(matplotlib.rcParams, before)
    assert [file.read_bytes() for file in files] == [expected] * 2


def test_the_conclusion_follows_the_p_values_and_the_metrics_direction(study, markup):
    headline, findings = study_conclusion(study)
    assert (
        headline
        == "1 arm is better than the baseline; 1 is worse; 1 is not significantly different."
    )
    assert findings == [
        (markup, "is better by 3.00 bleu."),
        ("down", "is worse by 2.00 bleu."),
        ("broken", f"failed: {markup}"),
        ("odd", "was skipped: no sense"),
    ]
    study.higher_is_better = False
    assert study_conclusion(study).findings[0] == ("down", "is better by 2.00 bleu.")
    study.arms[1:3] = []
    assert study_conclusion(study).headline == "No arm differs significantly from the baseline."


def test_a_study_by_loss_is_split_by_length_with_the_tasks_metric(study):
    study.metric = "loss"
    study.write()
    assert "bleu by input length" in read(file := report.write(study.folder))
    assert " ".join(sections(file)) == "table differences curves lengths samples attention"


@pytest.mark.parametrize(
    ("status", "said"), [("failed", "baseline has no result"), ("planned", "has not finished")]
)
def test_a_study_with_no_baseline_and_no_runs_says_so(study, status, said):
    study.arms = [type(study.arms[0])(name="base", status=status), *study.arms[-2:]]
    study.write()
    assert said in read(file := report.write(study.folder))
    assert sections(file) == ["table", "differences"]


def test_a_study_whose_runs_were_deleted_keeps_its_table(study):
    for name in "abc":
        shutil.rmtree(study.folder / name)
    assert sections(file := report.write(study.folder)) == ["table", "differences"]
    assert "could not be loaded" in read(file)
