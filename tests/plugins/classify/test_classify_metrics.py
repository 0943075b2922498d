"""Scores agree with scikit-learn and scipy, on whole splits and on resamples."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics

from plait_classify import classes, regression

QUICK = settings(derandomize=True, deadline=None, max_examples=25)


@pytest.mark.filterwarnings("ignore::UserWarning")
@QUICK
@given(st.lists(st.tuples(*[st.integers(0, 3)] * 2, st.integers(1, 3)), min_size=1, max_size=20))
def test_accuracy_and_macro_f1_match_scikit_learn(rows):
    gold, answers, times = zip(*rows, strict=True)
    found = classes.class_statistics([*gold, None], [*answers, 4], 5)
    accuracy, f1 = (np.array([*times, 1]) @ found[name] for name in ("accuracy", "f1"))
    drawn = np.repeat(gold, times), np.repeat(answers, times)
    assert classes.accuracy(accuracy) == pytest.approx(100 * metrics.accuracy_score(*drawn))
    assert classes.macro_f1(f1) == pytest.approx(100 * metrics.f1_score(*drawn, average="macro"))

    details, every = classes.class_details(gold, answers, "abcde"), {"labels": range(5)}
    assert details["confusion"] == metrics.confusion_matrix(gold, answers, **every).tolist()
    expected = np.array(metrics.precision_recall_fscore_support(gold, answers, **every)).T
    ours = [list(own.values()) for own in details["classes"].values()]
    np.testing.assert_allclose(ours, expected * [100, 100, 100, 1])


@pytest.mark.parametrize("offset", [0, 1e9])
def test_correlations_and_mse_match_a_reference(offset):
    generator = np.random.default_rng(0)
    x = generator.normal(size=50)
    y = (x + generator.normal(size=50)).round() + offset  # with ties
    found = regression.correlation_statistics(np.append(x, 9), np.append(y, np.nan))
    scores = {name: regression.correlation_score(name, rows.sum(0)) for name, rows in found.items()}
    assert scores == pytest.approx(
        {
            "pearson": 100 * stats.pearsonr(x, y)[0],
            "spearman": 100 * stats.spearmanr(x, y)[0],
            "mse": metrics.mean_squared_error(y, x),
        }
    )
    part = regression.correlation_score("pearson", found["pearson"][:20].sum(0))
    assert part == pytest.approx(100 * stats.pearsonr(x[:20], y[:20])[0])


def test_a_constant_has_no_correlation():
    rows = regression.correlation_statistics(np.full(3, 0.1), np.arange(3.0))
    assert [
        regression.correlation_score(name, rows[name].sum(0)) for name in ("pearson", "spearman")
    ] == [
        0,
        0,
    ]
