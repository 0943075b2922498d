import json
from pathlib import Path

import pytest
import torch

import plait
from plait.interfaces import Optimizer, option

SHIFTED = {"train.optimum": [0.01, 0.0025]}


def rates(arm):
    return [trial.values["train.lr"] for trial in arm.trials]


def test_tuning_reverses_the_winner_that_one_shared_rate_picks(bowl, tmp_path):
    axes = {"train": [{"type": "bowl", "handicap": 0.2}, {"type": "bowl", "optimum": 0.0025}]}
    untuned = plait.ablate(bowl, axes, tune=False, out=tmp_path)
    assert untuned.arms[1].delta > 0 and untuned.arms[1].tuned == {}
    assert "Not tuned" in (tmp_path / "table.md").read_text()

    study = plait.ablate(bowl, axes, out=tmp_path)
    first, second = study.arms
    assert (first.tuned, second.tuned) == ({"train.lr": 0.01}, {"train.lr": 0.0025})
    assert rates(first) == [0.005, 0.01, 0.02]
    assert rates(second) == [0.00125, 0.0025, 0.005, 0.01, 0.02]
    assert second.trials[-1].score is None and "diverged" in second.trials[-1].reason
    assert second.delta < 0 and "Not tuned" not in (tmp_path / "table.md").read_text()
    trained = [plait.load(tmp_path / run).recipe.options.train for run in second.runs]
    assert [(each.lr, each.seed) for each in trained] == [(0.0025, seed) for seed in (1, 2, 3)]


def test_tuning_uses_validation_and_a_seed_of_its_own_and_is_done_once(bowl, tmp_path):
    study = plait.ablate(bowl, SHIFTED, seeds=2, split="test", out=tmp_path)
    for trial in study.arms[0].trials:
        run = plait.load(tmp_path / trial.run)
        assert run.recipe.options.train.seed == 1001 and "test" not in run.scores
        assert trial.score == run.scores["valid"]["perplexity"]
    bowl.fits.clear()
    again = plait.ablate(bowl, SHIFTED, seeds=3, split="test", out=tmp_path)
    assert [each.seed for each in bowl.fits] == [3, 3]
    assert [arm.trials for arm in again.arms] == [arm.trials for arm in study.arms]


def test_tuning_goes_below_rates_that_all_diverge(bowl, tmp_path):
    study = plait.ablate(bowl, {"train.optimum": [0.01, 0.0003125]}, seeds=1, out=tmp_path)
    assert study.arms[1].tuned == {"train.lr": 0.0003125}


def test_tuning_notes_a_best_rate_at_the_edge_and_fails_an_arm_that_always_diverges(bowl, tmp_path):
    study = plait.ablate(bowl, {"train.optimum": [0.01, 5.12, 1e-9]}, seeds=1, out=tmp_path)
    assert study.arms[1].tuned == {"train.lr": 1.28} and "at the edge" in study.notes[0]
    assert study.arms[2].status == "failed" and "diverged" in study.arms[2].reason


def test_a_trial_that_fails_by_accident_fails_its_arm_at_once(bowl, tmp_path):
    _, broken = plait.ablate(bowl, {"train.breaks": [False, True]}, seeds=1, out=tmp_path).arms
    assert broken.status == "failed" and "no space left" in broken.reason
    assert len(broken.trials) == 3 and not broken.runs


@pytest.mark.parametrize(
    "axes",
    [
        {"train.lr": [0.01, 0.02], "model.dim": [4, 8]},
        {"train": [{"type": "bowl"}, {"type": "bowl", "lr": 0.02}]},
        {"search": ["greedy", "beam"]},
        {},
    ],
)
def test_no_tuning_where_the_rate_is_an_axis_or_training_is_shared(bowl, tmp_path, axes):
    study = plait.ablate(bowl, axes, seeds=1, out=tmp_path)
    assert not any(arm.trials for arm in study.arms) and not (tmp_path / "trials").exists()


