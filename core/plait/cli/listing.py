"""`plait list`, `check` and `schema`: the commands that describe parts and recipes."""

import json as json_module
import re
from typing import TYPE_CHECKING, Annotated, Any

import typer

import plait
from plait.cli.common import JsonOption, OverridesArgument, RecipeArgument, print_json
from plait.errors import PlaitError, suggest

if TYPE_CHECKING:
    from collections.abc import Iterable
    from pathlib import Path

Summaries = dict[str, dict[str, str]]
"""A one-line summary of each part, recipe or corpus, by kind and name."""


def list_parts(
    kind: Annotated[
        str | None, typer.Argument(help="A kind of part, `recipes`, `studies` or `corpora`.")
    ] = None,
    name: Annotated[str | None, typer.Argument(help="A name of that kind.")] = None,
    json: JsonOption = False,
) -> None:
    """Show the parts, recipes and corpora, or one part's options."""
    from plait.registry.catalog import registry

    files = {
        "recipes": registry().recipes(),
        "studies": registry().studies(),
        "corpora": registry().corpora(),
    }
    summaries = {
        each: {key: part.summary() for key, part in registry().parts(each).items()}
        for each in registry().kinds()
    } | {
        group: {key: _summary(file) for key, file in found.items()}
        for group, found in files.items()
    }
    if kind is not None:
        kind = _kind(kind, summaries)
    if kind is None or name is None:
        names = {each: list(summaries[each]) for each in ([kind] if kind else summaries)}
        if json:
            print_json(names)
        elif kind:
            _print_table(summaries[kind].items())
        else:
            _print_table((each, "  ".join(found)) for each, found in names.items())
    elif kind in files:
        if name not in files[kind]:
            fix = _commands_for(name, {kind: summaries[kind]}) or suggest(name, files[kind])
            raise PlaitError(f"{name!r} is not among the {kind}. {fix}")
        text = files[kind][name].read_text(encoding="utf-8")
        print_json({"name": name, "yaml": text}) if json else print(text.rstrip())
    else:
        from plait.config.schema import describe

        described = describe(registry().find(kind, name))
        print_json(described) if json else _print_part(described)


def check(
    recipe: RecipeArgument,
    overrides: OverridesArgument = None,
    show: Annotated[
        bool, typer.Option("--show", help="Print it with every option filled in.")
    ] = False,
) -> None:
    """Validate a recipe, without reading its corpus."""
    loaded = plait.Recipe.load(recipe, overrides or ())
    loaded.check()
    print(loaded.to_yaml().rstrip() if show else f"{recipe} is valid.")


def schema() -> None:
    """Print a JSON Schema of recipes, installed plugins included, for editor completion."""
    from plait.config.schema import recipe_schema

    print_json(recipe_schema(), indent=2)


def _kind(typed: str, kinds: Summaries) -> str:
    """Return the kind that `typed` names, in the singular or the plural."""
    for each in kinds:
        if typed in (
            each,
            f"{each}s",
            f"{each}es",
            {"corpora": "corpus", "recipes": "recipe", "studies": "study"}.get(each),
        ):
            return each
    fix = _commands_for(typed, kinds) or suggest(typed, kinds)
    raise PlaitError(f"there is no kind of part named {typed!r}. {fix}")


def _commands_for(typed: str, kinds: Summaries) -> str:
    """Suggest the commands that show anything with this name, of any kind."""
    commands = [
        f"`plait list {kind} {name}`"
        for kind, names in kinds.items()
        for name in names
        if typed in (name, name.rpartition("/")[2])
    ]
    return f"Try {' or '.join(commands)}." if commands else ""


def _summary(file: "Path") -> str:
    """Return the first sentence of a recipe's opening comment, or of a corpus's `description`."""
    text = file.read_text(encoding="utf-8", errors="replace")
    opening = re.match(r"(?:#.*\n)+", text) or re.match(r"description:.*\n(?: .*\n)*", text)
    bare = re.sub(r"(?m)^(#|description:( [>|]-?)?)", "", opening[0] if opening else "")
    return re.split(r"(?<=[.?]) (?=[A-Z`])", " ".join(bare.split()))[0]


def _print_part(part: dict[str, Any]) -> None:
    print(f"{part['kind']} {part['name']}, from {part['package']}\n\n{part['description']}\n")
    _print_table(
        (
            f"{name}: {'required' if option['required'] else json_module.dumps(option['default'])}",
            f"{option['description']} ({option['accepts']})",
        )
        for name, option in part["options"].items()
    )


def _print_table(rows: "Iterable[tuple[str, str]]") -> None:
    from rich.table import Table

    from plait.terminal import console

    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows:
        table.add_row(*row)
    console(results=True).print(table, soft_wrap=False)
