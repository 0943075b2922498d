import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from plait.analysis.study.regret import is_grid
from plait.analysis.study.results import Trial
from plait.analysis.study.searches import MAX_RATE_STEPS, OptunaSearch, Range, RateSearch


def finish(search, score):
    while trials := search.ask():
        for values in trials:
            search.tell(values, None if (found := score(values)) is None else (found,))
    return search


@settings(derandomize=True, max_examples=200, deadline=None)
@given(optimum=st.floats(-6, 6), cliff=st.floats(0.6, 9))
def test_the_rate_search_finds_the_best_of_the_whole_grid(optimum, cliff):
    def score(values):
        distance = math.log2(values["lr"] / 0.01) - optimum
        return None if distance > cliff else -(distance**2)

    search = finish(RateSearch("lr", 0.01), score)
    grid = [score({"lr": 0.01 * 2.0**step}) for step in range(-7, 8)]
    assert score(search.best) == max(each for each in grid if each is not None)
    rates = [values["lr"] for values, _ in search.trials]
    assert min(rates) < search.best["lr"] < max(rates) and not search.keys_at_edge()
    assert len(rates) == len(set(rates)) <= abs(optimum) + 5


@settings(derandomize=True, max_examples=100, deadline=None)
@given(optimum=st.floats(-5, 5), refinements=st.integers(0, 3))
def test_a_refined_rate_search_comes_within_half_its_finest_step(optimum, refinements):
    def distance(values):
        return -abs(math.log2(values["lr"] / 0.003) - optimum)

    coarse, fine = (finish(RateSearch("lr", 0.003, n), distance) for n in (0, refinements))
    assert -distance(fine.best) <= 0.5**refinements / 2 + 1e-3
    assert fine.trials[: len(coarse.trials)] == coarse.trials
    assert len(fine.trials) == len(coarse.trials) + 2 * refinements
    assert is_grid([Trial(values=values) for values, _ in fine.trials])


def test_the_rate_search_keeps_the_recipes_rate_in_a_tie():
    search = finish(RateSearch("lr", 0.01), lambda values: 0.0)
    assert (search.best, len(search.trials)) == ({"lr": 0.01}, 3)


def test_the_rate_search_gives_up_at_its_edge():
    search = finish(RateSearch("lr", 1.0), lambda values: values["lr"])
    assert (search.best, search.keys_at_edge()) == ({"lr": 2**MAX_RATE_STEPS}, ["lr"])
    assert finish(RateSearch("lr", 1.0), lambda values: None).best is None


SPACE = {
    "lr": Range(1e-5, 1e-1, log=True),
    "layers": Range(1, 6, log=False),
    "optimizer": ["sgd", {"type": "adamw", "beta2": 0.99}],
}


def bowl(values):
    if values["lr"] > 0.03:
        return None
    distance = math.log10(values["lr"] / 1e-3) ** 2 + abs(values["layers"] - 4) / 3
    return -distance - (values["optimizer"] == "sgd")


@pytest.mark.parametrize("trials", [3, 13, 40])
def test_optuna_makes_the_trials_asked_for_and_repeats_itself(trials, capfd):
    start = {"lr": 0.01, "layers": 12}
    first, again = (finish(OptunaSearch(SPACE, start, trials), bowl) for _ in range(2))
    assert len(first.trials) == trials and first.trials == again.trials
    assert first.trials[0][0]["lr"] == 0.01 and first.trials[0][0]["layers"] <= 6
    assert trials < 40 or bowl(first.best) > -0.2
    assert capfd.readouterr().err == ""
