"""`plait check` and `schema`."""

from typing import Annotated

import typer

import plait
from plait.cli.common import OverridesArgument, RecipeArgument, print_json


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
