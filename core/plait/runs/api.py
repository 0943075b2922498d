"""`plait.build`, `plait.train` and `plait.load`."""

import os
from pathlib import Path

from plait.config.layering import Overrides
from plait.config.recipe import Recipe
from plait.distributed import leading, torchrun
from plait.errors import PlaitError
from plait.messages import notice
from plait.runs import changes, fitting, loading, pipelines, preparing
from plait.runs.folder import RunFolder
from plait.runs.run import Run

AnyPath = str | os.PathLike[str]


def build(recipe: Recipe | AnyPath) -> Run:
    """An untrained run: tokenizers fitted to the corpus, and a model with its first weights."""
    run = preparing.plan(_as_recipe(recipe))
    if waiting := preparing.untrained_stages(run.recipe):
        raise PlaitError(
            f"this stage needs {', '.join(waiting)} to be trained. Use `plait.train`, or name a "
            f"trained run as `stages.{waiting[0]}`."
        )
    preparing.complete(run)
    return run


def train(recipe: Recipe | Run | AnyPath, out: AnyPath | None = None) -> Run:
    """Train into the folder `out` (`runs/NAME` by default), then score the test split.

    Called again, it resumes. Given a Run, it trains that run's model as it now stands. Given a
    pipeline, it trains each stage in `out/STAGE`, and returns the last. Under torchrun every
    process makes this call, and gets a copy of the run that process 0 returns.
    """

    def begin() -> Run:
        given = recipe if isinstance(recipe, Run) else _as_recipe(recipe)
        if torchrun.team():
            leading.refuse_idle_team(given.recipe if isinstance(given, Run) else given)
        return _train(given, out)

    run = torchrun.lead(begin, copied=True)
    assert run is not None
    return run


def _train(recipe: Recipe | Run, out: AnyPath | None) -> Run:
    name = (recipe.recipe if isinstance(recipe, Run) else recipe).name
    path = Path("runs", name) if out is None else Path(out)
    if isinstance(recipe, Run):
        changes.adopt(run := recipe)
        preparing.require_trainable(run)
    elif recipe._stages:
        return pipelines.train_stages(recipe, path, _train)
    else:
        run = preparing.plan(recipe)
    fitting.fit(run, RunFolder(path), ("valid", "test"), sketched=run is not recipe)
    if "test" not in run.scores | run._trained_on:
        notice("There is no test split. Give `data.test`, or train anew with `data.split.test`.")
    from plait.analysis import report  # which imports this module, to load runs

    report.attempt(run)
    return run


def load(run: AnyPath, overrides: Overrides = ()) -> Run:
    """Open a run folder, `hf:NAME`, or a file that an importer knows.

    Overrides may change what training did not fix, such as `search`.
    """
    return loading.load(os.fspath(run), overrides)


def _as_recipe(recipe: Recipe | AnyPath) -> Recipe:
    return recipe if isinstance(recipe, Recipe) else Recipe.load(recipe)
