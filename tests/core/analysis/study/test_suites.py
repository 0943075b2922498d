"""Studies that are repeated over recipes, sizes or folds."""

import csv
import json
import random
from pathlib import Path

import pytest

import plait
from plait.interfaces import FeedForward, option


@pytest.fixture
def here(bowl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(bowl.to_yaml())
    Path("b.yaml").write_text(bowl.override({"train.optimum": 0.02}).to_yaml())


def test_a_suite_runs_the_same_arms_over_several_recipes(cli, here):
    Path("suite.yaml").write_text(
        "recipes:\n  first: a.yaml\n"
        "  =<b>second: {recipe: b.yaml, set: {model.dim: 6, train.dial: 0}, metric: loss}\n"
    )
    result = cli("ablate", "suite.yaml", "train.handicap=0,2", "train.dial=0.6", "--json")
    suite = json.loads(result.stdout)
    first, second = suite["studies"]
    assert (first["metric"], second["metric"]) == ("perplexity", "loss")
    assert [each["arms"][0]["tuned"]["train.lr"] for each in (first, second)] == [0.01, 0.02]
    options = plait.load(Path("runs/suite", suite["paths"][1], second["arms"][1]["runs"][0])).recipe
    assert (options.options.model.dim, options.options.train.dial) == (6, 0.6)
    assert suite["arms"][1]["verdicts"] == {"first": "worse", "=<b>second": "worse"}

    assert "of 2 studies: worse in 2" in Path("runs/suite/table.md").read_text()
    rows = list(csv.DictReader(Path("runs/suite/table.csv").read_text().splitlines()))
    assert [row["study"] for row in rows] == ["first"] * 2 + ["'=<b>second"] * 2
    Path("runs/suite/report.html").unlink()
    assert cli("report", "runs/suite").exit_code == 0
    page = Path("runs/suite/report.html").read_text()
    assert "<b>second" not in page and 'href="studies/first/report.html"' in page


def test_a_suite_from_python_resumes(bowl, here):
    settings = {"recipes": ["a.yaml", "b.yaml"], "seeds": 1, "tune": False, "out": "s"}
    suite = plait.ablate("a.yaml", {"train.handicap": [0, 2]}, **settings)
    assert [each.name for each in suite.studies] == ["a", "b"] and len(bowl.fits) == 4
    plait.ablate("a.yaml", {"train.handicap": [0, 2]}, **settings)
    assert len(bowl.fits) == 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seeds: 2", "needs one `recipe`"),
        ("recipe: a.yaml\nrecipes: [b.yaml]", r"s\.yaml:2"),
        ("recipes: [a.yaml, a.yaml]", "listed twice"),
        ("recipes:\n  one: {recipe: a.yaml, metrik: loss}", r"s\.yaml:2.*metric"),
        ("recipes: [a.yaml]\nscale: {model.dim: [4, 8, 16]}", "not both"),
        ("recipe: a.yaml\nscale: {model.dim: [4, 8]}", r"s\.yaml:2.*3 sizes"),
        ("recipe: a.yaml\nscale: {model.dim: [4, 8, 12, 16], train.dial: [0, 0, 0]}", "each size"),
        ("recipe: a.yaml\nscale: {model.dim: [4, 8, 9]}\ngrid: {model.dim: [1, 2]}", "an axis"),
        ("recipe: a.yaml\nfolds: 3\nsplit: valid", "compared on the folds"),
        ("recipe: a.yaml\nmatch_key: model.dim", "Set `match`"),
    ],
)
def test_a_study_whose_settings_conflict_is_refused(here, text, message):
    Path("s.yaml").write_text(text)
    with pytest.raises(plait.PlaitError, match=message):
        plait.ablate("s.yaml")
    assert not Path("runs").exists()


def test_scale_finds_a_known_compute_multiplier(cli, registry, skewed_text, tmp_path):
    @plait.register
    class Wasteful(FeedForward, name="wasteful"):
        """Learns the same, whatever it costs."""

        class Options(FeedForward.Options):
            cost: float = option(1e6, "Its FLOPs.")

        def forward(self, x, mask):
            return x.tanh()

        def flops(self, length):
            return self.options.cost

    decoder = {"type": "transformer", "layers": 1, "feed_forward": "wasteful"}
    recipe = {"task": "language_model", "data": skewed_text, "tokenizer": "word"}
    recipe["model"] = {"dim": 8, "decoder": decoder}
    recipe["train"] = {"batch_tokens": 128, "optimizer": {"lr": 0.02}}
    (tmp_path / "r.yaml").write_text(plait.Recipe.from_dict(recipe).to_yaml())
    result = cli(
        *("ablate", tmp_path / "r.yaml", "model.decoder.feed_forward.cost=1e8,1e9", "--no-tune"),
        *("--seeds", 1, "--scale", "train.steps=3,6,12", "--out", tmp_path / "s"),
    )
    assert result.exit_code == 0 and "compute multiplier" in result.stdout
    cheap, costly = plait.SuiteResult.read(tmp_path / "s").arms
    assert cheap.scaling.flops[2] == pytest.approx(4 * cheap.scaling.flops[0])
    low, high = costly.compute_multiplier_interval
    assert low < 0.1 < high < 1 and costly.compute_multiplier == pytest.approx(0.1, rel=0.05)
    assert (tmp_path / "s/scaling.pdf").read_bytes().startswith(b"%PDF")
    assert "data:image/svg+xml" in (tmp_path / "s/report.html").read_text()


def test_folds_score_every_training_example_once(tmp_path):
    chance = random.Random(0)
    rows = [
        (f"{word} text{n}", word[0]) for n in range(45) for word in [chance.choice(["ab", "cd"])]
    ]
    (tmp_path / "t.csv").write_text("text,label\n" + "".join(f"{t},{c}\n" for t, c in rows))
    recipe = {
        "task": "classify",
        "data": {"train": {"type": "csv", "path": tmp_path / "t.csv"}, "split": {"valid": 8}},
        "tokenizer": "word",
        "model": {"dim": 8, "encoder": "bag"},
        "train": {"steps": 3, "optimizer": {"lr": 0.05}},
    }
    axes = {"train.steps": [1, 12]}
    study = plait.ablate(plait.Recipe.from_dict(recipe), axes, folds=3, seeds=2, out=tmp_path / "s")
    arm = study.arms[0]
    assert (study.split, len(arm.runs), len(arm.scores), arm.examples) == ("test", 6, 2, 37)
    assert arm.tuned and study.arms[1].interval
    runs = [plait.load(study.folder / each) for each in arm.runs[:3]]
    tested = [row for run in runs for row in run.rows("test")]
    assert len({row["text"] for row in tested}) == 37
    right = sum(
        run.predict([row["text"]]) == [row["label"]] for run in runs for row in run.rows("test")
    )
    assert arm.scores[0] == pytest.approx(100 * right / 37)
