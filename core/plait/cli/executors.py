"""The flags that say where a study's jobs run."""

from pathlib import Path
from typing import Annotated

import typer

from plait.errors import PlaitError

JobsOption = Annotated[
    int | None,
    typer.Option(min=1, help="Runs at once. Default: as many as the GPUs, cores and memory allow."),
]
ExecutorOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Where the jobs run: local (default) or slurm.")
]
PartitionOption = Annotated[str | None, typer.Option(metavar="NAME", help="The Slurm partition.")]
GpusOption = Annotated[int | None, typer.Option(min=0, help="GPUs for each Slurm job.")]
TimeOption = Annotated[
    str | None,
    typer.Option(
        "--time", metavar="LIMIT", help="Each Slurm job's time limit: minutes, or [D-]HH:MM:SS."
    ),
]
SettingsOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE",
        help="Any other option of the executor, such as account=lab. May be repeated.",
    ),
]


def settings(
    name: str | None,
    partition: str | None,
    gpus: int | None,
    time: str | None,
    others: list[str] | None,
) -> dict[str, object]:
    """Return the `executor` argument that these flags stand for. Errors in it name the flag."""
    from plait.config.nodes import Node, Origin
    from plait.config.yaml_io import parse

    flags = {"executor": name, "partition": partition, "gpus": gpus, "time": time}
    found: dict[str, object] = {
        "type" if flag == "executor" else flag: Node(value, Origin(f"--{flag}", str(Path.cwd())))
        for flag, value in flags.items()
        if value is not None
    }
    for text in others or ():
        key, equals, value = text.partition("=")
        if not equals:
            raise PlaitError(f"--executor-option {text} has no value. Write KEY=VALUE: cpus=4.")
        origin = Origin(f"--executor-option {text}", str(Path.cwd()))
        found[key.strip()] = parse(value, origin, lines=False)
    return found
