"""JSON arrays, fastText files with unlabelled lines, and the Hub's marks for a missing label."""

import json

import datasets
import pytest

from plait import PlaitError

FIELDS = ("text", "label")
RECORDS = [{"text": "a ] b", "label": "x"}, {"text": "{c},", "label": "y"}]


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(RECORDS),
        "\n " + json.dumps(RECORDS, indent=2) + "\n\n",
        "[" + ",\n".join(map(json.dumps, RECORDS)) + "]",
        "\n".join(json.dumps(record, indent=2) for record in RECORDS),
    ],
    ids=["compact", "indented", "a record a line", "as jq prints"],
)
def test_a_json_array_reads_like_json_lines(given, write, content):
    assert list(given(FIELDS, type="jsonl", path=write(content))) == RECORDS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"text": "a", "label": 1},\n\n{"text": "b"}]', ":4: has no column 'label'"),
        ('\n[{"text": "a", "label": 1},\n{"text": "b", "lab', ":3: is not JSON"),
        ('[{"text": "a", "label": 1},\n', ":1: is not JSON"),
        ("[]", "no records"),
    ],
)
def test_an_error_in_a_json_array_names_its_line(given, write, content, message):
    with pytest.raises(PlaitError, match=message):
        given(FIELDS, type="jsonl", path=write(content))


def test_fasttext_lines_with_no_label_are_named_and_unlabelled(given, write, caplog):
    path = write("Thanks all\n__label__good fine\n\ngood morning\n__label__bad stale\n")
    rows = [tuple(row.values()) for row in given(FIELDS, type="labelled", path=path)]
    assert rows == [("Thanks all", ""), ("fine", "good"), ("good morning", ""), ("stale", "bad")]
    assert "line(s) 1, 4 lack the __label__" in caplog.text


@pytest.mark.parametrize(
    ("train", "test", "options", "expected"),
    [
        ([0, 1], [-1, -1], {}, ["", ""]),
        ([0, 1], [0, -1], {}, ["0", ""]),
        (None, [-1, -1], {}, ["", ""]),
        ([0, 1, 2, -1], [0, -1], {}, ["0", ""]),
        ([0.5, 4.0], [-1.0, float("nan")], {}, ["", ""]),
        ([-1, 0, 1], [-1, 1], {}, ["-1", "1"]),
        (None, [-1, 1], {}, ["-1", "1"]),
        ([-0.5, 3.0], [-1.0, float("nan")], {}, ["-1.0", ""]),
        ([-1, 0, 1], [-1, 1], {"classes": ["no", "yes"]}, ["", "yes"]),
        ([-1, 0, 1], [-1, 1], {"unlabelled": True}, ["", "1"]),
        ([-1, 0, 2], [-1, 2], {"unlabelled": False}, ["-1", "2"]),
    ],
)
def test_minus_one_in_a_hub_data_set_is_unlabelled_unless_it_is_a_class(
    given, tmp_path, train, test, options, expected
):
    for split, labels in {"train": train, "test": test}.items():
        if labels:
            data = datasets.Dataset.from_dict({"text": ["a"] * len(labels), "label": labels})
            data.to_parquet(tmp_path / "set" / f"{split}.parquet")
    rows = given(FIELDS, type="hub", path=str(tmp_path / "set"), split="test", **options)
    assert [row["label"] for row in rows] == expected
