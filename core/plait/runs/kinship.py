"""Refuses an `init` that two recipes alone show to be impossible, before either is trained."""

from collections.abc import Sequence

from torch import nn

from plait.config.differences import differences
from plait.config.options import RecipeOptions
from plait.config.starting import NETWORK, TOKENIZERS, InitOptions
from plait.errors import OptionError, suggest
from plait.interfaces import Embedding
from plait.runs import assembly
from plait.runs.run import Run
from plait.runs.weights import listed

SIDES = {"embedding": "source", "target_embedding": "target"}


def check_inheritance(run: Run) -> None:
    """`run` is a sketch."""
    init = _init(run)
    parent = assembly.sketch(run.recipe._setting.recipe_of(init.source))
    _check_vocabulary(init, parent.recipe.options, run.recipe.options)
    for name in init.parts or NETWORK:
        if name == "tokenizer":
            continue
        if name not in NETWORK and not name.startswith("heads."):
            known = [*NETWORK, "tokenizer", *(f"heads.{each}" for each in run.model.heads)]
            raise init.refuse("parts", f"{name!r} is no part. {suggest(name, known)}")
        old, new = module_of(parent, name), module_of(run, name)
        if old is not None and new is not None:
            _check_part(run, name, old, new)
        elif init.parts:
            lacking = init.source if old is None else "this model"
            raise init.refuse("parts", f"{lacking} has no {name}. Leave it out.")


def module_of(run: Run, name: str) -> nn.Module | None:
    try:
        return run.model.get_submodule(name)
    except AttributeError:
        return None


def misfit(run: Run, what: str, given: Sequence[int], wanted: Sequence[int]) -> OptionError:
    return run.recipe.options.refuse(
        "init",
        f"{what} is {list(given)} in {_init(run).source} and {list(wanted)} in this `model`. "
        "Give the part the same sizes, or leave it out of `init.parts`.",
    )


def _init(run: Run) -> InitOptions:
    assert run.recipe.options.init is not None
    return run.recipe.options.init


def _check_vocabulary(init: InitOptions, theirs: RecipeOptions, ours: RecipeOptions) -> None:
    if "tokenizer" in (init.parts or ()) and init.vocabulary == "own":
        raise init.refuse("vocabulary", "`parts` takes the tokenizer. Remove one of them.")
    if init.vocabulary == "grown" and not init.takes_tokenizers:
        raise init.refuse("vocabulary", "`parts` takes no vocabulary to grow. Add embedding.")
    if (
        init.vocabulary != "grown"
        and init.new_tokens != type(init).model_fields["new_tokens"].default
    ):
        raise init.refuse("new_tokens", "is for `vocabulary: grown`. Add that, or remove this.")
    for name in TOKENIZERS if init.takes_tokenizers else ():
        old, new = getattr(theirs, name), getattr(ours, name)
        if changes := differences(old, new) if old and new else ["added"] * bool(new):
            raise ours.refuse(
                name,
                f"differs from that of the run in `init` ({listed(changes)}), so the ids would "
                "mean other tokens. Remove it, or set `init.vocabulary: own`.",
            )


def _check_part(run: Run, name: str, old: nn.Module, new: nn.Module) -> None:
    swapped = name in NETWORK and type(old) is not type(new)
    if isinstance(old, Embedding) and isinstance(new, Embedding):
        if swapped and _init(run).vocabulary == "own":  # any embedding's vectors can fill a table
            swapped = False
        if not swapped and old.output_dim != new.output_dim:
            raise misfit(run, f"the width of the {name}", [old.output_dim], [new.output_dim])
    if swapped:
        raise run.recipe.options.model.refuse(
            name,
            f"is {new.name}, and the run in `init` has {old.name}. "
            "Remove it, or leave it out of `init.parts`.",
        )
    given = old.state_dict() if name in NETWORK else {}  # a head's size may wait for its labels
    for key, wanted in new.state_dict().items():
        if key in given and given[key].shape != wanted.shape:
            raise misfit(run, f"{name}.{key}", given[key].shape, wanted.shape)
