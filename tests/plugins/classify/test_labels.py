import pytest
import torch
from sklearn import metrics
from sklearn.utils.class_weight import compute_class_weight

import plait
from plait import PlaitError
from plait_formats import Csv, Labelled

ROWS = [["good film", "pos"], ["bad film", "neg"], ["fine", "pos"]]


def labelled(*labels):
    return [[f"text {n}", label] for n, label in enumerate(labels)]


def test_spellings_of_one_label_are_one_class_and_are_named(on_rows, caplog):
    run = plait.build(on_rows(labelled("Pos", "pos", "pos ", "pos", "neg", "10", "2", "2.0")))
    assert run.task.learned["labels"] == ["2", "10", "neg", "pos"]
    assert all(f"{each!r} (1) as" in caplog.text for each in ("Pos", "pos ", "2.0"))
    assert [own["support"] for own in run.evaluate()["classes"].values()] == [2, 1, 1, 4]


def test_listed_labels_keep_their_order_and_may_differ_in_case(on_rows):
    recipe = on_rows(labelled("us", "US", "1", "true", "us"))
    run = plait.build(recipe.override(["task.labels=[us, US, 1, true]"]))
    assert run.task.learned["labels"] == ["us", "US", "1", "true"]
    assert [own["support"] for own in run.evaluate()["classes"].values()] == [2, 1, 1, 1]


def test_an_unseen_label_is_named_and_wrong_and_an_empty_one_is_not_scored(on_rows, caplog):
    test = [*ROWS, ["so so", "meh"], ["", "NEG"], ["unknown", ""]]
    run = plait.build(on_rows(ROWS, test))
    scores = run.evaluate()
    assert "count as wrong: 'meh'" in caplog.text
    assert (scores["examples"], scores["unlabelled"]) == (6, 1)
    with run.components.inference():
        answers = [r["output"] for r in run.task.assess(run, list(run.rows("test"))).records][:5]
    gold = ["pos", "neg", "pos", "meh", "neg"]
    assert scores["accuracy"] == pytest.approx(100 * metrics.accuracy_score(gold, answers))
    assert scores["f1"] == pytest.approx(100 * metrics.f1_score(gold, answers, average="macro"))
    assert scores["loss"] == pytest.approx(run.components.losses("test")["loss"])


@pytest.mark.parametrize(
    ("train", "test", "overrides", "message"),
    [
        (labelled("a", "A"), None, [], "needs at least two"),
        (labelled("", ""), None, [], "no training record has a label"),
        (labelled(*map(str, range(30))), None, [], "30 different labels"),
        (ROWS, None, ["task.labels=[pos, other]"], "has the label.s. 'neg'"),
        (ROWS, None, ["task.labels=[pos, pos]"], "listed twice"),
        (ROWS, None, ["task.class_weights={spam: 2}"], "names 'spam'"),
        (ROWS, None, ["task.class_weights={pos: -1}"], "weights above 0"),
        (ROWS, labelled("0", "1"), [], "the format's `classes`"),
        (ROWS, labelled(""), [], "none can be scored"),
        (labelled("1", "3,5"), None, ["task.regression=true"], "train.jsonl:2: the label '3,5'"),
        (labelled("1", "nan"), None, ["task.regression=true"], "'nan' is not a number"),
    ],
)
def test_invalid_labels_are_refused(on_rows, train, test, overrides, message):
    with pytest.raises(PlaitError, match=message):
        plait.build(on_rows(train, test).override(overrides)).evaluate()


@pytest.mark.parametrize("weights", ["balanced", {"NEG": 3}])
def test_class_weights(on_rows, weights):
    run = plait.build(on_rows(ROWS).override({"task.class_weights": weights}))
    gold = torch.tensor([1, 0, 1])
    balanced = compute_class_weight("balanced", classes=gold.unique().numpy(), y=gold.numpy())
    table = torch.tensor(balanced if weights == "balanced" else [3, 1]).float()
    records = run.predict([text for text, _ in ROWS], details=True)
    shares = torch.tensor([list(each["probabilities"].values()) for each in records])
    expected = torch.nn.functional.nll_loss(shares.log(), gold, table, reduction="sum") / 3
    assert run.components.losses("test")["loss"] == pytest.approx(float(expected), rel=1e-5)


def test_lines_that_begin_with_their_label(tmp_path):
    file = tmp_path / "a.txt"
    file.write_bytes(b"\xef\xbb\xbf1 so  good\r\n\r\n__label__0\tbad\r\nyes fine\r\n0")
    reader = Labelled(Labelled.Options(path=str(file), classes=["no", "yes"]), ("text", "label"))
    rows = [tuple(row.values()) for row in reader.read()]
    assert rows == [("so  good", "yes"), ("bad", "no"), ("fine", "yes"), ("", "no")]
    file.write_text("0 a\n__label__0 __label__1 b")
    with pytest.raises(PlaitError, match=r"a.txt:2: .*multi_label"):
        list(reader.read())


def test_a_number_with_no_class_is_refused_at_its_line(tmp_path):
    (file := tmp_path / "a.csv").write_text("text,label\na,1.0\nb,2\n")
    rows = Csv(Csv.Options(path=str(file), classes=["no", "yes"]), ("text", "label")).read()
    assert next(rows)["label"] == "yes"
    with pytest.raises(PlaitError, match=r"a.csv:3: has the label '2'"):
        next(rows)


def test_a_non_numeric_regression_label_is_refused_even_from_the_cache(on_rows, tmp_path):
    (file := tmp_path / "a.csv").write_text('text,label\n"two\nlines",1\n\nb,2\nc,high\n')
    recipe = on_rows(ROWS).override({"data.train": {"type": "csv", "path": file}})
    assert plait.build(recipe).task.learned["labels"] == ["1", "2", "high"]
    with pytest.raises(PlaitError, match=r"a\.csv:6: the label 'high' is not a number"):
        plait.build(recipe.override(["task.regression=true"]))


def test_a_pair_with_no_tab_is_refused_at_its_line(on_rows, cli, tmp_path):
    recipe = on_rows([["a", "b", "x"], ["b", "a", "y"]]).override(["task.pair=true"])
    plait.build(recipe).save(tmp_path / "run")
    result = cli("predict", tmp_path / "run", stdin="a\tb\n\na b\n")
    assert result.exit_code == 2 and "standard input:3: this model reads pairs" in result.stderr
