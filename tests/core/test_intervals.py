"""The confidence intervals of a run's scores."""

import json
import math
import re
from functools import partial

import numpy as np
import pytest
from scipy import sparse, stats

import plait
from plait import intervals
from plait.intervals import interval
from plait_classify.classes import class_statistics, macro_f1
from plait_classify.regression import correlation_score, correlation_statistics

PERCENT = (0, 100)


def ratio(totals):
    return float(totals[0] / totals[1])


def percent(totals):
    return 100 * ratio(totals)


def counts(values):
    return np.column_stack([values, np.ones(len(values))])


def accuracy_interval(right, total):
    return interval(counts(np.arange(total) < right), percent, np.arange(total), PERCENT)


def wilson(right, total):
    return [100 * end for end in stats.binomtest(right, total).proportion_ci(method="wilson")]


@pytest.mark.parametrize(("right", "total"), [(20, 20), (0, 20), (1, 1)])
def test_the_interval_of_a_perfect_score_is_wilsons(right, total):
    assert accuracy_interval(right, total) == pytest.approx(wilson(right, total))


@pytest.mark.parametrize(("right", "total"), [(150, 200), (990, 1000), (270_000, 300_000)])
def test_the_interval_of_independent_examples_is_near_wilsons(right, total):
    low, high = wilson(right, total)
    assert accuracy_interval(right, total) == pytest.approx((low, high), abs=(high - low) / 20)


def test_copies_and_unlabelled_examples_do_not_narrow_an_interval():
    for right in (14, 20):
        rows = counts(np.arange(20) < right)
        copies = interval(rows.repeat(9, 0), percent, np.arange(20).repeat(9), PERCENT)
        assert copies == pytest.approx(accuracy_interval(right, 20))
    padded = sparse.csr_array(np.pad(rows, ((0, 500), (0, 0))))
    assert interval(padded, percent, np.arange(520), PERCENT) == pytest.approx(wilson(20, 20))


def test_there_is_no_interval_where_the_examples_give_none():
    assert interval(counts([1.0] * 5), ratio, np.arange(5)) is None
    assert interval(counts([1.0, math.inf]), ratio, np.arange(2), (0, math.inf)) is None


def independent(share, size):
    return lambda rng: (counts(rng.random(size) < share), np.arange(size))


def documents(rng):
    groups = np.arange(12).repeat(rng.integers(5, 40, 12))
    return counts(rng.random(len(groups)) < rng.beta(4, 1, 12)[groups]), groups


def squared_errors(rng):
    return counts(rng.normal(size=100) ** 2), np.arange(100)


def normal(rng):
    return counts(rng.normal(size=10)), np.arange(10)


def classes(count, size):
    """Uneven classes, and a model that guesses by their shares on a fifth of the examples."""
    shares = np.arange(1, count + 1) ** -0.5
    shares /= shares.sum()

    def draw(rng):
        gold, guesses = rng.choice(count, (2, size), p=shares)
        answers = np.where(rng.random(size) < 0.8, gold, guesses)
        return class_statistics(gold.tolist(), answers.tolist(), count)["f1"], np.arange(size)

    return draw, macro_f1, PERCENT, 100 * (0.8 + 0.2 / count)


def correlated(rng):
    x, noise = rng.normal(size=(2, 50))
    return correlation_statistics(x, 0.8 * x + 0.6 * noise)["pearson"], np.arange(50)


SIMULATIONS = {
    "95% of 20": (independent(0.95, 20), percent, PERCENT, 95),
    "70% of 200": (independent(0.7, 200), percent, PERCENT, 70),
    "12 documents": (documents, percent, PERCENT, 80),
    "squared error": (squared_errors, ratio, (0, math.inf), 1),
    "6 classes": classes(6, 100),
    "30 classes": classes(30, 600),
    "pearson": (correlated, partial(correlation_score, "pearson"), (-100, 100), 80),
    "no known range": (normal, ratio, intervals.UNBOUNDED, 0),
}


@pytest.mark.parametrize("name", SIMULATIONS)
def test_intervals_cover_the_true_score_in_simulation(name, monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 100)
    (draw, score, limits, truth), rng = SIMULATIONS[name], np.random.default_rng(0)
    found = [interval(rows, score, groups, limits) for rows, groups in map(draw, [rng] * 250)]
    assert 0.9 <= np.mean([low <= truth <= high for low, high in found]) < 1


def test_intervals_are_printed_stored_and_reported(cli, recipe, tmp_path):
    run = plait.train(recipe, tmp_path / "run")
    stored = json.loads((run.folder / "scores.json").read_text())
    for split in ("valid", "test"):
        scores = json.loads(cli("evaluate", run.folder, "--split", split, "--json").stdout)
        low, high = scores["chrf_ci_low"], scores["chrf_ci_high"]
        assert 0 < low < scores["chrf"] < high < 100
        assert (low, high) == (stored[split]["chrf_ci_low"], stored[split]["chrf_ci_high"])
        assert f"{low:.2f} to {high:.2f}" in (run.folder / "report.html").read_text()
    printed = cli("evaluate", run.folder).stdout
    assert re.search(rf"chrf +[\d.]+  \(95% CI {low:.2f} to {high:.2f}\)", printed)
    assert "_ci_" not in printed
