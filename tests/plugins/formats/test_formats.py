import csv
import gzip
import io
import json

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import given as for_all
from hypothesis import strategies as st
from pydantic import ValidationError

from plait import PlaitError
from plait.errors import OptionError
from plait_formats import Csv, Tsv

ROWS = [("Grüße", "a\u2028b\x85c\fd"), ("null", "NA"), ("nan", "007")]
CLEAN = {
    "tsv": "source\ttarget\n" + "".join(f"{a}\t{b}\n" for a, b in ROWS),
    "csv": "source,target\n" + "".join(f"{a},{b}\n" for a, b in ROWS),
    "jsonl": "".join(f'{{"source": "{a}", "target": "{b}"}}\n' for a, b in ROWS),
}
SAVED = {
    "clean": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "unended": lambda text: text[:-1].encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "utf-16": lambda text: text.encode("utf-16"),
}


@pytest.fixture
def read(given, write):
    def read(kind, content, fields=("source", "target"), **options):
        split = given(fields, type=kind, path=write(content, "表 [1].txt"), **options)
        return [tuple(row.values()) for row in split]

    return read


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("kind", CLEAN)
def test_tables_however_saved(read, kind, saved, caplog):
    assert read(kind, SAVED[saved](CLEAN[kind])) == ROWS
    assert not caplog.messages


@pytest.mark.parametrize("saved", SAVED)
def test_parallel_however_saved(given, write, saved):
    source = write("".join(f"{a}\n" for a, _ in ROWS), "de")
    target = write(SAVED[saved]("".join(f"{b}\n" for _, b in ROWS)), "en")
    split = given(type="parallel", source=source, target=target)
    assert [tuple(row.values()) for row in split] == ROWS


@pytest.mark.parametrize("kind", CLEAN)
def test_encoding_and_lone_cr(read, kind):
    content = CLEAN[kind].replace("Grüße", "Grü\rße").encode("gb18030")
    assert read(kind, content, encoding="gb18030") == [("Grü\rße", ROWS[0][1]), *ROWS[1:]]
    with pytest.raises(PlaitError, match=r"txt:[12]: the byte .*`encoding`"):
        read(kind, content)
    with pytest.raises(ValidationError, match="name of an encoding"):
        read(kind, content, encoding="klingon")


@pytest.mark.parametrize("limit", [None, 1])
def test_parallel_files_of_unequal_length(given, write, limit):
    files = {"source": write("a\nb\nc\n", "x.de"), "target": write("a\nb\n", "x.en")}
    with pytest.raises(PlaitError, match=r"x\.de: has 3 line.*x\.en has 2"):
        given(type="parallel", limit=limit, **files)


def test_parallel_keeps_empty_sides_but_not_trailing_lines(given, write):
    files = {"source": write("a\n\nc\n\n \n", "x.de"), "target": write("a\nb\n\n", "x.en")}
    rows = [tuple(row.values()) for row in given(type="parallel", **files)]
    assert rows == [("a", "a"), ("", "b"), ("c", "")]


def test_parallel_refuses_other_fields(given):
    with pytest.raises(OptionError, match="text and label"):
        given(("text", "label"), type="parallel", source="a", target="b")


