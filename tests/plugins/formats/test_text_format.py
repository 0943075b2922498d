import gzip
import hashlib
import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from plait import PlaitError
from plait.data import read_lines
from plait.registry.catalog import registry

PLAIN = "\n one two \nthree\n\n \t\nfour\n  five\n"
WIKITEXT = (
    " \n = Moles = \n \n Moles dig . \n \n = = Diet = = \n \n Key : W \n = Worms , G = \n Grubs \n"
    " \n \n = Voles = \n \n Voles run . \n"
)
EXTRACTED = (
    '<doc id="1" url="u" title="Moles">\nMoles\n\nMoles dig.\n\n= Not a title =\n\n</doc>\n'
    '<doc id="2" url="u" title="Empty">\n</doc>\n\n'
    '<doc id="3" url="u" title="Voles">\nVoles\n\nVoles run.\n</doc>\n'
)
DOCUMENTS = {
    PLAIN: [["one two", "three"], ["four", "five"]],
    WIKITEXT: [
        ["= Moles =", "Moles dig .", "= = Diet = =", "Key : W", "= Worms , G =", "Grubs"],
        ["= Voles =", "Voles run ."],
    ],
    EXTRACTED: [["Moles", "Moles dig.", "= Not a title ="], ["Voles", "Voles run."]],
}
SAVED = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "trimmed": lambda text: re.sub(" +\n", "\n", text).strip().encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.fixture
def read(given):
    return lambda path, fields=("text",), **more: list(
        given(fields, type="text", path=path, **more)
    )


def rows_of(documents):
    numbered = enumerate(documents, 1)
    return [{"text": line, "document": str(n)} for n, lines in numbered for line in lines]


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("text", DOCUMENTS, ids=["lines", "wikitext", "wikiextractor"])
def test_each_layout_is_recognised(read, write, text, saved):
    assert read(write(SAVED[saved](text)), ("text", "document")) == rows_of(DOCUMENTS[text])


def test_documents_never_span_files(read, write):
    paths = [write("a\n", "a"), write("b\n", "b"), write(EXTRACTED, "c")]
    assert read(paths, ("text", "document")) == rows_of([["a"], ["b"], *DOCUMENTS[EXTRACTED]])


def test_a_document_can_be_one_record(read, write):
    rows = read(write(PLAIN), record="document")
    assert rows == [{"text": "one two \nthree"}, {"text": "four\n  five"}]


def test_empty_lines_can_be_kept(read, write):
    rows = read(write(WIKITEXT), keep_empty=True)
    assert [row["text"] for row in rows] == [line.strip() for line in WIKITEXT.splitlines()]


def test_a_named_layout_is_obeyed(read, write):
    assert read(write(EXTRACTED), layout="lines")[0]["text"].startswith("<doc id")


@pytest.mark.parametrize(
    ("text", "line"), [(EXTRACTED + "stray\n", 17), (EXTRACTED.replace("</doc>\n", "", 1), 8)]
)
def test_broken_tags_are_named_by_line(read, write, text, line):
    with pytest.raises(PlaitError, match=rf"data\.txt:{line}: .*<doc"):
        read(write(text))


def test_a_truncated_wikiextractor_file_gives_a_notice(read, write, caplog):
    assert len(read(write(EXTRACTED.removesuffix("</doc>\n")))) == 5
    assert "data.txt:12: this <doc> is never closed" in caplog.text


def test_files_without_text_are_named(read, write):
    with pytest.raises(PlaitError, match=r"a\.txt and \S+b\.txt: no records"):
        read([write("", "a.txt"), write(" \n\n", "b.txt")])


def test_invalid_text_options_are_refused(read):
    with pytest.raises(PlaitError, match="reads text and label"):
        read("unread", ("text", "label"))
    with pytest.raises(PlaitError, match="keep_empty"):
        read("unread", record="document", keep_empty=True)


def test_a_shipped_file_with_no_url_must_be_provided(write, monkeypatch, tmp_path):
    digest = hashlib.sha256(b"a\n").hexdigest()
    listing = Path(write(f"files:\n  part: {{sha256: {digest}}}", "toy.yaml"))
    monkeypatch.setattr(registry(), "corpora", lambda: {"toy": listing})
    with pytest.raises(
        PlaitError, match=r"no download.*save a copy as FOLDER.toy.part and set PLAIT"
    ):
        list(read_lines("corpus:toy/part"))
    write("a\n", "toy/part")
    monkeypatch.setenv("PLAIT_DATA", str(tmp_path))
    assert list(read_lines("corpus:toy/part")) == ["a"]


@pytest.mark.parametrize("name", ["ptb", "wikitext-2", "enwiki-2018"])
def test_shipped_corpora_list_the_files_that_they_use(name):
    listing = YAML(typ="safe").load(registry().corpora()[name])
    paths = [split["path"] for split in listing["data"].values() if "path" in split]
    used = {file for path in paths for file in ([path] if isinstance(path, str) else path)}
    assert used == set(listing["files"])
    assert all(re.fullmatch("[0-9a-f]{64}", file["sha256"]) for file in listing["files"].values())
