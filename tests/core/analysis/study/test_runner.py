"""Rounds of jobs: trials that diverge, and an executor of someone else's."""

import json
import subprocess

import pytest

import plait
from plait import prepare
from plait.analysis.study.jobs import Diverged, JobPlanner
from plait.analysis.study.resources import estimate_resources
from plait.analysis.study.runner import JobRunner, choose_executor
from plait.interfaces import Executor
from plait.registry import plugins
from plait.training import launch

QUICK = {"train.steps": 2, "task.output_ratio": 0, "task.output_extra": 3, "task.metrics": ["chrf"]}
QUICK |= {"model.encoder": "bag", "model.decoder": {"type": "gru", "layers": 1}, "search": "greedy"}


def fitted(recipe, overrides):
    prepare.fit_to_corpus(run := prepare.validate(recipe.override(overrides).config))
    return run


def run_trial(recipe, folder, overrides):
    planner = JobPlanner(folder, "valid", "loss", trials=True)
    [job] = planner.jobs_of("arm", fitted(recipe, QUICK | overrides), 1)
    with JobRunner(folder, choose_executor(None, None)) as runner:
        [error] = runner.run([job]).values()
    return job.path, error


@pytest.mark.parametrize(("lr", "said"), [(30, "far above its initial value"), (1e30, "NaN")])
def test_a_diverged_trial_stops_early_and_is_not_trained_again(
    recipe, tmp_path, monkeypatch, lr, said
):
    wild = {"train.steps": 800, "train.validate_every": 30, "train.schedule": "constant"}
    wild |= {"train.optimizer": {"type": "adamw", "lr": lr}}
    path, error = run_trial(recipe, tmp_path, wild)
    assert isinstance(error, Diverged) and said in error
    assert int(error.split("step ")[1].partition(":")[0]) <= 60
    assert not list(path.rglob("*.safetensors"))
    monkeypatch.setattr(launch, "fit", lambda run: 1 / 0)
    again = run_trial(recipe, tmp_path, wild)
    assert again == (path, error) and isinstance(again[1], Diverged)


def test_a_trial_that_ran_out_of_memory_has_not_diverged_and_is_trained_again(
    recipe, tmp_path, monkeypatch
):
    def fail(run):
        raise MemoryError

    with monkeypatch.context() as patch:
        patch.setattr(launch, "fit", fail)
        _, error = run_trial(recipe, tmp_path, {})
    assert error and not isinstance(error, Diverged)
    path, error = run_trial(recipe, tmp_path, {})
    assert error is None and json.loads((path / "scores.json").read_bytes())["valid"]["loss"] > 0


def test_threads_and_memory_grow_with_the_model(recipe):
    small = estimate_resources(fitted(recipe, {}))
    wide = {"model.dim": 1024, "train.batch_tokens": 4096}
    large = estimate_resources(fitted(recipe, wide))
    weights = 28 * 1024**2  # twelve attention projections, and two feed-forward networks
    assert small.threads == 1 and small.memory < 2**30
    assert large.threads == 8 and large.memory > small.memory + 16 * weights


def test_another_executor_is_one_method_and_plugin_files_travel(recipe, registry, tmp_path):
    (file := tmp_path / "parts.py").write_text(
        "from plait.interfaces import *\nclass Mine(PositionalEncoding, name='mine'): pass\n"
    )
    registry.add(plugins.from_file(file))

    @plait.register
    class Elsewhere(Executor, name="elsewhere"):
        def run(self, jobs):
            file.unlink()
            for job in jobs:
                status = subprocess.call(job.command, cwd="/")
                yield job, f"it exited with status {status}" if status else None

    mine = {"model.encoder": {"type": "transformer", "layers": 1, "position": "mine"}}
    recipe = recipe.override(QUICK).override(mine | {"precision": "auto"})
    axis = {"train.optimizer.lr": [0.01, 1e-2]}
    [here, _] = plait.ablate(recipe, axis, seeds=1, metric="loss", out=tmp_path / "a").arms
    [there, _] = plait.ablate(
        recipe, axis, seeds=1, metric="loss", executor="elsewhere", out=tmp_path / "b"
    ).arms
    assert (there.status, there.mean) == ("done", here.mean)
