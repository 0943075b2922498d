"""What a run costs: its parameters, and the FLOPs and the time of its training."""

import itertools
import math
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from plait import loading, prepare
from plait.analysis.costs import training_flops
from plait.analysis.study.arms import revised
from plait.components import Components
from plait.errors import PlaitError
from plait.ranks import ALONE
from plait.run_folder import RunFolder
from plait.training.gradient import GradientTrainer
from plait.training.launch import build_trainer

SHAPES = 10
"""FLOPs are counted on examples of this many lengths, and a polynomial gives the rest."""
COUNTED_TOKENS = 2048
TIMINGS = 3


def count_parameters(fitted: Components) -> int:
    """Count the parameters, building the model again now that the vocabulary sizes are known."""
    sized = loading.build_on_meta(fitted.recipe, fitted)
    return sum(each.numel() for each in sized.model.parameters())


def planned_seconds(fitted: Components) -> float:
    """Estimate a run's training time on this machine, as the least of a few short timings."""
    # An untrained model decodes for much longer than a trained one, so only its loss is validated.
    run = _initialized(fitted, {"train.metric": "loss"} if TrainingFlops.apply_to(fitted) else {})
    with run.without_combination(), run.reusing_datasets():
        seconds = min(run.trainer.estimate(run) for _ in range(TIMINGS))
    if not seconds:
        raise PlaitError(f"the trainer {run.trainer.name} gives no estimate of its time.")
    return seconds


class TrainingFlops:
    """The FLOPs of the forward and backward passes over a run's training examples.

    Matmuls, convolutions and attention are counted, at two FLOPs for each multiply-add. Padding,
    recomputation, the optimizer and validation are not.
    """

    def __init__(self, fitted: Components) -> None:
        if not self.apply_to(fitted):
            raise PlaitError(f"FLOPs are not counted for the trainer {fitted.trainer.name}.")
        self.run = _initialized(fitted, {"device": "cpu", "precision": "float32"})
        self.trainer = build_trainer(self.run, ALONE, [])

    @staticmethod
    def apply_to(run: Components) -> bool:
        return isinstance(run.trainer, GradientTrainer)

    def planned(self) -> float:
        """Return the FLOPs of a run that does not stop early."""
        if math.isinf(self.trainer.max_steps):
            raise PlaitError("it trains for a time, so its FLOPs are unknown. Set `train.steps`.")
        return self.per_update * self.trainer.max_steps

    def spent(self, folder: RunFolder) -> float:
        """Return the FLOPs of the updates that a finished run made."""
        return self.per_update * folder.training_steps()

    @cached_property
    def per_update(self) -> float:
        """The mean over an epoch. An example's FLOPs are a quadratic in its sides' lengths."""
        loader = self.trainer.loader
        lengths = loader.dataset.lengths
        sides = [lengths[side] for side in ("source", "target") if side in lengths]
        shapes, shape_of, counts = np.unique(
            np.stack(sides or [loader.dataset.sizes], axis=1),
            axis=0,
            return_inverse=True,
            return_counts=True,
        )
        chosen = _spread_out(shapes, counts)
        measured = [self._per_example(np.flatnonzero(shape_of.ravel() == each)) for each in chosen]
        terms = _quadratic_terms(shapes / max(shapes.max(), 1))
        coefficients = np.linalg.lstsq(terms[chosen], measured, rcond=None)[0]
        return float(counts @ terms @ coefficients) / loader.steps_per_epoch

    def _per_example(self, indices: NDArray[np.intp]) -> float:
        """Count the FLOPs on a batch of examples of one shape, which therefore has no padding."""
        loader, model = self.trainer.loader, self.run.model
        tokens = min(loader.batch_tokens // self.trainer.options.accumulate, COUNTED_TOKENS)
        rows = max(2, min(len(indices), tokens // max(int(loader.dataset.sizes[indices[0]]), 1)))
        with torch.random.fork_rng(devices=[]), self.run.without_combination():
            torch.default_generator.manual_seed(0)
            raw = loader.dataset.batch(np.resize(indices, rows))
            batch = model.train().prepare(raw, torch.Generator().manual_seed(0))
            return training_flops(model, lambda: model.loss(batch)) / rows


@torch.inference_mode(False)
def _initialized(fitted: Components, overrides: dict[str, object]) -> Components:
    """Return a copy with random weights. Pretrained ones would cost the same."""
    run = revised(fitted, overrides)
    loading.initialize_model(run)
    prepare.survey(run)
    return run


def _spread_out(shapes: NDArray[np.integer], counts: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the indices of a few shapes: the extremes, and quantiles by number of examples."""
    wanted = SHAPES if shapes.shape[1] > 1 else SHAPES // 2
    order = np.argsort(shapes.sum(1), kind="stable")
    shares = np.cumsum(counts[order]) / counts.sum()
    skew = shapes[:, 0] - shapes[:, -1]
    extremes = {order[0], order[-1]} | ({skew.argmin(), skew.argmax()} if skew.any() else set())
    inner = wanted - len(extremes)
    quantiles = order[np.searchsorted(shares, (np.arange(inner) + 0.5) / inner)]
    chosen = dict.fromkeys([*extremes, *quantiles, *np.argsort(-counts, kind="stable")[:wanted]])
    return np.array(list(chosen)[:wanted])


def _quadratic_terms(x: NDArray[np.floating]) -> NDArray[np.floating]:
    columns = [np.ones(len(x)), *x.T]
    return np.stack([a * b for a, b in itertools.combinations_with_replacement(columns, 2)], axis=1)
