"""Takes a recipe to a run that is ready to train."""

from collections.abc import Iterator

from plait.config.nodes import STAGE
from plait.config.recipe import Recipe
from plait.errors import Key, OptionError, PlaitError
from plait.interfaces import Batch
from plait.runs import assembly, tokenizers
from plait.runs.inheriting import Inheritance
from plait.runs.kinship import check_inheritance
from plait.runs.provenance import files_named
from plait.runs.run import Run

SURVEYED_AT_ONCE = 20_000


def plan(recipe: Recipe) -> Run:
    """A sketch of a run that can be trained. Of a pipeline: of its last stage, if all can be."""
    if recipe._stages:
        return plan_stages(recipe)[-1]
    run = assembly.sketch(recipe)
    require_trainable(run)
    if recipe.options.init:
        with recipe._locating():
            check_inheritance(run)
    for key, members in files_named(recipe.options).items():
        for member in members if key.startswith("combine.") else ():
            _require_run(recipe, tuple(key.split(".")), member)
    return run


def plan_stages(pipeline: Recipe) -> list[Run]:
    for name, stage in pipeline._stages.items():
        if isinstance(stage, str):
            _require_run(pipeline, ("stages", name), stage, " To train a recipe: {extends: NAME}.")
    return [plan(each) for each in pipeline._stages.values() if isinstance(each, Recipe)]


def _require_run(recipe: Recipe, key: Key, source: str, advice: str = "") -> None:
    try:
        recipe._setting.recipe_of(source)
    except PlaitError as error:
        with recipe._locating():
            raise OptionError(key, f"{error}{advice}") from error


def untrained_stages(recipe: Recipe) -> list[str]:
    """The earlier stages that this one names, and that are still to be trained."""
    named = [each for files in files_named(recipe.options).values() for each in files]
    return [name for name in recipe._setting.earlier if STAGE + name in named]


def require_trainable(run: Run) -> None:
    options = run.recipe.options
    with run.recipe._locating():
        if options.data.train is None:
            raise options.refuse(
                "data", "is required, so add it: a shipped corpus's name, or at least `train`."
            )
        run._trainer.check(run)


def learn(run: Run) -> Inheritance | None:
    """Make a sketch's tokenizers and task ready."""
    heritage = Inheritance(run) if run.recipe.options.init else None
    if heritage and heritage.options.takes_tokenizers:
        heritage.take_tokenizers()
    else:
        tokenizers.fit(run)
    run.task.learned = run.task.learn(run._split("train"))
    return heritage


def survey(run: Run) -> None:
    """Show the training examples to the parts that count them. Most never ask for one."""

    class Batches:
        def __iter__(self) -> Iterator[Batch]:
            return run.batches(tokens=SURVEYED_AT_ONCE, prepared=False)

    with run.recipe._locating():
        for side, embedding in run.model.sides().items():
            embedding.survey(Batches(), side)
        for objective in run.model.terms.values():
            objective.survey(Batches())
    if run._extractor is not None:
        run._extractor.training_batches = lambda: run.batches(prepared=False)


def complete(run: Run) -> None:
    """Give a sketch its tokenizers and its first weights."""
    heritage = learn(run)
    assembly.materialise(run)
    survey(run)
    if heritage and heritage.options.weights:
        with run.recipe._locating():
            heritage.transfer()
