"""`plait list` as a guide to what is installed."""

import pytest


def rows(cli, kind):
    lines = cli("list", kind).stdout.splitlines()
    return dict(line.strip().split(maxsplit=1) for line in lines)


def test_each_shipped_file_is_summed_up_in_a_whole_sentence(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "400")
    recipes, corpora = rows(cli, "recipes"), rows(cli, "corpora")
    assert recipes["classify/sst2-cnn"].endswith("(Kim 2014), from scratch.")
    assert "(Vaswani et al. 2017) for German" in recipes["translate/transformer"]
    assert corpora["quickstart"] == "English to Chinese, generated from a small grammar."
    summaries = [*recipes.values(), *corpora.values(), *rows(cli, "studies").values()]
    assert [each for each in summaries if not each.endswith((".", "?"))] == []


@pytest.mark.parametrize(
    ("arguments", "command"),
    [
        (["gru"], "`plait list encoder gru`"),
        (["recipes", "transformer"], "`plait list recipes translate/transformer`"),
    ],
)
def test_a_bare_name_is_answered_with_the_command_that_shows_it(cli, arguments, command):
    result = cli("list", *arguments)
    assert result.exit_code == 2 and command in result.stderr