def test_arms_that_share_their_training_share_their_tuning(bowl, tmp_path):
    study = plait.ablate(bowl, SHIFTED | {"search": ["greedy", "beam"]}, seeds=1, out=tmp_path)
    assert [arm.tuned["train.lr"] for arm in study.arms] == [0.01, 0.01, 0.0025, 0.0025]
    assert len(bowl.fits) == 3 + 5 + 2


def test_tuning_leaves_out_a_trainer_with_no_rate(bowl, tmp_path):
    (tmp_path / "bowl.yaml").write_text(bowl.to_yaml())
    counts = {name: bowl.to_dict()[name] for name in ("data", "tokenizer")}
    counts |= {"task": "language_model", "model": {"predictor": "ngram"}, "train": "count"}
    counts["objectives"] = []
    (tmp_path / "counts.yaml").write_text(plait.Recipe.from_dict(counts).to_yaml())
    (tmp_path / "s.yaml").write_text(
        "recipe: counts.yaml\nseeds: 1\nvariants: {counts: {}, bowl: {recipe: bowl.yaml}}"
    )
    counted, fitted = (study := plait.ablate(tmp_path / "s.yaml", out=tmp_path / "s")).arms
    assert study.tuning.endswith("for want of a learning rate: counts.")
    assert (counted.tuned, counted.flops, fitted.tuned) == ({}, None, {"train.lr": 0.01})


def test_tuning_finds_the_rate_of_a_plugins_optimizer(registry, few_records, tmp_path):
    @plait.register
    class Plain(Optimizer, name="plain"):
        class Options(Optimizer.Options):
            learning_rate: float = option(1, "The step size.")

        def create(self, model):
            return torch.optim.SGD(model.parameters(), lr=self.options.learning_rate)

    found = plait.tune(few_records.override({"train.optimizer": "plain"}), out=tmp_path / "t")
    assert found.tuned.keys() == {"train.optimizer.learning_rate"}


def test_a_study_file_tunes_other_keys_with_equal_trials(bowl, tmp_path):
    (tmp_path / "bowl.yaml").write_text(bowl.override({"train.dial": 0.0}).to_yaml())
    (tmp_path / "s.yaml").write_text(
        "recipe: bowl.yaml\nseeds: 1\ngrid: {train.optimum: [0.01, 0.005]}\ntrials: 14\n"
        "tune:\n  train.dial: 0..1\n  model.decoder.layers: [1, 2]\n"
    )
    study = plait.ablate(tmp_path / "s.yaml", out=tmp_path / "s")
    for arm in study.arms:
        assert len(arm.trials) == 14 and arm.trials[0].values["train.dial"] == 0
        assert arm.tuned == min(arm.trials, key=lambda each: each.score or 1e9).values
        assert arm.tuned.keys() == {"train.lr", "train.dial", "model.decoder.layers"}
        assert abs(arm.tuned["train.dial"] - 0.7) < 0.3
    bowl.fits.clear()
    plait.ablate(tmp_path / "s.yaml", out=tmp_path / "s")
    assert bowl.fits == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train.dail: 0..0.5", "dial"),
        ("train.dial: 0.5", "needs a range"),
        ("train.dial: 0.5..0.1", "must rise"),
        ("train.dial: 0..1e999", "must rise|finite"),
        ("train.dial: {low: 0, high: 0.5, log: true}", "above 0"),
        ("train.dial: {low: 0, top: 0.5}", "top"),
        ("train.optimum: 0.1..0.2", "cannot also be tuned"),
        ("train.seed: 1..9", "not a hyperparameter"),
    ],
)
def test_a_bad_range_to_tune_names_its_line(bowl, tmp_path, line, message):
    (tmp_path / "bowl.yaml").write_text(bowl.to_yaml())
    (tmp_path / "s.yaml").write_text(
        f"recipe: bowl.yaml\ngrid: {{train.optimum: [0.01, 0.005]}}\ntune:\n  {line}\n"
    )
    with pytest.raises(plait.PlaitError, match=rf"(?s)s\.yaml:4.*({message})"):
        plait.ablate(tmp_path / "s.yaml", out=tmp_path / "s")
    assert bowl.fits == []


