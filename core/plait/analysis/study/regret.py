"""How much better an arm could have scored, had its search found the best hyperparameters.

A search is coarse, and each trial has the luck of one seed. So two arms that are equally good at
their best end up at different distances from it, and no number of fresh seeds averages that out.
"""

import math
from collections.abc import Sequence

import numpy as np

from plait.analysis.study.learning import Scale
from plait.analysis.study.results import Trial
from plait.analysis.study.searches import MAX_REFINEMENTS
from plait.analysis.study.statistics import Array

DRAWS = 1000
BEYOND_GRID = 1.0
"""The most that a curve may rise beyond the grid, as a multiple of its last step."""
BEST_TRIALS = 4
"""How many of a random search's best trials tell how close it came to the optimum."""


def regret(
    trials: Sequence[Trial], chosen: Trial, noise: float, scale: Scale, fresh: Sequence[float] = ()
) -> Array:
    """Return plausible values [DRAWS] of the optimum's lead over the `chosen` trial's true score.

    Each draw moves every trial's score by `noise`, a standard deviation over seeds, and finds the
    peak of the result, which may lie between the trials. `fresh` holds the scores of other seeds
    with the chosen values on the same examples, which show how much of its lead was luck.
    """
    generator = np.random.default_rng(0)
    if on_grid := is_grid(trials):
        trials = sorted(trials, key=lambda trial: next(iter(trial.values.values())))
    scores = np.array([math.nan if each.score is None else each.score for each in trials])
    scores = np.where(np.isfinite(scores), scale.sign * scores, -math.inf)
    place, errors = trials.index(chosen), np.full(len(scores), noise)
    if fresh:
        scores[place] = (scores[place] + scale.sign * sum(fresh)) / (1 + len(fresh))
        errors[place] /= math.sqrt(1 + len(fresh))
    drawn = scores + errors * generator.standard_normal((DRAWS, len(scores)))
    if on_grid:
        unseen = _peak_between(drawn, generator)
    else:
        unseen = _peak_beyond(scores, len(chosen.values), generator)
    ceiling = scale.sign * scale.best
    peak = np.minimum(drawn.max(1) + unseen, ceiling)
    found: Array = peak - np.minimum(drawn[:, place], ceiling)
    return found


def is_grid(trials: Sequence[Trial]) -> bool:
    """Return whether the trials vary one positive number by a factor, or by its first powers."""
    values = [value for trial in trials for value in trial.values.values()]
    if len(values) != len(trials) or not all(isinstance(v, int | float) and v > 0 for v in values):
        return False
    steps = np.diff(np.log(sorted(values)))
    if not len(steps) or not steps.min():
        return False
    powers = steps / steps.min()
    return bool(np.allclose(powers, powers.round().clip(max=2**MAX_REFINEMENTS), rtol=0.05))


def _peak_between(scores: Array, generator: np.random.Generator) -> Array:
    """Return how far the curve through each row of `scores` [DRAWS, grid] rises above the row."""
    padded = np.pad(scores, ((0, 0), (2, 2)), constant_values=-math.inf)
    rows, best = np.arange(DRAWS), padded.argmax(1)
    left, right = (padded[rows, best] - padded[rows, best + side] for side in (-1, 1))
    gentle, steep = np.minimum(left, right), np.maximum(left, right)
    luck = generator.random(DRAWS)
    with np.errstate(all="ignore"):
        parabola = (steep - gentle) ** 2 / (8 * (steep + gentle))
        # A cliff on one side bends a parabola too much. A concave curve stays below the line
        # through the two trials on its other side.
        side = np.where(left < right, -1, 1)
        slope = padded[rows, best + side] - padded[rows, best + 2 * side]
        parabola = np.fmin(parabola, np.maximum(slope - gentle, 0))
        # A lopsided peak is off centre even between equal neighbours. Where one neighbour
        # diverged, the curve may go on rising towards it.
        rise = np.where(np.isfinite(steep), parabola + luck * gentle / 8, luck * gentle / 3)
        # At an end of the grid it may go on rising, though ever more slowly.
        at_end = (best == 2) | (best == scores.shape[1] + 1)
        rise = np.where(at_end, luck * gentle * BEYOND_GRID, rise)
    return np.where(np.isfinite(rise), rise, 0.0)


def _peak_beyond(scores: Array, keys: int, generator: np.random.Generator) -> Array:
    """Return how far the optimum lies above the best of some random trials.

    Near a smooth optimum in d dimensions, the k-th best trial's regret is proportional to
    G(k) ^ (2 / d), where G(k) is a sum of k exponential variables. Their spacing gives the scale.
    """
    top = np.sort(scores[np.isfinite(scores)])[::-1][:BEST_TRIALS]
    if len(top) < 2:
        return np.zeros(DRAWS)
    regrets = generator.exponential(size=(DRAWS, len(top))).cumsum(1) ** (2 / max(keys, 1))
    found: Array = (top[0] - top[-1]) * regrets[:, 0] / (regrets[:, -1] - regrets[:, 0])
    return found
