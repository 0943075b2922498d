"""The command `plait ablate`."""

from pathlib import Path
from typing import Annotated

import typer

import plait
from plait.cli import executors
from plait.cli.common import JsonOption, print_folder, print_json


def ablate(
    subject: Annotated[
        str, typer.Argument(metavar="RECIPE|STUDY", help="A YAML file, or a built-in name.")
    ],
    axes: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=A,B]...", help="Values to try. The first are the baseline."),
    ] = None,
    seeds: Annotated[
        int | None, typer.Option(help="Seeds per arm. Default: the study's, or 3.")
    ] = None,
    metric: Annotated[
        str | None, typer.Option(help="The metric to compare. Default: the task's main metric.")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(help="The split to compare on: valid (default), test or a named one."),
    ] = None,
    jobs: executors.JobsOption = None,
    executor: executors.ExecutorOption = None,
    partition: executors.PartitionOption = None,
    gpus: executors.GpusOption = None,
    time: executors.TimeOption = None,
    executor_option: executors.SettingsOption = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="The study's folder.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show the arms and a time estimate, and stop.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Train variants of a recipe, and test which differences are significant."""
    from plait.analysis.study import tables

    study = plait.ablate(
        subject,
        axes or (),
        seeds=seeds,
        metric=metric,
        split=split,
        jobs=jobs,
        executor=executors.settings(executor, partition, gpus, time, executor_option),
        out=out,
        dry_run=dry_run,
    )
    if json:
        print_json(study.model_dump())
    elif not dry_run:
        tables.show(study)
    if not dry_run:
        print_folder("study", study.folder)
    if any(arm.status == "failed" for arm in study.arms):
        raise typer.Exit(1)