def test_the_tune_command_writes_a_recipe_with_the_best_values(cli, bowl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bowl.yaml").write_text(bowl.to_yaml())
    shown = cli("tune", "bowl.yaml", "train.optimum=0.04")
    assert "The best on the validation split: train.lr=0.04" in shown.stdout, shown.output
    assert plait.Recipe.load("runs/bowl-tune/tuned.yaml").options.train.lr == 0.04

    arguments = ["train.lr=1e-3..0.1", "model.dim=4,8", "--trials", 5, "--json"]
    found = json.loads(cli("tune", "bowl.yaml", *arguments).stdout)
    assert len(found["trials"]) == 5 and found["tuned"].keys() == {"train.lr", "model.dim"}
    assert found["score"] == min(each["score"] for each in found["trials"] if each["score"])


def test_a_dry_run_counts_the_tuning(cli, bowl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bowl.yaml").write_text(bowl.to_yaml())
    command = ["ablate", "bowl.yaml", "train.optimum=0.01,0.0025"]
    said = cli(*command, "--dry-run").stderr
    assert "6 of 6 runs remain" in said and "at least 6 more runs" in said
    assert bowl.fits == [] and not Path("runs").exists()
    arms = json.loads(cli(*command, "--seeds", 1, "--json").stdout)["arms"]
    assert arms[1]["tuned"] == {"train.lr": 0.0025}
    said = cli(*command, "--dry-run").stderr
    assert "4 of 6 runs remain" in said and "Tuning" not in said


def test_a_study_stored_before_tuning_stays_untuned_until_asked(bowl, tmp_path):
    plait.ablate(bowl, SHIFTED, tune=False, seeds=1, out=tmp_path)
    stored = json.loads((file := tmp_path / "study.json").read_text())
    del stored["predates_tuning"]
    file.write_text(json.dumps(stored | {"format": 1}))
    for seeds in (1, 2, 3):
        tune = False if seeds == 2 else None
        study = plait.ablate(bowl, SHIFTED, seeds=seeds, tune=tune, out=tmp_path)
        assert "Not tuned" in study.tuning and not (tmp_path / "trials").exists()
    assert plait.ablate(bowl, {"train.handicap": [0, 1]}, seeds=1, out=tmp_path).arms[1].tuned
    assert not plait.ablate(bowl, SHIFTED, seeds=1, out=tmp_path).arms[1].tuned
    assert plait.ablate(bowl, SHIFTED, seeds=1, tune=True, out=tmp_path).arms[1].tuned


def test_refine_settles_a_verdict_that_a_coarse_grid_leaves_undecided(cli, bowl, tmp_path):
    (file := tmp_path / "bowl.yaml").write_text(bowl.to_yaml())
    arms = "train={type: bowl, optimum: 0.0138},{type: bowl, optimum: 0.01, handicap: 0.008}"
    command = ["ablate", file, arms, "--margin", 1e-4, "--out", tmp_path / "s"]
    arm = json.loads(cli(*command, "--json").stdout)["arms"][1]
    assert arm["delta"] < 0 and arm["verdict"] == "undecided", arm
    assert "--refine 1" in arm["verdict_reason"]

    assert "at least 8 more runs" in cli(*command, "--refine", 2, "--dry-run").stderr
    bowl.fits.clear()
    baseline, arm = json.loads(cli(*command, "--refine", 2, "--json").stdout)["arms"]
    assert baseline["tuned"] == {"train.lr": 0.01414} and arm["verdict"] == "worse", arm
    assert len(bowl.fits) == 8 + 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"tune": False}, "not tuned"), ({"tune": {"train.dial": "0..1"}}, "Raise `trials`")],
)
def test_refine_needs_a_grid(bowl, tmp_path, settings, message):
    with pytest.raises(plait.PlaitError, match=message):
        plait.ablate(bowl, SHIFTED, refine=1, out=tmp_path, **settings)


