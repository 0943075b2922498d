"""`plait report`, `inspect` and `plot`."""

import warnings
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from plait.cli.common import JsonOption, OverridesArgument, RunArgument, command, print_json
from plait.files import atomic, output_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PICTURES = (".png", ".svg", ".pdf")
PART = "A name, a mapping such as '{type: NAME, OPTION: VALUE}', or a run folder."


def _picture(file: Path) -> Path:
    if file.suffix.lower() not in PICTURES:
        raise typer.BadParameter(f"end the name with one of {', '.join(PICTURES)}.")
    return file


def _page(file: Path | None) -> Path | None:
    if file and file.suffix.lower() != ".html":
        raise typer.BadParameter("end the name with .html.")
    return file


OutOption = Annotated[
    Path, typer.Option(metavar="FILE", help="A .png, .svg or .pdf to write.", callback=_picture)
]
LengthOption = Annotated[int, typer.Option(help="Tokens in the sequence.", max=4096)]
DecoderOption = Annotated[bool, typer.Option("--decoder", help="Take a decoder, not an encoder.")]


def report(
    subject: Annotated[
        Path, typer.Argument(metavar="RUN|STUDY", help="A folder, hf:NAME, or a file to import.")
    ],
    text: Annotated[
        str | None, typer.Option(help="The input whose attention is drawn. An example if not set.")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="An .html to write, if not that one.", callback=_page),
    ] = None,
) -> None:
    """Write report.html, one page that opens offline, in a run's or a study's folder."""
    from plait.analysis.report import write

    print(write(subject, text, out and output_path(out)))


def inspect(
    subject: Annotated[
        str, typer.Argument(metavar="RECIPE|RUN", help="A YAML file, a shipped name or a run.")
    ],
    overrides: OverridesArgument = None,
    json: JsonOption = False,
) -> None:
    """Print the module tree, with tensor shapes and parameters. It reads no corpus."""
    from plait.analysis.inspection import inspection

    found = inspection.inspect(subject, overrides or ())
    if json:
        print_json(asdict(found))
    else:
        print(found.text())


def attention(
    run: RunArgument,
    text: Annotated[str, typer.Argument(help="The input to answer.")],
    out: OutOption,
    kind: Annotated[
        str | None,
        typer.Option(help="cross, encoder or decoder. The first that it has if not set."),
    ] = None,
    layer: Annotated[
        int | None, typer.Option(help="Draw each head of this layer, and not the mean of all.")
    ] = None,
) -> None:
    """Where a run's model looks as it answers one input."""
    from plait import plots

    _save(plots.attention(run, text, kind=kind, layer=layer), out)


def positions(
    encoding: Annotated[str, typer.Argument(help=PART)],
    out: OutOption,
    length: LengthOption = 64,
    decoder: DecoderOption = False,
) -> None:
    """A position encoding, and its similarity by distance."""
    from plait import plots

    _save(plots.positions(encoding, length=length, decoder=decoder), out)


def gradients(
    stacks: Annotated[list[str], typer.Argument(metavar="STACK...", help=PART)],
    out: OutOption,
    length: LengthOption = 100,
    decoder: DecoderOption = False,
) -> None:
    """Gradient size by time lag, for each stack named."""
    from plait import plots

    _save(plots.gradients(*stacks, length=length, decoder=decoder), out)


def receptive_field(
    stack: Annotated[str, typer.Argument(help=PART)],
    out: OutOption,
    length: LengthOption = 33,
    decoder: DecoderOption = False,
) -> None:
    """The inputs that each layer of a stack depends on."""
    from plait import plots

    _save(plots.receptive_field(stack, length=length, decoder=decoder), out)


def _save(figure: "Figure", file: Path) -> None:
    with atomic(output_path(file)) as partial, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a notice has said so, once
        figure.savefig(partial, format=file.suffix[1:].lower(), dpi=150)
    print(file)


plot = typer.Typer(help="Draw one figure.", no_args_is_help=True, rich_markup_mode=None)
for _kind in (attention, positions, gradients, receptive_field):
    plot.command()(command(_kind))
