"""Workbooks, as openpyxl writes them and as Excel's XML has them."""

import re
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from plait import PlaitError
from plait_formats import Csv, Xlsx

HEADER = ["text", "label"]
ROWS = [("Grüße\naus 北京", "pos"), ("NA", "007")]
SHEET = "xl/worksheets/sheet1.xml"


@pytest.fixture
def book(tmp_path):
    """Writes sheets of rows. `xml` is a pattern in the first sheet's XML, and its replacement."""

    def book(rows=None, merged=(), hidden=(), xml=None, **sheets):
        workbook, file = openpyxl.Workbook(), tmp_path / "表 [1].xlsx"
        workbook.remove(workbook.active)
        for name, own in (sheets or {"Sheet": rows}).items():
            sheet = workbook.create_sheet(name)
            sheet.sheet_state = "hidden" if name in hidden else "visible"
            for row in own:
                sheet.append(row)
            for cells in merged:
                sheet.merge_cells(cells)
        workbook.save(file)
        if xml:
            with zipfile.ZipFile(file) as archive:
                members = {name: archive.read(name).decode() for name in archive.namelist()}
            members[SHEET], changes = re.subn(*xml, members[SHEET])
            assert changes
            with zipfile.ZipFile(file, "w") as archive:
                for name, text in members.items():
                    archive.writestr(name, text)
        return str(file)

    return book


def read(path, kind=Xlsx, **options):
    reader = kind(kind.Options(path=str(path), **options), tuple(HEADER))
    return [tuple(row.values()) for row in reader.read()]


@pytest.mark.parametrize(
    ("rows", "more", "said"),
    [
        ([HEADER, *ROWS], {}, ""),
        ([[], [None, " Text ", "LABEL"], [], *([None, *row] for row in ROWS), [" "]], {}, ""),
        ([["Tickets"], [], HEADER, *ROWS], {"merged": ["A1:B1"]}, ":3 is the header"),
        ([HEADER, ROWS[0], [], ROWS[1]], {"merged": ["A2:A3", "B2:B3"]}, ""),
        ([[*HEADER, "by"], [None, None, "a"], *ROWS], {"merged": ["A1:A2", "B1:B2"]}, "repeats"),
        ([[*HEADER, "sum"], *([*row, "=1+1"] for row in ROWS)], {}, "C2 is a formula"),
        ([HEADER, *ROWS], {"xml": ('ref="A1:B3"', 'ref="A1"')}, ""),
        ([HEADER, *ROWS], {"xml": ('ref="A1:B3"', 'ref="A1:XFD1048576"')}, ""),
        ([HEADER, *ROWS], {"xml": (r' r="\w+"', "")}, ""),
    ],
)
def test_layouts(book, caplog, rows, more, said):
    assert read(book(rows, **more)) == ROWS
    assert len(caplog.messages) == bool(said) and said in caplog.text


def test_a_merged_label_is_that_of_each_of_its_rows(book):
    rows = [HEADER, ["a", "pos"], ["b"], ["c"], ["d", "neg"]]
    found = read(book(rows, merged=["B2:B3"]))
    assert found == [("a", "pos"), ("b", "pos"), ("c", ""), ("d", "neg")]


def test_stored_values_become_text(book):
    rows = [HEADER, [date(2024, 2, 1), 1.0], [0.1 + 0.2, True], ["a_x000D_\nb", 0]]
    assert read(book(rows)) == [("2024-02-01", "1"), ("0.3", "TRUE"), ("a\r\nb", "0")]


def test_a_number_format_does_not_change_the_stored_value(book, caplog):
    cases = [
        (0.46, "0", "0.46"),
        (0.256, "0%", "0.256"),
        (7, "000", "7"),
        (1e-7, "0.00", "1e-07"),
        (-1234.5, '"$"#,##0_);[Red]\\("$"#,##0\\)', "-1234.5"),
        (1234567890123456, "0.00E+00", "1234567890123456"),
        (datetime(2024, 2, 1), "DD/MM/YYYY", "2024-02-01"),
        (datetime(2024, 2, 1, 15, 4, 9), "m/d/yyyy", "2024-02-01 15:04:09"),
        (time(0, 4, 9), "mm:ss", "00:04:09"),
        (timedelta(hours=26, seconds=65), "[h]:mm:ss", "26:01:05"),
    ]
    path = book([HEADER, *(["a", value] for value, _, _ in cases)])
    workbook = openpyxl.load_workbook(path)
    for cell, (_, format, _) in zip(workbook.active["B"][1:], cases, strict=True):
        cell.number_format = format
    workbook.save(path)
    assert [label for _, label in read(path)] == [text for _, _, text in cases]
    assert not caplog.messages


