"""Trains a pipeline's stages in turn, each as a run in a folder of its own."""

from collections.abc import Callable
from pathlib import Path

from plait.config.recipe import Recipe
from plait.errors import PlaitError
from plait.runs import preparing, storing
from plait.runs.claiming import locked, refuse_other_files
from plait.runs.folder import stages_in, write_stages
from plait.runs.rehearsing import rehearse
from plait.runs.run import Run
from plait.terminal import console


def train_stages(pipeline: Recipe, path: Path, train: Callable[[Recipe, Path], Run]) -> Run:
    """Gives the last stage's run. `train` does only what a stage's folder lacks."""
    stages = {name: each for name, each in pipeline._stages.items() if isinstance(each, Recipe)}
    sketches = preparing.plan_stages(pipeline)
    _stored_stages(pipeline, path)  # before locking, which would leave a file in any folder
    for sketch in sketches:  # a fault in the last stage's files must not wait for the first's end
        storing.data_hashes(sketch)
    for sketch in sketches[1:]:
        rehearse(sketch)
    trained: dict[str, str] = {}
    with locked(path):
        # An extended pipeline's folder stands for the old last stage until the new one is done.
        if not _stored_stages(pipeline, path):
            write_stages(path, list(stages))
        for number, (name, stage) in enumerate(stages.items(), 1):
            console().print(f"Stage {number} of {len(stages)}: {name}", style="bold")
            run = train(stage._after(trained), path / name)
            trained[name] = str((path / name).absolute())
        write_stages(path, list(stages))
    return run


def _stored_stages(pipeline: Recipe, path: Path) -> list[str]:
    """Refuses a folder that holds something else."""
    if not (stored := stages_in(path)):
        refuse_other_files(path, "pipeline")
    elif not pipeline._stages.keys() & stored:
        raise PlaitError(
            f"holds another pipeline ({', '.join(stored)}), which is left alone. Name another "
            "folder with --out, or delete this one.",
            file=path,
        )
    return stored
