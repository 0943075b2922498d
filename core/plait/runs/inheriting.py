"""Copies what a recipe's `init` names from another run."""

from functools import cached_property
from itertools import chain, islice

import torch
from torch import nn

from plait.config.starting import NETWORK
from plait.errors import PlaitError
from plait.interfaces import Embedding, Part
from plait.messages import notice
from plait.model.token_head import TokenHead
from plait.runs import loading, tokenizers
from plait.runs.growing import grown
from plait.runs.kinship import SIDES, misfit, module_of
from plait.runs.run import Run
from plait.runs.weights import listed

SAMPLED_ROWS = 1000


class Inheritance:
    def __init__(self, run: Run) -> None:
        assert run.recipe.options.init is not None
        self.run, self.options = run, run.recipe.options.init

    @cached_property
    def parent(self) -> Run:
        return loading.load(self.options.source, {"device": "cpu", "precision": "auto"}, body=True)

    def take_tokenizers(self) -> None:
        tokenizers.copy(self.parent, self.run)
        if self.options.vocabulary != "grown":
            return
        try:
            tokenizers.grow(self.run, self.options.new_tokens)
        except PlaitError as error:
            with self.run.recipe._locating():
                raise self.options.refuse("vocabulary", str(error)) from error

    def transfer(self) -> None:
        names = self.options.parts or [*NETWORK, *self._fitting_heads()]
        mixes = self.parent.model.features, self.run.model.features
        if "encoder" in names and mixes[0] and mixes[1] and _layout(mixes[0]) == _layout(mixes[1]):
            names = [*names, "features"]
        taken = []
        for name in names:
            old, new = module_of(self.parent, name), module_of(self.run, name)
            if old is not None and new is not None:
                self._copy(name, old, new)
                taken.append(name)
        if taken:
            notice(f"Starting from the {', '.join(taken)} of {self.options.source}.")
        if self.options.takes_tokenizers and not any(
            e.spells for e in self.run.model.sides().values()
        ):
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
                "tokens at the start of data.train. `init.vocabulary` may be grown, or own."
            )

    def _fitting_heads(self) -> list[str]:
        """Those that mean the same in both runs, and any objectives with weights, as a CRF has."""
        parent, run = self.parent, self.run
        old, new = parent.task.options, dict(run.task.options)
        # A later release may store more about the same labels than the parent's did.
        same_aim = parent.task.learned.items() <= run.task.learned.items() and all(
            getattr(old, name) == new.get(name) for name in parent.task.fixed
        )
        if not self.options.takes_tokenizers:
            return []
        learners = [name for name, term in run.model.terms.items() if list(term.parameters())]
        names = [*(f"heads.{n}" for n in run.model.heads), *(f"objectives.{n}" for n in learners)]
        return [
            name
            for name in names
            if (theirs := module_of(parent, name)) is not None
            if _layout(theirs) == _layout(run.model.get_submodule(name))
            if same_aim or name == "heads.tokens"  # which depends on the vocabulary alone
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
            elif side := self._grown_side(given[key], wanted[key]):
                wanted[key].copy_(
                    grown(given[key], self.parent.tokenizers[side], self.run.tokenizers[side])
                )
            else:
                raise misfit(self.run, f"{name}.{key}", given[key].shape, wanted[key].shape)
        if missing := [key for key in wanted if key not in given]:
            notice(
                f"{self.options.source} lacks these of {name}, so they are new: {listed(missing)}."
            )
        if unused := [key for key in given if key not in wanted]:
            notice(f"These weights of {self.options.source}'s {name} are unused: {listed(unused)}.")

    def _grown_side(self, given: torch.Tensor, wanted: torch.Tensor) -> str | None:
        """The side whose vocabulary these tensors have a row a token of, if they have."""
        rows = (len(given), len(wanted)) if given.shape[1:] == wanted.shape[1:] else None
        sizes = zip(_sizes(self.parent), _sizes(self.run), strict=True)
        return dict(zip(sizes, self.run.tokenizers, strict=True)).get(rows) if rows else None

    def _copy_rows(
        self, side: str, given: torch.Tensor, wanted: torch.Tensor, speller: Embedding | None = None
    ) -> None:
        if given.size(1) != wanted.size(1):
            raise misfit(self.run, "the embedding", given.shape, wanted.shape)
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


def _sizes(run: Run) -> list[int]:
    return [tokenizer.vocabulary.size for tokenizer in run.tokenizers.values()]


def _layout(head: nn.Module) -> object:
    """Its parts and shapes, less the size of any vocabulary."""
    kinds = [each.name for each in head.modules() if isinstance(each, Part)]
    first = 1 if isinstance(head, TokenHead) else 0
    return kinds, {key: tensor.shape[first:] for key, tensor in head.state_dict().items()}


def _text_ids(run: Run, side: str) -> dict[str, int]:
    tokenizer = run.tokenizers[side]
    ids = sorted(set(range(tokenizer.vocabulary.size)) - tokenizer.vocabulary.control)
    return dict(zip(tokenizer.pieces(ids), ids, strict=True))
