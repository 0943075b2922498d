import json
from pathlib import Path

import pytest

import plait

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
    (tmp_path / "counts.yaml").write_text(plait.Recipe.from_dict(counts).to_yaml())
    (tmp_path / "s.yaml").write_text(
        "recipe: counts.yaml\nseeds: 1\nvariants: {counts: {}, bowl: {recipe: bowl.yaml}}"
    )
    counted, fitted = plait.ablate(tmp_path / "s.yaml", out=tmp_path / "s").arms
    assert (counted.tuned, counted.flops, fitted.tuned) == ({}, None, {"train.lr": 0.01})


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
    with pytest.raises(plait.PlaitError, match=rf"(?s)s\.yaml:4.*{message}"):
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
    for seeds in (2, 3):
        study = plait.ablate(bowl, SHIFTED, seeds=seeds, out=tmp_path)
        assert "Not tuned" in study.tuning and not (tmp_path / "trials").exists()
    assert plait.ablate(bowl, {"train.handicap": [0, 1]}, seeds=1, out=tmp_path).arms[1].tuned
    assert not plait.ablate(bowl, SHIFTED, seeds=1, out=tmp_path).arms[1].tuned
    assert plait.ablate(bowl, SHIFTED, seeds=1, tune=True, out=tmp_path).arms[1].tuned
