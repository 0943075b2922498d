"""`plait predict` and `score`."""

import itertools
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

import plait
from plait.cli.common import RunArgument, print_json

LINES_AT_ONCE = 2000
EXPLAINED_AT_ONCE = 32

TextsArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[TEXT]...", help="Standard input if none is given.")
]
InputOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Read a text a line from this file.")
]
EncodingOption = Annotated[str | None, typer.Option(help="The input's encoding, if not UTF-8.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change the recipe. May be repeated."),
]


def predict(
    run: RunArgument,
    texts: TextsArgument = None,
    input: InputOption = None,
    encoding: EncodingOption = None,
    overrides: SetOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, with scores.")] = False,
    explain: Annotated[
        bool,
        typer.Option(
            "--explain", help="With --json, add token scores, attention and word alignments."
        ),
    ] = False,
) -> None:
    """Print one answer for each input, in order."""
    if explain and not json:
        raise plait.PlaitError("--explain adds to the JSON records. Add --json.")
    loaded = _load(run, overrides, texts, input)
    at_once = EXPLAINED_AT_ONCE if explain else LINES_AT_ONCE
    for chunk in _chunks(texts, input, encoding, at_once):
        if len(chunk) == 1 and sys.stdout.isatty() and not json:
            _stream(loaded, chunk[0])
            continue
        for record in loaded.predict(chunk, details=True, explain=explain):
            if json:
                print_json(record)
                continue
            if len(record.get("hypotheses", ())) > 1:
                plait.notice("Only the best hypothesis is printed. --json gives them all.")
            print(record["output"])
        sys.stdout.flush()


def score(
    run: RunArgument,
    texts: TextsArgument = None,
    input: InputOption = None,
    encoding: EncodingOption = None,
    overrides: SetOption = None,
    json: Annotated[bool, typer.Option("--json", help="Print JSON Lines, by token too.")] = False,
) -> None:
    """Print the natural logarithm of each line's probability under a language model."""
    loaded = _load(run, overrides, texts, input)
    for chunk in _chunks(texts, input, encoding, LINES_AT_ONCE):
        for record in loaded.score(chunk):
            if json:
                print_json(record)
            else:
                print(f"{record['log_probability']:.6f}")
        sys.stdout.flush()


def _load(
    run: str, overrides: list[str] | None, texts: list[str] | None, file: str | None
) -> "plait.Run":
    if texts and file:
        raise plait.PlaitError("give either texts or --input, not both.")
    loaded = plait.load(run, overrides or ())
    for text in texts or []:
        if "=" in text and text.split("=")[0].split(".")[0] in dict(loaded.recipe.options):
            plait.notice(f"{text!r} is taken as a text. To change the recipe, write --set first.")
    return loaded


def _stream(run: "plait.Run", text: str) -> None:
    with run._scoring():
        for piece in run.task.stream(run, text):
            print(piece, end="", flush=True)
    print()


def _chunks(
    texts: list[str] | None, file: str | None, encoding: str | None, size: int
) -> Iterator[list[str]]:
    lines = _inputs(texts, file, encoding)
    typed = not (texts or file) and sys.stdin.isatty()
    while chunk := list(itertools.islice(lines, 1 if typed else size)):
        yield chunk


def _inputs(texts: list[str] | None, file: str | None, encoding: str | None) -> Iterator[str]:
    from plait.data.lines import decode_lines, read_lines

    if texts:
        if any("\udc80" <= character <= "\udcff" for text in texts for character in text):
            raise plait.PlaitError("a TEXT is not UTF-8. Give it in a file, with --encoding.")
        return iter(texts)
    if file and file != "-":
        return read_lines(file, encoding)
    return decode_lines(sys.stdin.buffer, "standard input", encoding)
