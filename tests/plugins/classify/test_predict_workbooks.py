"""`plait predict` on workbooks, and text that a spreadsheet could take for a formula."""

import bz2
import lzma
from datetime import datetime

import openpyxl
import pytest

import plait


@pytest.fixture
def predict(tickets, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(plait, "load", lambda *_: tickets)
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("May")
    sheet.append(["day", "n", "Title", "Body"])
    sheet.append([datetime(2024, 5, 1), -7, "my refund", "hello"])
    sheet.append([None, "007", "the parcel", "=1+1"])
    sheet["A2"].number_format, sheet["D3"].data_type = "dd.mm.yyyy", "s"
    book.save("in.xlsx")
    return lambda file, *arguments: cli("predict", "run", "--input", file, *arguments)


def test_a_workbook_is_answered_in_a_workbook(predict, tickets):
    assert predict("in.xlsx", "--out", "out.xlsx").exit_code == 0
    sheet = openpyxl.load_workbook("out.xlsx").active
    records = tickets.predict(["my refund hello", "the parcel =1+1"], details=True)
    first, last = (round(each["probability"], 4) for each in records)
    assert list(sheet.values) == [
        ("day", "n", "Title", "Body", "prediction", "probability"),
        (datetime(2024, 5, 1), -7, "my refund", "hello", "billing", first),
        (None, "007", "the parcel", "=1+1", records[1]["output"], last),
    ]
    assert (sheet["A2"].number_format, sheet["D3"].data_type) == ("yyyy-mm-dd", "s")


def test_a_workbook_is_printed_as_csv_in_which_text_stays_text(predict):
    result = predict("in.xlsx", "--sheet", "2", "--column", "title")
    assert [line.rpartition(",")[0] for line in result.stdout.splitlines()] == [
        "day,n,Title,Body,prediction",
        "2024-05-01,-7,my refund,hello,billing",
        ",007,the parcel,'=1+1,delivery",
    ]
    assert "apostrophe" in result.stderr


def test_a_full_disk_under_a_workbook_names_the_file(predict, tmp_path):
    resource = pytest.importorskip("resource")
    (tmp_path / "a.txt").write_text("".join(f"my refund {n}\n" for n in range(300)))
    (tmp_path / "out.xlsx").write_text("earlier")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        result = predict("a.txt", "--out", "out.xlsx")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert result.exit_code == 2 and "out.xlsx: could not be written" in result.stderr
    assert (tmp_path / "out.xlsx").read_text() == "earlier"
    assert not list(tmp_path.glob(".*.partial"))


@pytest.mark.parametrize(("suffix", "compress"), [("bz2", bz2.compress), ("xz", lzma.compress)])
def test_a_compressed_table_is_answered_as_a_table(predict, tmp_path, suffix, compress):
    (tmp_path / "a.csv").write_bytes(content := b"id,text\n1,my refund\n")
    (tmp_path / f"a.csv.{suffix}").write_bytes(compress(content))
    assert predict(f"a.csv.{suffix}").stdout == predict("a.csv").stdout
    assert "1,my refund,billing" in predict("a.csv").stdout


def test_a_tables_own_cells_are_copied_and_plain_lines_are_guarded(predict, tmp_path):
    (tmp_path / "a.csv").write_text("text\n@shop refund\n")
    (tmp_path / "a.txt").write_text("@shop refund\n-0.5 1e-05\n")
    assert predict("a.csv").stdout.splitlines()[1].startswith("@shop refund,")
    predict("a.txt", "--out", "b.csv")
    written = [line.split(",")[0] for line in (tmp_path / "b.csv").read_text().splitlines()]
    assert written == ["text", "'@shop refund", "-0.5 1e-05"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", ["a.txt", "A.CSV"])
def test_predict_reads_input_saved_on_windows(predict, tmp_path, name, encoding):
    text = "text\nmy refund\nthe parcel\n"
    (tmp_path / name).write_text(text)
    clean = predict(name).stdout
    (tmp_path / name).write_text(text.rstrip(), encoding=encoding, newline="\r\n")
    assert predict(name).stdout == clean and "delivery" in clean


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.xlsx", "--sheet", "June"], "has no sheet 'June'"),
        (["in.xlsx", "--encoding", "cp1252"], "--encoding does not apply to a .xlsx"),
        (["in.xlsx", "--sheet", "1"], "its first row is 'Read me'"),
        (["in.csv", "--sheet", "1"], "--sheet does not apply to a .csv"),
        (["absent.xlsx"], "no such file"),
    ],
)
def test_invalid_workbook_input_is_refused(predict, arguments, message):
    result = predict(*arguments)
    assert result.exit_code == 2 and message in result.stderr
