"""The verdict's statistics, against scipy and by simulation."""

import numpy as np
import pytest
from scipy import stats

from plait.analysis.study import statistics
from plait.analysis.study.statistics import Sample, compare, holm

EXAMPLES = 200


@pytest.fixture(autouse=True)
def fewer_resamples(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 40)


def sample(scores, pairing=0):
    """From per-example scores [seeds, examples], whose mean is the metric."""
    return Sample.draw([run[:, None] for run in scores], lambda total: total[0] / EXAMPLES, pairing)


def simulate(trials, seeds, effect, seed_noise, example_noise, arm_noise=0.0):
    """Comparisons of arms whose true difference is `effect` standard deviations of a run's score.

    A score is an example's difficulty, plus a seed's luck, plus their joint noise. `arm_noise`
    suits an arm better to some examples than others, with no advantage on average.
    """
    chance = np.random.default_rng(0)
    deviation = np.sqrt(seed_noise**2 + example_noise**2 / EXAMPLES)

    def arm(difficulty, shift):
        suited = chance.normal(0, arm_noise, EXAMPLES)
        luck = chance.normal(0, seed_noise, (seeds, 1))
        return (
            difficulty + suited + shift + luck + chance.normal(0, example_noise, (seeds, EXAMPLES))
        )

    found = []
    for trial in range(trials):
        difficulty = chance.normal(50, 20, EXAMPLES)
        pair = (sample(arm(difficulty, shift), trial) for shift in (effect * deviation, 0))
        found.append(compare(*pair))
    return found, effect * deviation


@pytest.mark.parametrize(
    ("seeds", "noises"),
    [(2, (1, 5)), (3, (1, 0)), (5, (0.5, 10)), (5, (0, 10)), (3, (0.2, 3, 10)), (1, (0, 10, 10))],
)
def test_the_false_positive_rate_is_five_percent(seeds, noises):
    found, _ = simulate(400, seeds, 0, *noises)
    assert np.mean([each.p_value < 0.05 for each in found]) <= 0.07  # 5%, and two standard errors


@pytest.mark.parametrize("noises", [(1, 0), (0.5, 10), (0, 10)])
def test_the_power_with_five_seeds_at_three_standard_deviations(noises):
    found, truth = simulate(200, 5, 3, *noises)
    assert np.mean([each.p_value < 0.05 and each.delta > 0 for each in found]) >= 0.8
    assert np.mean([each.interval[0] < truth < each.interval[1] for each in found]) >= 0.92


def test_with_no_noise_from_examples_it_is_welchs_test():
    a, b = np.array([3.1, 2.2, 4.0, 3.3]), np.array([1.0, 1.4, 1.1])
    ours = compare(*(sample(np.repeat(each[:, None], EXAMPLES, 1)) for each in (a, b)))
    theirs = stats.ttest_ind(a, b, equal_var=False)
    assert ours.p_value == pytest.approx(theirs.pvalue)
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))


def test_with_one_seed_it_is_a_paired_test_of_the_examples(monkeypatch):
    monkeypatch.setattr(statistics, "RESAMPLES", 4000)
    chance = np.random.default_rng(1)
    b = chance.normal(50, 20, (1, EXAMPLES))
    a = b + chance.normal(0.3, 2, (1, EXAMPLES))
    expected = tuple(stats.ttest_rel(a[0], b[0]).confidence_interval())
    assert compare(sample(a), sample(b)).interval == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("seeds", [1, 3])
def test_identical_arms_are_never_significant(seeds):
    scores = np.random.default_rng(0).normal(size=(seeds, EXAMPLES))
    found = compare(sample(scores), sample(scores))
    assert (found.delta, found.p_value) == (0, 1)


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005]) == pytest.approx([0.03, 0.06, 0.06, 0.02])
    assert holm([0.7, 0.6]) == [1, 1]


def test_seeds_that_share_their_weights_get_a_paired_test():
    a, b = np.array([31.1, 22.3, 40.2, 33.4]), np.array([30.0, 21.4, 39.1, 32.0])
    samples = [sample(np.repeat(each[:, None], EXAMPLES, 1)) for each in (a, b)]
    ours, theirs = compare(*samples, paired=True), stats.ttest_rel(a, b)
    assert ours.p_value == pytest.approx(theirs.pvalue) and compare(*samples).p_value > 0.5
    assert ours.interval == pytest.approx(tuple(theirs.confidence_interval()))


@pytest.mark.parametrize("seeds", [2, 3])
def test_the_false_positive_rate_of_a_paired_test(seeds):
    chance, missed = np.random.default_rng(0), []
    for trial in range(150):
        shared = chance.normal(50, 20, EXAMPLES) + chance.normal(0, 5, (seeds, 1))
        other = shared + chance.normal(0, 1, (seeds, 1)) + chance.normal(0, 3, EXAMPLES)
        found = compare(sample(other, trial), sample(shared, trial), paired=True)
        missed.append(not found.interval[0] < 0 < found.interval[1])
        assert missed[-1] == (found.p_value < 0.05)
    assert np.mean(missed) <= 0.07


def test_accuracies_that_tie_across_seeds_are_still_uncertain():
    def right(start, count):
        return np.roll(np.arange(EXAMPLES) < count, start).astype(float)

    arm, baseline = ([right(0, count), right(100, count)] for count in (151, 150))
    baseline[0] = right(50, 150)
    found = compare(sample(np.array(arm)), sample(np.array(baseline)))
    assert found.delta == pytest.approx(1 / EXAMPLES) and found.p_value > 0.5


def test_a_resample_with_no_score_is_left_out():
    arm, baseline = (
        sample(each) for each in np.random.default_rng(0).normal(size=(2, 3, EXAMPLES))
    )
    expected = compare(
        *(Sample(each.observed, each.resampled[:, 1:], each.groups) for each in (arm, baseline))
    )
    arm.resampled[0, 0] = np.nan
    assert compare(arm, baseline) == expected
