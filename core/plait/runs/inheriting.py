"""Copies what a recipe's `init` names from another run."""

from functools import cached_property
from itertools import chain, islice

import torch
from torch import nn

from plait.errors import suggest
from plait.interfaces import Embedding, Part
from plait.messages import notice
from plait.recipe.differences import differences
from plait.recipe.starting import NETWORK, TOKENIZERS
from plait.runs import loading, sources
from plait.runs.run import Run
from plait.runs.weights import listed

SIDES = {"embedding": "source", "target_embedding": "target"}
SAMPLED_ROWS = 1000


class Inheritance:
    def __init__(self, run: Run) -> None:
        assert run.recipe.options.init is not None
        self.run, self.options = run, run.recipe.options.init

    @cached_property
    def parent(self) -> Run:
        return loading.load(self.options.source, {"device": "cpu"})

    def check(self) -> None:
        """Refuse what the two recipes alone show to be impossible."""
        options, ours = self.options, self.run.recipe.options
        theirs = sources.recipe_of(options.source).options
        if "tokenizer" in (options.parts or ()) and options.vocabulary == "own":
            raise options.refuse("vocabulary", "`parts` takes the tokenizer. Remove one of them.")
        for name in options.parts or ():
            if name not in (*NETWORK, "tokenizer") and not name.startswith("heads."):
                known = [*NETWORK, "tokenizer", *(f"heads.{each}" for each in self.run.model.heads)]
                raise options.refuse("parts", f"{name!r} is no part. {suggest(name, known)}")
            if name in NETWORK and not getattr(theirs.model, name) and name != "target_embedding":
                raise options.refuse("parts", f"{options.source} has no {name}. Leave it out.")
        for name in TOKENIZERS if options.takes_tokenizers else ():
            old, new = getattr(theirs, name), getattr(ours, name)
            if changes := differences(old, new) if old and new else ["added"] * bool(new):
                raise ours.refuse(
                    name,
                    f"differs from that of the run in `init` ({listed(changes)}), so the ids would "
                    "mean other tokens. Remove it, or set `init.vocabulary: own`.",
                )
        for name in NETWORK:
            if name in SIDES and options.vocabulary == "own":
                continue  # any embedding's vectors can fill a table
            old, new = getattr(theirs.model, name), getattr(ours.model, name)
            if old and new and name in (options.parts or NETWORK) and old.part is not new.part:
                raise ours.model.refuse(
                    name,
                    f"is {new.part.name}, and the run in `init` has {old.part.name}. "
                    "Remove it, or leave it out of `init.parts`.",
                )

    def transfer(self) -> None:
        names = self.options.parts or [*NETWORK, *self._fitting_heads()]
        taken = []
        for name in names:
            old, new = _module(self.parent, name), _module(self.run, name)
            if old is not None and new is not None:
                self._copy(name, old, new)
                taken.append(name)
            elif self.options.parts and name != "tokenizer":
                lacking = self.options.source if old is None else "this model"
                raise self.options.refuse("parts", f"{lacking} has no {name}. Leave it out.")
        if taken:
            notice(f"Starting from the {', '.join(taken)} of {self.options.source}.")
        if self.options.takes_tokenizers:
            self._report_coverage()

    def _report_coverage(self) -> None:
        run, unknown, total = self.run, 0, 0
        texts = [run.task.texts(row) for row in islice(run.rows(), SAMPLED_ROWS)]
        for side, tokenizer in run.tokenizers.items():
            ids = [*chain(*tokenizer.encode([each[side] for each in texts if side in each]))]
            unknown += sum(each == tokenizer.vocabulary.unk for each in ids)
            total += len(ids)
        if unknown > total / 100:
            notice(
                f"The vocabulary of {self.options.source} lacks {unknown / total:.1%} of the "
                "tokens at the start of data.train. `init.vocabulary: own` learns a new one."
            )

    def _fitting_heads(self) -> list[str]:
        """Those that mean the same in both runs."""
        parent, run = self.parent, self.run
        old, new = parent.task.options, dict(run.task.options)
        same_aim = parent.task.learned in ({}, run.task.learned) and all(
            getattr(old, name) == new.get(name) for name in parent.task.fixed
        )
        if not self.options.takes_tokenizers:
            return []
        return [
            f"heads.{name}"
            for name, head in run.model.heads.items()
            if name in parent.model.heads and _layout(head) == _layout(parent.model.heads[name])
            if same_aim or name == "tokens"  # which depends on the vocabulary alone
        ]

    @torch.no_grad()
    def _copy(self, name: str, old: nn.Module, new: nn.Module) -> None:
        if isinstance(old, Embedding) and isinstance(new, Embedding) and old.name != new.name:
            vectors, table = old.token_vectors(), new.table
            if vectors is None or table is None or new.token_vectors() is not table:
                raise self.run.recipe.options.model.refuse(
                    name, f"{new.name} cannot take the vectors of {old.name}. Remove it."
                )
            return self._copy_rows(SIDES[name], vectors, table, speller=old)
        given, wanted = old.state_dict(keep_vars=True), new.state_dict(keep_vars=True)
        for key in (key for key in wanted if key in given):
            is_table = name in SIDES and wanted[key] is new.table
            if is_table and not self.options.takes_tokenizers:
                self._copy_rows(SIDES[name], given[key], wanted[key])
            elif given[key].shape == wanted[key].shape:
                wanted[key].copy_(given[key])
            else:
                raise self._misfit(f"{name}.{key}", given[key], wanted[key])
        if missing := [key for key in wanted if key not in given]:
            notice(
                f"{self.options.source} lacks these of {name}, so they are new: {listed(missing)}."
            )
        if unused := [key for key in given if key not in wanted]:
            notice(f"These weights of {self.options.source}'s {name} are unused: {listed(unused)}.")

    def _copy_rows(
        self, side: str, given: torch.Tensor, wanted: torch.Tensor, speller: Embedding | None = None
    ) -> None:
        if given.size(1) != wanted.size(1):
            raise self._misfit("the embedding", given, wanted)
        theirs, ours = _text_ids(self.parent, side), _text_ids(self.run, side)
        theirs = self.parent.tokenizers[side].words() | theirs
        shared, missing = {}, {}
        for piece, id_ in ours.items():  # a piece, such as ▁the, may hold marks that a word lacks
            word = self.run.tokenizers[side].decode([[id_]])[0]
            forms = (piece, word, piece.lower(), word.lower())
            if (form := next(filter(theirs.__contains__, forms), None)) is None:
                missing[id_] = word
            else:
                shared[id_] = theirs[form]
        if not shared:
            raise self.options.refuse(
                "vocabulary", f"{self.options.source} has none of this tokenizer's tokens."
            )
        rows = given[list(shared.values())].to(wanted)
        wanted.mul_(rows.std() / wanted.std())  # new tokens start at the scale of the others
        wanted[list(shared)] = rows
        uncased = all(word == word.lower() for word in theirs)
        words = [word.lower() if uncased else word for word in missing.values()]
        spelt = None if speller is None else speller.spell(words)
        if spelt is not None:
            wanted[list(missing)] = spelt.to(wanted)
        others = "start at random" if spelt is None else "are made from their letters"
        notice(
            f"{self.options.source} has vectors for {len(shared):,} of the {len(ours):,} tokens "
            f"({len(shared) / len(ours):.1%}). The others {others}."
        )

    def _misfit(self, what: str, given: torch.Tensor, wanted: torch.Tensor) -> Exception:
        return self.run.recipe.options.refuse(
            "init",
            f"{what} is {list(given.shape)} in {self.options.source} and {list(wanted.shape)} in "
            "this `model`. Give the part the same sizes, or leave it out of `init.parts`.",
        )


def _module(run: Run, name: str) -> nn.Module | None:
    try:
        return run.model.get_submodule(name)
    except AttributeError:
        return None


def _layout(head: nn.Module) -> object:
    kinds = [each.name for each in head.modules() if isinstance(each, Part)]
    return kinds, {key: tensor.shape for key, tensor in head.state_dict().items()}


def _text_ids(run: Run, side: str) -> dict[str, int]:
    tokenizer = run.tokenizers[side]
    ids = sorted(set(range(tokenizer.vocabulary.size)) - tokenizer.vocabulary.control)
    return dict(zip(tokenizer.pieces(ids), ids, strict=True))
