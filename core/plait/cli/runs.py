"""`plait train`, `evaluate` and `export`."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import plait
from plait.cli.common import (
    JsonOption,
    OverridesArgument,
    RecipeArgument,
    RunArgument,
    print_folder,
    print_json,
)


def train(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The run's folder. runs/NAME if not given.")
    ] = None,
) -> None:
    """Train a recipe, then score the test split. Run again, it resumes."""
    run = plait.train(plait.Recipe.load(recipe, overrides or ()), out)
    split = "test" if "test" in run.scores else "valid"
    _print_scores(split, run.scores[split])
    print_folder("run", run.folder)


def evaluate(
    run: RunArgument,
    overrides: OverridesArgument = None,
    split: Annotated[str, typer.Option(help="train, valid or test.")] = "test",
    json: JsonOption = False,
) -> None:
    """Score a run on a split of its data."""
    scores = plait.load(run, overrides or ()).evaluate(split)
    if json:
        print_json(scores)
    else:
        _print_scores(split, scores)


def export(
    run: RunArgument,
    to: Annotated[str, typer.Option(metavar="FORMAT", help="See `plait list exporter`.")],
    out: Annotated[Path, typer.Option(metavar="PATH", help="A new file or folder.")],
) -> None:
    """Write a run's model for another tool to read."""
    plait.load(run).export(to, out)
    print(f"Wrote {out}.", file=sys.stderr)


def _print_scores(split: str, scores: dict[str, Any]) -> None:
    figures = {name: value for name, value in scores.items() if isinstance(value, float)}
    counts = [f"{value:,} {name}" for name, value in scores.items() if isinstance(value, int)]
    width = max(map(len, figures), default=0)
    print(f"{split}: {', '.join(counts)}")
    for name, value in figures.items():
        signature = scores.get("signatures", {}).get(name, "")
        print(f"  {name:<{width}}  {value:7.2f}  {signature}".rstrip())
