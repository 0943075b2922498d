"""The names that the manual shows, and whether they exist.

surface.txt lists those that released manuals showed, as lines of `owner: name name ...`.
"""

import dis
import inspect
import re
from collections import defaultdict
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Literal, get_args, get_origin

from pydantic import BaseModel

from manual import PAGES, PROGRAM, ROOT, blocks, spans
from plait.analysis.study.design import StudyOptions
from plait.config.options import RecipeOptions
from plait.registry.catalog import registry

FILE = Path(__file__).with_name("surface.txt")
CORE = ["", ".data", ".errors", ".interfaces", ".nn", ".plots", ".serving", ".testing"]
PLUGINS = [file.parent.name for file in sorted(ROOT.glob("plugins/*/__init__.py"))]
MODULES = [*(f"plait{each}" for each in CORE), *PLUGINS]


def promised():
    """Return the (owner, name) pairs in surface.txt."""
    rows = (line.split(": ") for line in FILE.read_text("utf-8").splitlines())
    return {(owner, name) for owner, names in rows for name in names.split()}


def write(pairs):
    by_owner = defaultdict(list)
    for owner, name in sorted(pairs):
        by_owner[owner].append(name)
    lines = [f"{owner}: {' '.join(names)}\n" for owner, names in by_owner.items()]
    FILE.write_text("".join(lines), "utf-8")


def removed_silently(promised, changelog):
    """Return the promised names that are gone, except those that an upgrade step names."""
    sections = re.findall(r"^### Upgrading$(.*?)(?=^#|\Z)", changelog, re.MULTILINE | re.DOTALL)
    # In a table of steps, the first column holds the old names.
    steps = re.sub(r"(?m)^(\|[^|]*)\|.*", r"\1", "".join(sections))
    named = words(" ".join(re.findall(r"`([^`]+)`", steps)))
    return sorted(pair for pair in promised - present() if pair[1] not in named)


def code_of(page):
    """Return a page's code blocks and backticked spans."""
    return "\n".join([*(text for _, text in blocks(page)), *spans(page)])


def words(code):
    """Return the identifiers, flags and names such as `lm/gpt-base` in some code."""
    return {
        word for pattern in (r"\w+", r"[\w-]+", r"[\w/-]+") for word in re.findall(pattern, code)
    }


def shown():
    """Return the (owner, name) pairs that exist and that a hand-written page shows."""
    found = set()
    for code in map(code_of, PAGES):
        used = words(code)
        for owner, name in present():
            if not owner.startswith("class "):
                is_shown = name in used
            else:
                cls = owner.removeprefix("class ")
                forms = [rf"\b({cls}|{cls.lower()})\.{name}\b"]
                forms += [rf"(def |self\.){name}\b"] * bool(re.search(rf"\({cls}, name=", code))
                is_shown = name in used and re.search("|".join(forms), code)
            if is_shown:
                found.add((owner, name))
    return found


@cache
def present():
    """Return every public name, as an (owner, name) pair."""
    owners = [*python_names(), *commands("plait", PROGRAM), *recipe_names()]
    return {(owner, name) for owner, names in owners for name in names}


def python_names():
    for module in map(import_module, MODULES):
        yield f"module {module.__name__}", module.__all__
        for name in module.__all__:
            if inspect.isclass(cls := getattr(module, name)):
                yield f"class {name}", members(cls)


def members(cls):
    """Return the public methods and attributes that Plait defines for a class's instances."""
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("plait"):
            names |= {*vars(base), *inspect.get_annotations(base)}
            if init := getattr(vars(base).get("__init__"), "__code__", None):
                steps = dis.get_instructions(init)
                names |= {step.argval for step in steps if step.opname == "STORE_ATTR"}
    return {name for name in names if not name.startswith("_")}


def commands(name, command):
    flags = [flag for each in command.params for flag in each.opts if flag.startswith("--")]
    subcommands = getattr(command, "commands", {})
    yield f"command {name}", [*flags, *subcommands]
    for key, subcommand in subcommands.items():
        yield from commands(f"{name} {key}", subcommand)


def recipe_names():
    yield "recipes", registry().recipes() | registry().studies()
    yield "corpora", registry().corpora()
    yield "keys of recipes", option_names(RecipeOptions)
    yield "keys of studies", option_names(StudyOptions)
    for kind in registry().kinds():
        yield f"parts {kind}", registry().parts(kind)
        for part in registry().parts(kind).values():
            yield f"options {kind}", option_names(part.Options)


def option_names(options):
    """Yield the names of options, of those in nested sections, and of their named values."""
    for name, field in options.model_fields.items():
        yield field.alias or name
        yield from _nested_names(field.annotation)


def _nested_names(annotation):
    if get_origin(annotation) is Literal:
        yield from (value for value in get_args(annotation) if isinstance(value, str))
    elif get_origin(annotation):
        for each in get_args(annotation):
            yield from _nested_names(each)
    elif inspect.isclass(annotation) and issubclass(annotation, BaseModel) and not annotation.part:
        yield from option_names(annotation)
    elif getattr(annotation, "dumps_as_name", False):  # such as `norm_type: rms`
        yield from registry().parts(annotation.part.kind)
