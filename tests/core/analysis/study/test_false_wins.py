"""The verdict's error rates, with the real search in the loop and seeds added in steps."""

import numpy as np
import pytest

from plait.analysis.study.learning import Scale
from plait.analysis.study.regret import regret
from plait.analysis.study.results import Trial
from plait.analysis.study.statistics import UNLIMITED, Sample, compare
from plait.analysis.study.verdict import give_verdicts
from verdict_simulation import NULLS, World

STEPS = (2, 3, 4, 6, 10, 20)


@pytest.fixture(autouse=True)
def no_advice_on_seeds(monkeypatch):
    monkeypatch.setattr("plait.analysis.study.verdict.SEED_COUNTS", (1000,))


def test_at_most_five_percent_of_true_nulls_get_a_false_win():
    rates = {name: world.rate(60, STEPS) for name, world in NULLS.items()}
    assert np.mean(list(rates.values())) <= 0.05, rates


@pytest.mark.slow
@pytest.mark.parametrize("name", NULLS)
def test_each_kind_of_null_gets_at_most_five_percent_false_wins(name):
    assert NULLS[name].rate(500) <= 0.05


def test_stopping_at_the_first_small_p_value_would_give_false_wins():
    assert NULLS["moderate optima"].naive_rate(40) > 0.25


@pytest.mark.parametrize(
    ("world", "power"),
    [
        (World(tuned=False, effect=6), 0.85),
        (World(effect=6), 0.65),
        (World(effect=8), 0.85),
        (World(curvature=0.15, effect=8), 0.85),
        (World(tuned=False, solves=0, effect=1), 1),
    ],
)
def test_the_power_of_a_verdict_from_three_seeds(world, power):
    assert world.rate(100, [3], ["better"]) >= power


def test_the_detectable_effect_is_found_four_times_in_five():
    def arm(world, chance):
        [(study, contests, scale)] = world.study(chance, [8])
        give_verdicts(study, contests, scale)
        return study.arms[1]

    chance, null = np.random.default_rng(0), World(tuned=False)
    effect = np.median([arm(null, chance).detectable_effect for _ in range(30)])
    assert 0.68 <= World(tuned=False, effect=effect).rate(200, [8], ["better"]) <= 0.92


@pytest.mark.parametrize(("margin", "verdict"), [(None, "better"), (50, "equivalent")])
def test_only_a_stated_margin_makes_a_real_difference_equivalent(margin, verdict):
    [(study, contests, scale)] = World(tuned=False, effect=10).study(np.random.default_rng(0), [5])
    study.margin, study.arms[0].mean = margin, 5000
    give_verdicts(study, contests, scale)
    assert (study.margin, study.arms[1].verdict) == (50, verdict)


@pytest.mark.parametrize("sign", [1, -1])
def test_regret_finds_the_peak_of_a_parabola_between_two_rates(sign):
    trials = [Trial(values={"lr": 2**x}, score=-sign * (x - 0.5) ** 2, run="") for x in (0, -1, 1)]
    assert regret(trials, trials[0], 1e-9, Scale(UNLIMITED, sign > 0)).max() == pytest.approx(0.25)


def test_regret_covers_a_random_search_of_two_keys():
    chance, covered = np.random.default_rng(0), []
    for _ in range(100):
        points = chance.uniform(-1, 1, (10, 2))
        trials = [Trial(values={"a": a, "b": b}, score=-a * a - b * b, run="") for a, b in points]
        best = max(trials, key=lambda trial: trial.score)
        drawn = regret(trials, best, 0, Scale(UNLIMITED, True))
        covered.append(-best.score <= np.quantile(drawn, 0.975))
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("limits", [(0, 100), (1, np.inf)])
def test_an_interval_stays_in_the_metrics_range_and_still_covers(limits):
    chance, covered = np.random.default_rng(0), []
    for _ in range(200):
        scores = chance.uniform(1, 3, 2), chance.uniform(1, 99, 2)
        samples = (Sample(each, np.repeat(each[:, None], 5, 1)) for each in scores)
        low, high = (found := compare(*samples, limits=limits)).interval
        assert limits[0] - limits[1] <= low <= found.delta <= high < 20
        covered.append(low < -48 < high)
    assert np.mean(covered) >= 0.9


def test_refine_wins_back_the_power_that_a_sharp_optimum_costs():
    coarse, fine = (World(100, effect=10, refine=n).rate(50, [3], ["better"]) for n in (0, 1))
    assert coarse < 0.5 and fine > 0.85
    assert World(0.15, apart=5, refine=1).rate(60, STEPS) <= 0.05
