"""What `plait inspect` finds in a recipe or a run."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from plait.analysis.inspection import tree
from plait.analysis.inspection.tree import Branch, Shapes
from plait.config.layering import Overrides
from plait.config.nodes import STAGE
from plait.config.recipe import Recipe
from plait.interfaces import Pooling, Task
from plait.model.model import Model
from plait.runs import api, assembly, building, sources, tokenizers
from plait.runs.backbones import sketched_features
from plait.runs.inheriting import Inheritance
from plait.runs.run import Run


@dataclass
class Inspection:
    """`parts` are the subtotals of `parameters`. `batch` and `lengths` size the trial batch.

    `backbone` counts what another task could start from: all but the heads, and any pooling.
    """

    parameters: int
    backbone: int
    parts: dict[str, int]
    vocabulary: dict[str, int]
    vocabulary_assumed: bool
    labels_assumed: bool
    batch: int
    lengths: dict[str, int]
    modules: list[Branch]

    def text(self) -> str:
        rows = [("module", "in", "out", "parameters", ""), *_rows(self.modules, None)]
        name, given, result, count = (max(len(row[n]) for row in rows) for n in range(4))
        lines = [
            f"{row[0]:<{name}}  {row[1]:<{given}}  {row[2]:<{result}}  {row[3]:>{count}}  {row[4]}"
            for row in rows
        ]
        totals = self.parts | {"total": self.parameters}
        if 0 < self.backbone < self.parameters:
            totals["backbone (embeddings, stacks, pooling)"] = self.backbone
            totals["the task's own layers"] = self.parameters - self.backbone
        width, digits = max(map(len, totals)), len(f"{self.parameters:,}")
        lines += [""] + [
            f"{part:<{width}}  {size:>{digits},}  {size / max(self.parameters, 1):>4.0%}"
            for part, size in totals.items()
        ]
        lines += ["", *self._remarks()]
        return "\n".join(line.rstrip() for line in lines)

    def _remarks(self) -> Iterator[str]:
        if self.lengths:
            yield f"Shapes are for a batch of {self.batch}, with {_by_side(self.lengths)} tokens."
        sizes = _by_side(self.vocabulary)
        yield (
            f"The vocabulary is assumed to have {sizes} tokens, since no corpus was read."
            if self.vocabulary_assumed
            else f"The vocabulary has {sizes} tokens."
        )
        if self.labels_assumed:
            yield "Unless the recipe lists the labels, the heads are sized by a guess at them."


def inspect(subject: str, overrides: Overrides = ()) -> Inspection:
    """Look at a run folder, or at a recipe without reading its corpus."""
    if trained := sources.is_run(subject):
        run, assumed = api.load(subject, overrides), False
    else:
        run, assumed = _guess(Recipe.load(subject, overrides)._last)
    model = run.model
    root, lengths = tree.module_tree(model.eval()), tree.lengths(model)
    return Inspection(
        parameters=root.parameters,
        backbone=sum(each.numel() for each in _backbone(model).parameters()),
        parts={part.name: part.parameters for part in root.children if part.parameters},
        vocabulary={side: model.vocabularies[side].size for side in lengths or ["target"]},
        vocabulary_assumed=assumed,
        labels_assumed=not trained and type(run.task).learn is not Task.learn,
        batch=tree.BATCH,
        lengths=lengths,
        modules=root.children,
    )


def _backbone(model: Model) -> torch.nn.Module:
    poolings = [head for head in model.heads.values() if isinstance(head, Pooling)]
    stacks = filter(None, (model.features, model.encoder, model.decoder))
    return torch.nn.ModuleList([*model.sides().values(), *stacks, *poolings])


def _guess(recipe: Recipe) -> tuple[Run, bool]:
    """The recipe's run, and whether its tokenizers are assumed to fill their vocabularies."""
    run, init = assembly.sketch(recipe), recipe.options.init
    untrained = init and init.source.startswith(STAGE)
    if inherited := bool(init and init.takes_tokenizers and not untrained):
        tokenizers.copy(Inheritance(run).parent, run)
        known = building.vocabularies(run)
    else:
        known = building.assumed_vocabularies(run, full=True)
    # Real weights, since a part's forward pass need not work on the meta device.
    with recipe._locating(), torch.random.fork_rng(devices=[]):
        run.model = building.model_of(run, known, sketched_features(run))
    return run, not inherited


def _by_side(counts: dict[str, int]) -> str:
    """A model with one side calls it nothing."""
    named = len(counts) > 1
    return " and ".join(f"{count:,}" + f" {side}" * named for side, count in counts.items())


def _rows(branches: list[Branch], indent: str | None) -> Iterator[tuple[str, str, str, str, str]]:
    for branch in branches:
        twig, below = ("└ ", "  ") if branch is branches[-1] else ("├ ", "│ ")
        remarks = [f"tied to {name}" for name in branch.tied]
        remarks += [f"called {branch.calls} times"] * (branch.calls > 1)
        yield (
            f"{'' if indent is None else indent + twig}{branch.name} ({branch.type})",
            _first(branch.inputs),
            _first(branch.outputs),
            f"{branch.parameters:,}" if branch.parameters else "",
            ", ".join(remarks),
        )
        yield from _rows(branch.children, "" if indent is None else indent + below)


def _first(shapes: Shapes) -> str:
    return str(shapes[0]) if shapes else ""