def test_tuning_gives_up_a_rate_at_which_a_seed_diverges(bowl, tmp_path, capsys):
    axes = {"train.unstable": [1, 0.01, 1e-9]}
    study = plait.ablate(bowl, axes, seeds=2, out=tmp_path)
    _, arm, hopeless = study.arms
    assert (arm.status, arm.tuned, len(arm.scores)) == ("done", {"train.lr": 0.005}, 2)
    assert [trial.score is None for trial in arm.trials] == [False, False, True, True]
    assert "diverged with lr=0.01," in study.notes[0] and len(study.notes) == 2
    assert hopeless.status == "failed" and hopeless.tuned == {"train.lr": 0.0025}

    bowl.fits.clear()
    again = plait.ablate(bowl, {"train.unstable": [1, 0.01]}, seeds=3, out=tmp_path)
    assert [(each.lr, each.seed) for each in bowl.fits] == [(0.01, 3), (0.005, 3)]
    assert again.arms[1].trials == arm.trials


def test_each_size_of_a_single_arm_is_tuned(bowl, tmp_path):
    scale = {"train.optimum": [0.02, 0.01, 0.005]}
    suite = plait.ablate(bowl, scale=scale, seeds=1, out=tmp_path)
    assert [each.arms[0].tuned["train.lr"] for each in suite.studies] == [0.02, 0.01, 0.005]


def test_a_range_to_tune_has_the_numbers_that_its_option_takes(bowl, tmp_path):
    ranges = ["model.decoder.dropout=0..1", "model.dim=4.0..1e1"]
    trials = plait.tune(bowl, [*ranges, "train.optimum=1"], trials=4, out=tmp_path).trials
    assert all(each.score and type(each.values["model.dim"]) is int for each in trials)
    assert all(0 < each.values["model.decoder.dropout"] < 1 for each in trials[1:])


def test_a_key_cannot_be_both_matched_and_tuned(bowl, tmp_path):
    settings = {"match": "parameters", "tune": {"model.dim": "4..64"}, "out": tmp_path}
    with pytest.raises(plait.PlaitError, match=r"solves for model\.dim"):
        plait.ablate(bowl.override({"model.dim": 64}), ["model.decoder.layers=1,3"], **settings)


@pytest.fixture
def few_records(tmp_path):
    lines = (f"{'ab'[n % 2]} text{n},{'xy'[n % 2]}\n" for n in range(40))
    (tmp_path / "t.csv").write_text("text,label\n" + "".join(lines))
    recipe = {"task": "classify", "data": {"train": {"type": "csv", "path": tmp_path / "t.csv"}}}
    recipe |= {"tokenizer": "word", "model": {"dim": 8, "encoder": "bag"}}
    return plait.Recipe.from_dict(recipe | {"train": {"steps": 2, "optimizer": {"lr": 0.2}}})


def texts(folder, split):
    return {row["text"] for row in plait.load(folder).rows(split)}


def test_a_study_of_a_small_corpus_holds_out_a_validation_split(few_records, tmp_path):
    study = plait.ablate(few_records, ["model.dim=8,4"], tune=False, seeds=1, out=tmp_path / "s")
    assert study.arms[0].examples == 8 and "--folds 5" in study.notes[0]


def test_only_the_trials_of_a_small_corpus_hold_out_a_validation_split(few_records, tmp_path):
    recipe, out = few_records.override({"data.split.test": 10}), tmp_path / "s"
    [arm] = plait.ablate(recipe, tune=True, seeds=1, split="test", out=out).arms
    trained, trial = texts(out / arm.runs[0], "train"), out / arm.trials[0].run
    assert len(trained) == 30 and len(texts(trial, "valid")) == 8
    assert texts(trial, "train") | texts(trial, "valid") == trained

    [arm] = plait.ablate(few_records, ["data.fold=1"], tune=True, seeds=1, folds=2, out=out).arms
    assert arm.tuned and len(set.union(*(texts(out / run, "test") for run in arm.runs))) == 40
    assert plait.tune(few_records, out=tmp_path / "t").tuned
