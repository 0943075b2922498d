"""What every command shares: `--plugin`, `--debug`, notices, and error reporting."""

import functools
import gc
import inspect
import io
import json
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Annotated, Any

import typer

from plait.errors import PlaitError, explain
from plait.messages import log
from plait.terminal import tolerant

PluginsOption = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE.py", help="Load parts from this file. May be repeated."),
]
DebugOption = Annotated[bool, typer.Option("--debug", help="Show the traceback of an error.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
RecipeArgument = Annotated[str, typer.Argument(help="A YAML file, or a shipped name.")]
RunArgument = Annotated[str, typer.Argument(help="A run folder, hf:NAME, or a file to import.")]
OverridesArgument = Annotated[
    list[str] | None,
    typer.Argument(metavar="[KEY=VALUE]...", help="Changes to the recipe, such as train.epochs=3."),
]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--plugin` and `--debug`, before or after its name."""

    @functools.wraps(function)
    def wrapped(
        context: typer.Context, plugin: list[Path] | None, debug: bool, **given: Any
    ) -> None:
        earlier_plugins, earlier_debug = context.obj
        with _reporting(debug or earlier_debug):
            _import_parts()
            _load_plugins([*earlier_plugins, *(plugin or [])])
            function(**given)

    signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
    added = [
        inspect.Parameter("context", keyword, annotation=typer.Context),
        inspect.Parameter("plugin", keyword, annotation=PluginsOption, default=None),
        inspect.Parameter("debug", keyword, annotation=DebugOption, default=False),
    ]
    vars(wrapped)["__signature__"] = signature.replace(
        parameters=[*signature.parameters.values(), *added]
    )
    wrapped.__annotations__ = function.__annotations__ | {
        each.name: each.annotation for each in added
    }
    return wrapped


def _import_parts() -> None:
    """Load the plugins with the garbage collector off, which saves a second on importing torch."""
    if "torch" in sys.modules:  # so this is not the start of the process
        return
    gc.disable()
    try:
        from plait.registry.catalog import registry

        registry()
    finally:
        gc.freeze()
        gc.enable()


def _load_plugins(files: list[Path]) -> None:
    by_name: dict[str, Path] = {}
    for file in files:
        from plait.registry import catalog, plugins

        if (other := by_name.setdefault(file.stem, file)).resolve() != file.resolve():
            raise PlaitError(f"has the same name as the plugin {other}. Rename one.", file=file)
        catalog.registry().add(plugins.from_file(file))


def print_json(value: object, indent: int | None = None) -> None:
    """Print a value as JSON, with null in place of NaN and infinity."""
    finite = json.loads(json.dumps(value), parse_constant=lambda _: None)
    text = json.dumps(finite, ensure_ascii=False, indent=indent)
    # These end a line for some readers, and JSON does not escape them.
    print(text.translate({code: f"\\u{code:04x}" for code in (0x85, 0x2028, 0x2029)}))


def print_folder(what: str, folder: Path | None) -> None:
    from plait.analysis.report import FILE

    print(f"The {what} is in {folder}.", file=sys.stderr)
    if folder and (folder / FILE).is_file():
        print(f"Its report is {folder / FILE}", file=sys.stderr)


class _Notices(logging.Handler):
    """Prints each notice once, to the current `sys.stderr`, which a progress bar may redirect."""

    def __init__(self) -> None:
        super().__init__()
        self.printed: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self.printed:
            self.printed.add(message)
            print(f"note: {message}", file=sys.stderr)


@contextmanager
def _reporting(debug: bool) -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    log.addHandler(notices := _Notices())
    with redirect_stderr(tolerant(sys.stderr)):
        try:
            yield
            sys.stdout.flush()
        except KeyboardInterrupt as interrupt:
            raise typer.Exit(getattr(interrupt, "exit_code", 130)) from None
        except BrokenPipeError:  # the reader, such as `head`, has closed the pipe
            pass
        except (PlaitError, OSError) as error:
            if debug:
                raise
            print(f"error: {explain(error)}", file=sys.stderr)
            raise typer.Exit(getattr(error, "exit_code", 2)) from None
        finally:
            log.removeHandler(notices)
            _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Discard output that cannot be flushed, or Python would exit with 120 and not our code."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
