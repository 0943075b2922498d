import numpy as np
import pytest

from plait.analysis.study.scaling import ScalingLaw, compute_multiplier

FLOPS = 1e12 * 4.0 ** np.arange(4)


def law(flops, floor=2.0, excess=2.0, exponent=0.25):
    return floor + excess * (flops / 1e12) ** -exponent


def measured(generator, means, noise=0.02, own=0.01):
    off = means + generator.normal(0, own, len(means))
    return off[:, None] + generator.normal(0, noise, (len(means), 3))


def test_a_scaling_fit_from_three_sizes_predicts_a_fourth():
    generator, inside, narrow = np.random.default_rng(0), [], []
    for _ in range(100):
        constants = generator.uniform([0.5, 1, 0.08], [4, 3, 0.6])
        losses = measured(generator, law(FLOPS, *constants))
        _, (low, high) = ScalingLaw.fit(FLOPS[:3], losses[:3]).predict(FLOPS[3])
        inside.append(low <= losses[3].mean() <= high)
        narrow.append((high - low) / np.ptp(losses.mean(1)))
    assert np.mean(inside) >= 0.93 and np.median(narrow) < 0.35


def test_a_scaling_fit_recovers_the_constants_of_an_exact_law():
    flops = 1e12 * 4.0 ** np.arange(8)
    fit = ScalingLaw.fit(flops, law(flops)[:, None])
    assert np.median(fit.exponent) == pytest.approx(0.25, abs=0.005)
    assert np.median(fit.floor) == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("true", [1, 2.5])
def test_the_compute_multipliers_interval_covers_the_truth(true):
    generator, covered, excludes_one = np.random.default_rng(1), [], []
    for _ in range(40):
        baseline, arm = (
            ScalingLaw.fit(FLOPS[:3], measured(generator, law(FLOPS[:3] * each)))
            for each in (1, true)
        )
        _, (low, high) = compute_multiplier(arm, baseline, law(FLOPS[2]))
        covered.append(low <= true <= high)
        excludes_one.append(not low <= 1 <= high)
    assert np.mean(covered) >= 0.95 and np.mean(excludes_one) >= 0.8 * (true > 1)


def test_no_scaling_law_is_fitted_to_a_loss_that_does_not_fall():
    assert ScalingLaw.fit(FLOPS[:3], [[3.0], [3.1], [3.2]]) is None
    assert ScalingLaw.fit(FLOPS[:2], [[3.0], [2.0]]) is None
