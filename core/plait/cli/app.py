"""Joins the commands into one program."""

from typing import Annotated

import typer

from plait.cli import data, inspection, listing, predicting, runs, serve, studies
from plait.cli.common import DebugOption, PluginsOption, command
from plait.cli.plugin import app as plugin_app
from plait.ops.allocator import keep_few_kernels, reuse_freed_memory

app = typer.Typer(
    help="Build neural text models from interchangeable parts. Try: plait train quickstart",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("train")(command(runs.train))
app.command("evaluate")(command(runs.evaluate))
app.command("predict")(command(predicting.predict))
app.command("score")(command(predicting.score))
app.command("serve")(command(serve.serve))
app.command("ablate")(command(studies.ablate))
app.command("tune")(command(studies.tune))
app.command("report")(command(inspection.report))
app.command("inspect")(command(inspection.inspect))
app.command("export")(command(runs.export))
app.command("check")(command(listing.check))
app.command("data")(command(data.data))
app.command("list")(command(listing.list_parts))
app.command("schema")(command(listing.schema))
app.add_typer(inspection.plot, name="plot")
app.add_typer(plugin_app, name="plugin")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"plait {version('plait-nlp')}")
        raise typer.Exit


@app.callback()
def _before_command(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
    plugin: PluginsOption = None,
    debug: DebugOption = False,
) -> None:
    context.obj = (plugin or [], debug)


def main() -> None:
    """Run the command. Process-wide settings are changed here only, never in library code."""
    reuse_freed_memory()
    keep_few_kernels()
    app(prog_name="plait")