@pytest.mark.parametrize(
    ("saved", "label"),
    [("><f>1+1</f><v>2</v>", "2"), (' t="str"><f>IF(1,"")</f><v></v>', "")],
)
def test_a_formula_gives_its_saved_result(book, caplog, saved, label):
    file = book([HEADER, ["a", "=1+1"]], xml=(r'<c r="B2".*?</c>', f'<c r="B2"{saved}</c>'))
    assert read(file) == [("a", label)] and not caplog.messages


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([["text", "class"], *ROWS], {}, ":1: has no column 'label', only 'text', 'class'"),
        ([HEADER, *ROWS], {"label": 3}, "only 2 column"),
        ([HEADER, *ROWS], {"sheet": "Shete"}, "no sheet 'Shete'. Did you mean 'Sheet'"),
        ([HEADER, *ROWS], {"sheet": 0}, "no sheet '0'"),
    ],
)
def test_errors_name_the_place_and_cause(book, rows, options, message):
    with pytest.raises(PlaitError, match=message):
        read(book(rows), **options)


def test_a_note_beside_the_table_is_no_column(book):
    assert read(book([HEADER, [*ROWS[0], None, "check this"], ROWS[1]])) == ROWS


def test_the_sheet_is_the_one_with_the_columns_or_else_must_be_named(book, caplog):
    one, other = [HEADER, *ROWS], [HEADER, ["x", "y"]]
    assert read(book(Notes=[["Read me"]], Empty=[], Old=other, New=one, hidden=["Old"])) == ROWS
    assert "the sheet 'New'" in caplog.text
    file = book(**{"2": other, "Train": one, "2024": one})
    with pytest.raises(PlaitError, match=r"'2', 'Train', '2024'\. Set `sheet`"):
        read(file)
    assert [read(file, sheet=each) for each in ("train", 2024, 3)] == [ROWS] * 3
    assert read(file, sheet=2) == [("x", "y")]


def test_the_wrong_kind_of_file_is_told_the_right_format(book, write):
    workbook, old = book([HEADER, *ROWS]), write(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "a.xls")
    with pytest.raises(PlaitError, match="`type: xlsx`"):
        read(workbook, Csv)
    for kind in (Csv, Xlsx):
        with pytest.raises(PlaitError, match=r"\.xls\b.*password.* \.xlsx"):
            read(old, kind)
    with pytest.raises(PlaitError, match="`type: csv`"):
        read(write("text,label\na,b\n", "a.xlsx"))
    with pytest.raises(PlaitError, match=r"cannot be read as an \.xlsx"):
        read(book([HEADER, *ROWS], xml=("</sheetData>", "")))


def test_text_that_is_written_stays_text(tmp_path):
    rows = [("=1+1", "007"), ("#N/A", "0.25"), ("a\x1b[0m\rb", "TRUE"), ("<r>a & b</r>", "{=1}")]
    Xlsx(Xlsx.Options(path="x"), ("text",)).save([HEADER, *rows], tmp_path / "a.xlsx", "utf-8")
    assert read(tmp_path / "a.xlsx") == rows
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert ["".join(cell.data_type for cell in row) for row in sheet] == [
        "ss",
        "ss",
        "sn",
        "ss",
        "ss",
    ]


@pytest.mark.parametrize(
    ("value", "xml", "message"),
    [
        ("#N/A", None, "B2 shows an error"),
        ("=1+1", None, "B2 is a formula with no saved result"),
        ("=1+1", (r"</f><v ?(/>|></v>)", "</f><v>0</v>"), "B2 is a formula with no saved result"),
    ],
)
def test_a_cell_with_no_stored_value_is_named(book, caplog, value, xml, message):
    assert len(read(book([HEADER, ["a", value]], xml=xml))) == 1
    assert message in caplog.text
