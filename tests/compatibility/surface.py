"""All that Plait makes public, as lines of one fact each.

A change that can break a user removes a line. One that cannot, such as a new option, only adds.
"""

import inspect
import json
from importlib import import_module, metadata
from pathlib import Path
from typing import Literal, get_args, get_origin

import typer.main
from pydantic import BaseModel

from plait.analysis.study.design import StudyOptions
from plait.analysis.study.results import ArmResult
from plait.cli.app import app
from plait.config.options import RecipeOptions
from plait.interfaces.options import slots
from plait.registry import catalog, plugins

FILE = Path(__file__).with_name("surface.txt")
PACKAGE = "plait-nlp"
CORE = ["", ".data", ".errors", ".interfaces", ".nn", ".plots", ".testing"]


def promised():
    return set(FILE.read_text("utf-8").splitlines()) if FILE.exists() else set()


def present():
    registry = catalog.Registry()
    for plugin in plugins.installed():
        if plugin.owner == PACKAGE:
            assert isinstance(plugin, plugins.Plugin), plugin.cause
            registry.add(plugin)
    return {*_python(), *_command("plait", typer.main.get_command(app)), *_recipes(registry)}


def _python():
    points = metadata.distribution(PACKAGE).entry_points.select(group="plait")
    packages = [point.module for point in points if not point.module.startswith("plait.")]
    for module in map(import_module, [*(f"plait{each}" for each in CORE), *packages]):
        for name in module.__all__:
            yield from _object(f"python {module.__name__}.{name}", getattr(module, name))
    yield from _object("python plait.StudyResult.arms[]", ArmResult)


def _object(name, item):
    yield name
    if inspect.isfunction(item):
        yield from _signature(name, item)
    elif inspect.isclass(item) and _is_ours(item):
        yield from _class(name, item)


def _class(name, cls):
    if issubclass(cls, BaseModel):
        yield from (f"{name}.{field}" for field in cls.model_fields)
    elif _is_ours(cls.__init__):
        yield from _signature(name, cls.__init__)
    if getattr(cls, "kind", None) and getattr(cls, "name", None):
        return  # a part, whose methods are its kind's
    if inspect.isabstract(cls):  # one more would break every plugin of this kind
        yield f"{name} leaves abstract: {', '.join(sorted(cls.__abstractmethods__))}"
    for base in filter(_is_ours, cls.__mro__):
        for member in {*vars(base), *inspect.get_annotations(base)}:
            if not member.startswith(("_", "model_")):
                found = inspect.getattr_static(cls, member, None)
                found = getattr(found, "__func__", found)
                yield from _object(f"{name}.{member}", None if inspect.isclass(found) else found)


def _is_ours(item):
    return (getattr(item, "__module__", None) or "").startswith("plait")


def _signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    parameters = [each for each in parameters if each.name not in ("self", "cls")]
    starred = [each for each in parameters if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    required = [
        each.name for each in parameters if each.default is each.empty and each not in starred
    ]
    if required:
        yield f"{name} requires: {', '.join(required)}"
    for place, each in enumerate(parameters):
        if each in starred:
            yield f"{name}({'*' if each.kind == each.VAR_POSITIONAL else '**'})"
        elif each.name not in required or each.kind == each.KEYWORD_ONLY:
            default = "" if each.default is each.empty else f"={_shown(each.default)}"
            where = "*" if each.kind == each.KEYWORD_ONLY else place
            yield f"{name}({where}, {each.name}{default})"


def _command(name, command):
    yield f"command {name}"
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for place, each in enumerate(arguments):
        nature = " required" * each.required + " many" * (each.nargs < 0)
        yield f"command {name} argument {place}{nature}"
    for each in command.params:
        if each not in arguments:
            value = "required" if each.required else f"= {_shown(each.default)}"
            yield from (
                f"command {name} {flag} {value}" for flag in each.opts + each.secondary_opts
            )
    for inner_name, inner in getattr(command, "commands", {}).items():
        yield from _command(f"{name} {inner_name}", inner)


def _recipes(registry):
    yield from _options("key ", RecipeOptions)
    yield from _options("study key ", StudyOptions)
    for kind in registry.kinds():
        for name, part in registry.parts(kind).items():
            yield f"part {kind}/{name}"
            yield from _options(f"part {kind}/{name} ", part.Options)
            for section, value in getattr(part, "defaults", {}).items():
                yield f"part {kind}/{name} supplies {section} = {_shown(value)}"
    yield from (f"recipe {name}" for name in registry.recipes() | registry.studies())
    yield from (f"corpus {name}" for name in registry.corpora())


def _options(prefix, options):
    for name, slot in slots(options).items():
        field = options.model_fields[name]
        yield f"{prefix}{name} {'required' if field.is_required() else '= ' + _shown(slot.default)}"
        yield from (f"{prefix}{name} takes {_shown(each)}" for each in _choices(field.annotation))
        if slot.options and slot.options.part is None:
            yield from _options(f"{prefix}{name}.", slot.options)


def _choices(annotation):
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for each in get_args(annotation) for choice in _choices(each)]


def _shown(value):
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=lambda x: type(x).__name__)
