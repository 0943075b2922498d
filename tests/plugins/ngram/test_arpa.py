import gzip
import math

import pytest

import plait
from plait import PlaitError

# Pruned: `<s> b a` has no suffix `b a`. The n-grams are in no order, and some have no backoff.
ARPA = """A comment.

\\data\\
ngram 1=6
ngram 2=4
ngram 3=2

\\1-grams:
-0.7\tb\t-0.3
-99\t<s>\t-0.4
-0.6\t</s>
-1.5\t<unk>
-0.5\ta\t0.2
-1.1\tno\xa0break

\\2-grams:
-0.2\ta b\t-0.15
-0.3\t<s> a\t-0.25
-0.8\t<s> b\t-0.05
-0.4\tb </s>

\\3-grams:
-0.1\t<s> a b
-0.35\t<s> b a

\\end\\
"""
LINES = ["a b", "b a b", "a a z b", "z", "<unk> b"]


@pytest.fixture
def write(tmp_path):
    def write(content, name="model.arpa"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write


def ours(run, lines):
    return [record["log_probability"] / math.log(10) for record in run.score(lines)]


def kenlms(file, lines):
    model = pytest.importorskip("kenlm").Model(str(file))
    return [model.score(line) for line in lines]


@pytest.mark.parametrize("smoothing", ["kneser_ney", "add_k"])
def test_kenlm_and_plait_read_an_export_alike(counted, sentences, tmp_path, smoothing):
    run, lines = counted(sentences[:600], {"model.predictor.smoothing": smoothing}), sentences[550:]
    run.export("arpa", file := tmp_path / "model.arpa")
    assert kenlms(file, lines) == pytest.approx(ours(run, lines), abs=1e-4)
    assert ours(plait.load(file), lines) == pytest.approx(ours(run, lines), abs=1e-5)


def test_an_imported_model_is_a_run_like_any_other(four_gram, sentences, tmp_path):
    four_gram.export("arpa", tmp_path / "model.gz")
    plait.load(tmp_path / "model.gz").save(tmp_path / "run")
    saved, lines = plait.load(tmp_path / "run", {"search": "greedy"}), sentences[600:620]
    assert ours(saved, lines) == pytest.approx(ours(four_gram, lines), abs=1e-5)
    assert saved.predict(lines) == plait.load(four_gram.folder, {"search": "greedy"}).predict(lines)


def test_zero_probabilities_and_empty_orders_can_be_written(counted, tmp_path):
    run = counted(["a b", "a c"], {"model.predictor.smoothing": "maximum_likelihood"})
    run.export("arpa", tmp_path / "model.arpa")
    seen, unseen = kenlms(tmp_path / "model.arpa", ["a b", "b a"])
    assert seen == pytest.approx(math.log10(0.5))
    assert unseen < -99


@pytest.mark.parametrize(
    "content",
    [
        ARPA,
        gzip.compress(ARPA.encode()),
        ARPA.replace("\t", "  ").replace("\n", " \r\n").replace("=", " = "),
        ARPA.replace("<unk>", "<UNK>"),
        ARPA.replace("2=4", "2=5").replace("-0.4\tb </s>", "-0.4\tb </s>\n-0.1\t</s> <s>\t-1"),
    ],
    ids=["clean", "gzip", "spaced", "capitals", "across sentences"],
)
def test_another_tools_file_is_scored_as_kenlm_does(write, content):
    expected = kenlms(write(ARPA.removeprefix("A comment.")), LINES)
    assert expected[1] == pytest.approx(-0.8 - 0.35 - 0.2 - 0.15 - 0.4)
    assert ours(plait.load(write(content, "lm")), LINES) == pytest.approx(expected, abs=1e-5)


def test_a_file_with_no_unknown_word(write, caplog):
    file = write(ARPA.removeprefix("A comment.").replace("-1.5\t<unk>\n", "").replace("1=6", "1=5"))
    assert ours(plait.load(file), LINES) == pytest.approx(kenlms(file, LINES), abs=1e-4)
    assert "has no <unk>" in caplog.text


@pytest.mark.parametrize(
    ("old", "new", "problem"),
    [
        ("\\data\\", "", " is not an ARPA file"),
        ("ngram 2=4", "ngram 2=four", "5: expected `ngram 2=COUNT`"),
        ("ngram 2=4", "ngram 2=5", "22: the 2-grams end here after 4, but the header says 5"),
        ("\\2-grams:", "\\3-grams:", r"16: expected \\2-grams:"),
        ("-0.2\ta b", "-0,2\ta b", "17: expected a log-probability"),
        ("-0.2\ta b", "0.2\ta b", "17: expected a log-probability"),
        ("-0.15", "nan", "17: expected a log-probability"),
        ("-0.4\tb </s>", "-0.4\tb", "20: expected a log-probability"),
        ("b </s>", "c </s>", "20: the word 'c' is not among the 1-grams"),
        ("b </s>", "a b", "20: `a b` is listed twice"),
        ("no\xa0break", "a", "14: `a` is listed twice"),
        ("<s> b a", "b b a", "24: `b b a` has a context that is not listed"),
        ("</s>", "end", "9: the 1-grams lack </s>"),
        ("\\end\\\n", "", r"25: expected \\end\\, not the end of the file"),
    ],
)
def test_a_malformed_file_is_named_by_line(write, old, new, problem):
    with pytest.raises(PlaitError, match=rf"model\.arpa:{problem}"):
        plait.load(write(ARPA.replace(old, new)))


@pytest.mark.parametrize(
    ("line", "tokenizer", "problem"),
    [
        ("a </s> b", {}, "'</s>'"),
        ("a <unk>", {"unknown": None}, "unknown: <unk>"),
        ("a\tb", "char", "separator"),
    ],
)
def test_tokens_that_arpa_cannot_hold_are_refused(counted, tmp_path, line, tokenizer, problem):
    with pytest.raises(PlaitError, match=problem):
        counted([line], {"tokenizer": tokenizer}).export("arpa", tmp_path / "model.arpa")
    assert not (tmp_path / "model.arpa").exists()
