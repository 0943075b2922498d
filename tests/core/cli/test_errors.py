"""`plait evaluate --errors`, whatever the task."""

import csv
import json

import pytest
from python_calamine import CalamineWorkbook

import plait
from plait.interfaces import Mistake
from toy import translation

SOURCES = ["eins zwei", "drei vier fünf", "acht eins", "zwei drei"]
ODD = '=1+1, "a"\tb\nc'


@pytest.fixture
def data(tmp_path):
    """A test file whose second and fourth references are wrong, with columns of its own."""
    records = [
        {"id": 10 + n, "source": source, "target": translation(source), "meta": {"note": ODD}}
        for n, source in enumerate(SOURCES)
    ]
    records[1]["target"] = records[3]["target"] = "wrong"
    records[3]["Line"] = "its own"
    (file := tmp_path / "news.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    return {"data.test": {"type": "jsonl", "path": str(file)}}


def override(data):
    return f"data.test={json.dumps(data['data.test'])}"


def test_errors_say_where_they_came_from_the_most_confident_first(trained, data):
    errors = plait.load(trained.folder, data).errors()
    records = trained.predict(SOURCES[1::2], details=True)
    expected = [
        {"input": record["input"], "reference": "wrong", "prediction": record["output"]}
        | {"log_probability": pytest.approx(record["log_probability"], abs=1e-4)}
        | {"file": data["data.test"]["path"], "line": line, "id": id_}
        | {"meta.note": ODD, "Line_2": own}
        for record, line, id_, own in zip(
            records, (3, 7), ("11", "13"), (None, "its own"), strict=True
        )
    ]
    assert errors == sorted(expected, key=lambda each: -each["log_probability"].expected)


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "xlsx"])
def test_errors_are_written_in_every_format_and_text_stays_text(
    cli, trained, data, tmp_path, suffix
):
    out = tmp_path / f"errors.{suffix}"
    result = cli("evaluate", trained.folder, override(data), "--errors", out, "--json")
    assert json.loads(result.stdout)["examples"] == 4 and "2 mistakes" in result.stderr
    if suffix == "xlsx":
        header, *cells = CalamineWorkbook.from_path(out).get_sheet_by_index(0).to_python()
        rows = [dict(zip(header, each, strict=True)) for each in cells]
    elif suffix.startswith("json"):
        values = [*map(json.loads, out.read_text("utf-8").splitlines())]
        rows = values[0] if suffix == "json" else values
    else:
        with out.open(encoding="utf-8", newline="") as file:
            rows = list(csv.DictReader(file, delimiter="," if suffix == "csv" else "\t"))
    assert {int(row["id"]): int(row["line"]) for row in rows} == {11: 3, 13: 7}
    assert {row["meta.note"] for row in rows} == {"'" * suffix.endswith("sv") + ODD}


def test_errors_of_a_perfect_model_are_only_a_header(cli, trained, tmp_path):
    cli("evaluate", trained.folder, "--errors", out := tmp_path / "errors.csv")
    assert out.read_text() == "input,reference,prediction\n"


def test_errors_never_overwrite_the_data_or_the_run(cli, trained, data, tmp_path):
    for out, message in [
        (tmp_path / "news.jsonl", "read as `data.test.path`"),
        (trained.folder / "scores.json", "Give --errors another name"),
        (tmp_path / "errors.csv.gz", "cannot be written"),
    ]:
        result = cli("evaluate", trained.folder, override(data), "--errors", out)
        assert (result.exit_code, result.stdout) == (2, "") and message in result.stderr


def test_errors_of_a_language_model_are_refused(corpus):
    text = {"type": "text", "path": corpus / "valid.en"}
    sections = {
        "task": "language_model",
        "tokenizer": "word",
        "model": {"dim": 8, "decoder": "gru"},
    }
    run = plait.build(plait.Recipe.from_dict(sections | {"data": {"train": text, "valid": text}}))
    with pytest.raises(plait.PlaitError, match="no right answers"):
        run.errors("valid")


def test_errors_of_a_plugins_task_follow_its_own_mistake(trained, data, registry):
    class Picky(type(trained.task), name="picky"):
        def mistake(self, record):
            words = len(record["input"].split())
            return Mistake(words, {"words": words})

    plait.register(Picky)
    run = plait.build(trained.recipe.override(data | {"task": "picky"}))
    assert [(each["line"], each["words"]) for each in run.errors()][:2] == [(3, 3), (1, 2)]
