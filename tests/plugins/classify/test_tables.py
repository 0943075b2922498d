"""`plait predict` on tables, and its `--out`."""

import csv
import json

import numpy as np
import pytest

import plait


@pytest.fixture
def predict(tickets, cli, tmp_path, monkeypatch):
    """Runs the command on a file with this name and content."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plait, "load", lambda *_: tickets)

    def run(name, content, *arguments, encoding="utf-8"):
        (tmp_path / name).write_bytes(content.encode(encoding))
        return cli("predict", "run", "--input", name, *arguments)

    return run


def test_a_table_keeps_its_rows_and_its_dialect(predict, tickets, tmp_path):
    content = 'n;Title;body;prediction\r\n007;"my\nrefund";"a;""b""";x\r\nNA;;;\r\n3;crash;the\r\n'
    assert predict("in.csv", content, "--out", "out.csv", encoding="utf-8-sig").stdout == ""
    assert (tmp_path / "out.csv").read_bytes().startswith(b"\xef\xbb\xbfn;")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.reader(file, delimiter=";"))
    records = tickets.predict(['my\nrefund a;"b"', "crash the"], details=True)
    first, last = (f"{each['probability']:.4f}" for each in records)
    assert rows == [
        ["n", "Title", "body", "prediction", "prediction_2", "probability"],
        ["007", "my\nrefund", 'a;"b"', "x", "billing", first],
        ["NA", "", "", "", "", ""],
        ["3", "crash", "the", "", "技术", last],
    ]


@pytest.mark.parametrize(
    ("name", "content", "arguments", "expected"),
    [
        ("a.csv", "id,text\n1,parcel", [], ["id,text,prediction,", "1,parcel,delivery,"]),
        ("a.csv", "a,b\nx,parcel", ["--column", "b"], ["a,b,prediction,", "x,parcel,delivery,"]),
        ("a.csv", "a,b\nx,parcel", ["--column", 2], ["a,b,prediction,", "x,parcel,delivery,"]),
        ("a.csv", "x,parcel", ["--column", 2, "--no-header"], ["x,parcel,delivery,"]),
        ("a.csv", "id,text", [], ["id,text"]),
        ("a.csv", "", [], []),
        ("a.tsv", 'n\ttext\n"1\tparcel', [], ["n\ttext\tprediction\t", '"1\tparcel\tdelivery\t']),
        ("a.tsv", "parcel\n\nrefund", [], ["delivery", "", "billing"]),
        ("a.csv", "text\nparcel", ["--json"], ['{"input": "parcel", "output": "delivery"']),
    ],
)
def test_predict_prints_a_table(predict, name, content, arguments, expected):
    result = predict(name, content, *arguments)
    lines = result.stdout.splitlines()
    assert result.exit_code == 0
    assert [line[: len(start)] for line, start in zip(lines, expected, strict=True)] == expected


@pytest.mark.parametrize(
    ("name", "content", "arguments", "message"),
    [
        ("a.csv", "id,note\n1,x", [], "its first row is 'id', 'note'"),
        ("a.tsv", "1\tparcel", [], "--column"),
        ("a.csv", "text\nx", ["--column", "txet"], "column for 'txet'"),
        ("a.csv", "text\nx", ["--column", 0], "counts from 1"),
        ("a.csv", "text\nx", ["--column", "text", "--no-header"], "no names"),
        ("a.csv", "text\nx", ["--encoding", "nope"], "--encoding"),
        ("a.csv", "text\nx", ["--out", "a.csv"], "is the input too"),
        ("a.csv", "n,text\n1,x,y\n", [], "a.csv:2: has 3 columns"),
        ("a.txt", "x", ["--column", "text"], "need a .csv"),
    ],
)
def test_invalid_table_input_is_refused(predict, name, content, arguments, message):
    result = predict(name, content, *arguments)
    assert result.exit_code == 2 and message in result.stderr


def test_a_failure_leaves_no_half_written_file(predict, tmp_path):
    assert predict("a.csv", 'text\nparcel\n"open', "--out", "b.csv").exit_code == 2
    assert [file.name for file in tmp_path.iterdir()] == ["a.csv"]


def test_lines_go_to_a_table_a_text_file_or_an_array(predict, tmp_path):
    lines = "a parcel, late\n\nrefund\n"
    predict("a.txt", lines, "--out", "b.csv")
    with (tmp_path / "b.csv").open(newline="") as file:
        rows = [row[:2] for row in csv.reader(file)]
    assert rows == [
        ["text", "prediction"],
        ["a parcel, late", "delivery"],
        ["", ""],
        ["refund", "billing"],
    ]
    predict("a.txt", lines, "--out", "b.txt")
    assert (tmp_path / "b.txt").read_text() == "delivery\n\nbilling\n"
    printed = predict("a.txt", lines, "--out", "b.npy", "--json").stdout.splitlines()
    expected = np.array(
        [list(json.loads(each)["probabilities"].values()) for each in printed], float
    )
    np.testing.assert_allclose(np.load(tmp_path / "b.npy"), expected)


def test_a_pair_takes_a_column_for_each_text(on_rows, cli, tmp_path):
    run = plait.build(on_rows([["a", "b", "x"], ["b", "c a", "y"]]).override(["task.pair=true"]))
    run.save(tmp_path / "run")
    (file := tmp_path / "in.csv").write_text("second,first\nc\ta,b\n")
    columns = ["--column", "first", "--column", "second"]
    record = json.loads(
        cli("predict", tmp_path / "run", "--input", file, *columns, "--json").stdout
    )
    assert record == run.predict(["b\tc a"], details=True)[0]