@pytest.mark.parametrize(
    ("kind", "content", "options", "said"),
    [
        ("csv", "source;target\na, b;c\n", {}, ""),
        ("csv", "sep=;\na, b;c\n", {"header": False, "delimiter": ";"}, ""),
        ("csv", "sep=;\na, b;c\n", {"header": False}, ""),
        ("csv", 'target, source\nc, "a, b"\n', {}, ""),
        ("csv", '\n,,\nid, Source ,TARGET\n\n1,"a, b", c \n,,\n', {}, ""),
        ("csv", 'My "corpus";\n\nsource;target\na, b;c;\n', {}, ":3 is the header"),
        ("csv", "x|y|z|w\na,|b||c\n", {"source": ["x", 3, "y"], "target": "w"}, ""),
        ("csv", '"a, b",c\n', {"header": False}, ""),
        ("csv", 'source,target,n\n"a, b",c,1\n,,Total\n', {}, ""),
        ("csv", 'de,en\n"a, b",c\n', {"header": True, "source": 1, "target": 2}, ""),
        ("tsv", "a, b\tc\n", {}, ":1 is read as a record: source 'a, b', target 'c'"),
        ("tsv", "c\ta, b\n", {"source": 2, "target": 1}, ":1 is read as a record"),
        ("tsv", "source\ttarget\na, b\tc\n", {"source": 1, "target": 2}, ""),
        ("tsv", "a, b\tc\n", {"header": False, "source": None}, ""),
        ("tsv", "a, b\tc\tcredit\n", {"header": False}, "more columns than are read"),
        ("tsv", "source\ttarget\na, b\tc\nsource\ttarget\n", {}, ":3 repeats the header"),
        ("tsv", '"source"\t"target"\n"a, b"\t"c"\n', {}, ""),
        ("tsv", 'source\ttarget\n"a, b"\tc\n', {"quoted": True}, ""),
        ("jsonl", '\n{"Source": "a, b", "target": "c"}\n \n', {}, ""),
        ("jsonl", '{"t": {"de": "a, b"}, "t.en": "c"}', {"source": "t.de", "target": "t.en"}, ""),
        ("jsonl", '{"x": ["a,", "b"], "target": "c"}', {"source": ["x.0", "x.1"]}, ""),
        ("jsonl", '["c", "a, b"]', {"source": 2, "target": 1}, ""),
    ],
)
def test_layouts(read, caplog, kind, content, options, said):
    for _ in range(2):  # the second time from the cache
        caplog.clear()
        assert read(kind, content, **options) == [("a, b", "c")]
        assert len(caplog.messages) == bool(said)
        assert said in caplog.text


@pytest.mark.parametrize(
    "rows",
    [
        [('"hi', "pos")],
        [('"hi', "pos"), ("so", "neg"), ('bye"', "neg")],
        [('"Hello"', '"Hallo"'), ("plain", "schlicht")],
        [('"Go," he said.', '"a ""b"""')],
    ],
)
def test_a_quote_in_tsv_is_text(read, rows):
    assert read("tsv", "".join(f"{a}\t{b}\n" for a, b in rows), header=False) == rows


@settings(
    derandomize=True,
    deadline=None,
    max_examples=80,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@for_all(
    rows=st.lists(
        st.tuples(*[st.text('a,;" \n中', max_size=5).map("<{}>".format)] * 2), max_size=4
    ),
    dialect=st.sampled_from([(Csv, ","), (Csv, ";"), (Csv, "\t"), (Tsv, "\t")]),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
)
def test_reads_what_the_csv_module_writes(write, rows, dialect, quoting):
    kind, delimiter = dialect
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("x", "y"), *rows])
    reader = kind(kind.Options(path=write(text.getvalue())), ("x", "y"))
    assert [tuple(row.values()) for row in reader.read()] == rows


def test_csv_with_single_quotes(read, caplog):
    content = "web;\"Gold\" tariff\nsport;'Late goal; fans \"glad\", it''s over'\nweb;A phone\n"
    assert read("csv", content, header=False, quote="'") == [
        ("web", '"Gold" tariff'),
        ("sport", 'Late goal; fans "glad", it\'s over'),
        ("web", "A phone"),
    ]
    assert not caplog.messages
    read("csv", "'source','target'\n'a','b'\n", header=False)
    assert 'set `quote: "\'"`' in caplog.text


def test_the_delimiter_of_a_headerless_table_of_multiline_cells(read):
    cell = "well, yes, it works\n" * 150 + "end"
    assert read("csv", f'"{cell}";x\n' * 3, header=False) == [(cell, "x")] * 3


def test_csv_with_no_quoting(read):
    content = 'source,target\n"wow,a\n12",b\n'
    assert read("csv", content, quoted=False) == [('"wow', "a"), ('12"', "b")]


@pytest.mark.parametrize("swallowed", [1, 3, 40])
@pytest.mark.parametrize("row", ["{},good", "{};good", "7|{}|good"])
def test_a_stray_quote_is_named_by_its_line(read, caplog, row, swallowed):
    texts = ["text", *(f"soup {n}" for n in range(50))]
    texts[5], texts[5 + swallowed] = '"wow it was big', 'the pan is 12"'
    found = read("csv", "".join(row.format(text) + "\n" for text in texts), ("text",))
    assert len(found) == 50 - swallowed
    assert f"txt:6 opens a quoted cell that runs to line {6 + swallowed}," in caplog.text


