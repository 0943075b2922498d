"""`plait train`, `evaluate` and `predict`."""

import itertools
import sys
from collections.abc import Iterator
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

LINES_AT_ONCE = 2000
EXPLAINED_AT_ONCE = 32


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


def predict(
    run: RunArgument,
    texts: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TEXT]...", help="Standard input if none is given."),
    ] = None,
    input: Annotated[
        str | None, typer.Option(metavar="FILE", help="Read a text a line from this file.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="The input's encoding, if not UTF-8.")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe. May be repeated."),
    ] = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, with scores.")] = False,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain", help="With --json, add token scores, attention and word alignments."
        ),
    ] = False,
) -> None:
    """Print one answer for each input, in order."""
    if texts and input:
        raise plait.PlaitError("give either texts or --input, not both.")
    if explain and not json:
        raise plait.PlaitError("--explain adds to the JSON records. Add --json.")
    loaded = plait.load(run, overrides or ())
    for text in texts or []:
        if "=" in text and text.split("=")[0].split(".")[0] in dict(loaded.recipe.options):
            plait.notice(f"{text!r} is taken as a text. To change the recipe, write --set first.")
    lines = _inputs(texts, input, encoding)
    typed = not (texts or input) and sys.stdin.isatty()
    at_once = 1 if typed else EXPLAINED_AT_ONCE if explain else LINES_AT_ONCE
    while chunk := list(itertools.islice(lines, at_once)):
        for record in loaded.predict(chunk, details=True, explain=explain):
            if json:
                print_json(record)
                continue
            if len(record.get("hypotheses", ())) > 1:
                plait.notice("Only the best hypothesis is printed. --json gives them all.")
            print(record["output"])
        sys.stdout.flush()


def _inputs(texts: list[str] | None, file: str | None, encoding: str | None) -> Iterator[str]:
    from plait.data.lines import decode_lines, read_lines

    if texts:
        if any("\udc80" <= character <= "\udcff" for text in texts for character in text):
            raise plait.PlaitError("a TEXT is not UTF-8. Give it in a file, with --encoding.")
        return iter(texts)
    if file and file != "-":
        return read_lines(file, encoding)
    return decode_lines(sys.stdin.buffer, "standard input", encoding)


def _print_scores(split: str, scores: dict[str, Any]) -> None:
    figures = {name: value for name, value in scores.items() if isinstance(value, float)}
    width = max(map(len, figures), default=0)
    print(f"{split}: {scores['examples']:,} examples")
    for name, value in figures.items():
        signature = scores.get("signatures", {}).get(name, "")
        print(f"  {name:<{width}}  {value:7.2f}  {signature}".rstrip())