def test_a_stray_quote_in_one_column(read, caplog):
    read("csv", 'text\na\n"wow\n' + "soup\n" * 40 + '12"\nb\n', ("text",))
    assert "txt:3 opens a quoted cell" in caplog.text


@pytest.mark.parametrize(
    "cell",
    ["Hello, John\nthanks", "\nWhere is it?", "Dear Ann,\n\nno luck.\nYours,\nBo", "a\n" * 30],
)
def test_a_multiline_cell_is_no_stray_quote(read, caplog, cell):
    assert read("csv", f'source,target\n"{cell}",x\na,b\n') == [(cell.strip(), "x"), ("a", "b")]
    assert not caplog.messages


def test_a_long_cell(read):
    assert read("csv", f"source,target\n{'a' * 200_000},b\n") == [("a" * 200_000, "b")]


def test_json_values_become_text(read):
    lines = '{"source": 1.50, "target": true}\n{"source": null, "target": NaN}\n'
    assert read("jsonl", lines) == [("1.50", "true"), ("", "")]


@pytest.mark.parametrize(
    ("kind", "content", "options", "message"),
    [
        ("csv", "de,en\na,b\n", {}, ":1: has no column 'source', only 'de', 'en'.*header: false"),
        ("tsv", "de\ttarget\na\tb\n", {}, ":1: has no column 'source'"),
        ("tsv", "de\ten\na\tb\n", {"header": True}, ":1: has no column 'source'"),
        ("tsv", "a\tb\n", {"source": "de", "target": "en"}, ":1: has no column 'de'"),
        ("csv", "source,target,target\na,b,c\n", {}, "several columns 'target'.*2 or 3"),
        ("csv", 'source,target\n"a\nb",c\nd,e,f\n', {}, ":4: has 3 columns, but line 1 has 2"),
        ("tsv", "a\tb\nc\td\te\n", {}, ":2: has 3 columns"),
        ("tsv", "a\tb\nc\n", {}, ":2: has 1 column"),
        ("tsv", "source,target\na,b\n", {}, ":1: has 1 column.*separator"),
        ("csv", 'source,target\na,b\n"c,d\ne,f\n', {}, ":3: a quoted cell"),
        ("csv", "a, b;c\n", {"header": False}, "`delimiter`"),
        ("csv", "source,target\n", {}, "txt: no records"),
        ("tsv", "", {}, "txt: no records"),
        ("jsonl", '{"source": "a", "target": "b"}\n{"source"\n', {}, ":2: is not JSON"),
        ("jsonl", json.dumps([{"source": "a"}], indent=1), {}, ":2: has no column 'target'"),
        ("jsonl", json.dumps([["a", "b"]]), {}, ":1: is not a JSON object"),
        ("jsonl", '{"t": {"de": "a"}}', {}, ":1: has no column 'source', only 't.de'"),
        ("jsonl", '{"t": {"de": "a"}}', {"source": "t"}, "not text.*`t.de`"),
        ("jsonl", '{"source": "\\ud83d", "target": "b"}', {}, ":1: contains an unpaired surrogate"),
        pytest.param("jsonl", "[" * 200_000, {}, ":1: is n", id="deep"),
    ],
)
def test_errors_name_the_place_and_cause(read, kind, content, options, message):
    with pytest.raises(PlaitError, match=message):
        read(kind, content, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sorce": "de"}, "^sorce: .*Did you mean 'source'"),
        ({"delimeter": ";"}, "Did you mean 'delimiter'"),
        ({"source": 0}, "counting from 1"),
        ({"source": True}, "counting from 1"),
        ({"source": []}, "counting from 1"),
        ({"header": False, "source": 1}, "has no column named 'target'"),
        ({"delimiter": "\\t"}, "one character"),
    ],
)
def test_options_are_refused_before_any_file_is_read(corpus, options, message):
    with pytest.raises(OptionError, match=message):
        corpus({"train": {"type": "csv", "path": "absent.csv", **options}})


def test_a_long_cell_leaves_the_global_csv_field_size_limit_unchanged(read):
    limit = csv.field_size_limit()
    long = "x" * (limit + 1)
    assert read("csv", f"source,target\n{long},b\n") == [(long, "b")]
    assert csv.field_size_limit() == limit
