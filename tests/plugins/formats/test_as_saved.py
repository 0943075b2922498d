"""Every kind of file that Plait reads, in the ways that people and their programs save it."""

import bz2
import gzip
import json
import lzma
import re
import unicodedata

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import given as for_all
from hypothesis import strategies as st

from plait import PlaitError, Recipe
from plait.analysis.study.design import load_design
from plait.config import layering
from plait_formats import Csv, Jsonl, Labelled, Parallel, Text, Tsv
from plait_ngram.arpa import ArpaReader
from plait_structure import Conll, Conllu, Squad
from plait_vectors.evaluation import read_analogies, read_similarities
from plait_vectors.files import VectorsImporter


def records(kind, *fields, **options):
    def read(path):
        files = {"source": path, "target": path} if kind is Parallel else {"path": path}
        reader = kind(kind.Options(**files, **options), fields)
        return [tuple(row.values()) for row in reader.read()]

    return read


def vectors(path):
    if not VectorsImporter.accepts(path):
        raise PlaitError("is in no format that can be imported")
    found = VectorsImporter(VectorsImporter.Options(), path)._vectors
    return list(zip(found.words, found.table.tolist(), strict=True))


def ngrams(path):
    reader = ArpaReader(path)
    return [len(section.lines) for section in reader.sections()], list(reader.words)


def recipe(path):
    return layering.read(layering.locate(path)).plain()


def study(path):
    return [variant.name for variant in load_design(path, []).variants()]


def pairs(path):
    return list(read_similarities(path))


def analogies(path):
    return list(read_analogies(path))


QUESTION = {"question": "Who?", "answers": [{"text": "Zoë", "answer_start": 0}]}
SQUAD = {"data": [{"paragraphs": [{"context": "Zoë won.", "qas": [QUESTION]}]}]}
LABELLED = [("Zoë won", "pos"), ("no", "neg")]
PAIRS = [("café", "tea", 7.5), ("cat", "tea", 1.0)]

# The reader, a clean file, and what it holds.
WITH_ENCODING = {
    "text": (records(Text, "text"), "Zoë won\nno\n", [("Zoë won",), ("no",)]),
    "parallel": (records(Parallel, "source", "target"), "Zoë\nno\n", [("Zoë",) * 2, ("no",) * 2]),
    "labelled": (records(Labelled, "text", "label"), "pos Zoë won\nneg no\n", LABELLED),
    "csv": (records(Csv, "text", "label"), "text,label\nZoë won,pos\nno,neg\n", LABELLED),
    "tsv": (records(Tsv, "text", "label"), "text\tlabel\nZoë won\tpos\nno\tneg\n", LABELLED),
    "jsonl": (records(Jsonl, "text"), '{"text": "Zoë"}\n{"text": 1}\n', [("Zoë",), ("1",)]),
    "conll": (
        records(Conll, "words", "tags"),
        "Zoë B-PER\nwon O\n\nno O\n",
        [("Zoë\twon\t", "B-PER\tO\t"), ("no\t", "O\t")],
    ),
    "conllu": (
        records(Conllu, "words", "heads"),
        "# text = Zoë\n1\tZoë\t_\tX\t_\t_\t0\troot\t_\t_\n",
        [("Zoë\t", "0\t")],
    ),
    "squad": (
        records(Squad, "question", "context"),
        json.dumps(SQUAD, ensure_ascii=False, indent=1) + "\n",
        [("Who?", "Zoë won.")],
    ),
}
UTF8_ONLY = {
    "word2vec": (vectors, "2 2\na 0.5 1.5\ncafé -1 2\n", [("a", [0.5, 1.5]), ("café", [-1, 2])]),
    "glove": (vectors, "a 0.5 1.5\ncafé -1 2\n", [("a", [0.5, 1.5]), ("café", [-1, 2])]),
    "arpa": (
        ngrams,
        "\\data\\\nngram 1=2\n\n\\1-grams:\n-1\t</s>\n-0.5\tcafé\n\n\\end\\\n",
        ([2], ["</s>", "café"]),
    ),
    "similarity": (pairs, "café tea 7.5\ncat tea 1\n", PAIRS),
    "analogy": (analogies, ": x\na b c café\n", [("x", ["a", "b", "c", "café"])]),
    "recipe": (recipe, "task:\n  labels: [Zoë, no]\n", {"task": {"labels": ["Zoë", "no"]}}),
    "study": (study, "recipe: quickstart\nvariants:\n  Zoë: {}\n  no: {}\n", ["Zoë", "no"]),
}
KINDS = WITH_ENCODING | UTF8_ONLY
SAVED = {
    "clean": str.encode,
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "mixed ends": lambda text: text.replace("\n", "\r\n", 1).encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "unended": lambda text: text[:-1].encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_encodings_and_line_endings_do_not_change_the_rows(kind, write, caplog):
    read, clean, expected = KINDS[kind]
    for name, save in SAVED.items():
        assert read(write(save(clean), "我的 [file] 1")) == expected, name
    assert not caplog.messages


@pytest.mark.parametrize("kind", KINDS)
def test_a_wrong_encoding_error_suggests_a_fix_that_exists(kind, write):
    read, clean, _ = KINDS[kind]
    line = 1 + clean[: re.search("[ëé]", clean).start()].count("\n")
    with pytest.raises(PlaitError, match=f"txt:{line}: the byte .*Save the file as UTF-8") as error:
        read(write(clean.encode("cp1252")))
    assert ("`encoding`" in str(error.value)) == (kind in WITH_ENCODING)


@pytest.mark.parametrize("kind", KINDS)
def test_a_corrupted_file_is_read_or_refused(kind, write):
    """Any other exception would reach the user as a traceback."""
    read, clean, expected = KINDS[kind]
    pieces = st.sampled_from([*'\n\r\t ,;:"#[{&*-.09\\\0\u2028', "", "1e999", "9" * 5000, "\xff"])
    places = st.integers(0, len(clean))

    @settings(derandomize=True, deadline=None, max_examples=30, database=None)
    @for_all(st.lists(st.tuples(places, st.integers(0, 9), pieces), max_size=3))
    def check(edits):
        text = clean
        for at, cut, piece in edits:
            text = text[:at] + piece + text[at + cut :]
        try:
            found = read(write(text))
        except PlaitError:
            assert text != clean
        else:
            assert found == expected or text != clean

    check()


@settings(
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@for_all(st.lists(st.text(), min_size=1, max_size=3), st.booleans())
def test_json_lines_keep_any_text(write, texts, escaped):
    lines = (json.dumps({"text": text}, ensure_ascii=escaped) for text in texts)
    assert records(Jsonl, "text")(write("\n".join(lines))) == [(text,) for text in texts]


@pytest.mark.parametrize(
    ("content", "skips"),
    [
        ('"Word 1","Word 2","Score"\n"café","tea","7.5"\n"cat","tea","1"\n', False),
        ("word1;word2;score;\ncafé;tea;7,5;\ncat;tea;1;\n;;;\n", False),
        ("café\ttea\t7,5\n\t\t\ncat\ttea\t1E+00\n", False),
        ("sep=,\nRatings,,\n\nfirst,second,mean\ncafé, tea, 7.5\ncat, tea, 1\n", True),
    ],
)
def test_rated_pairs_from_a_spreadsheet(write, caplog, content, skips):
    assert pairs(write(content)) == PAIRS
    assert ("The lines above it are skipped" in caplog.text) == skips


@pytest.mark.parametrize("last", ["Total,,8.5", "cat,tea,n/a", "cat,tea,1,checked"])
def test_an_invalid_rated_pair_is_reported(write, last):
    with pytest.raises(PlaitError, match=r"txt:2: .* is not two words and a number"):
        pairs(write(f"café,tea,7.5\n{last}\n"))


def test_analogies_from_a_spreadsheet(write):
    found = analogies(write("a;b;c;New York\n;;;\n, b c d\n"))
    assert found == [("", ["a", "b", "c", "New York"]), ("", [",", "b", "c", "d"])]


def test_a_column_is_found_however_its_accent_is_stored(write):
    content = unicodedata.normalize("NFD", "Größe,n\nx,1\n")
    assert records(Csv, "text", text="Größe")(write(content)) == [("x",)]


@pytest.mark.parametrize(("last", "warns"), [("Total,3.5", True), ("Total mess,0.5", False)])
def test_a_row_of_totals_gives_a_notice(write, caplog, last, warns):
    assert len(records(Csv, "text", "label")(write(f"text,label\na,3.5\n{last}\n"))) == 2
    assert ("row of totals" in caplog.text) == warns


def test_a_plugins_corpus_file_as_windows_saves_it(write, registry, monkeypatch, tmp_path):
    content = "# Zoë's\r\ndata:\r\n  train: {type: tsv, path: a.tsv}\r\n".encode("utf-16")
    files = {"mine": tmp_path / write(content, "mine.yaml"), "none": tmp_path / write("a: 1")}
    files |= registry.corpora()
    monkeypatch.setattr(registry, "corpora", lambda: files)
    sections = {"extends": "lm/ngram", "data": "mine"}
    assert Recipe.from_dict(sections).options.data.train.path == "corpus:mine/a.tsv"
    with pytest.raises(PlaitError, match="must have a `data` section"):
        Recipe.from_dict(sections | {"data": "none"})


def test_a_table_given_to_another_format_suggests_its_type(write, caplog):
    table = write("text,label\na b,c\n", "a.csv")
    for arguments in [[table], ["lm/ngram", ["data=a.csv"]], ["lm/ngram", ["data.train=a.csv"]]]:
        with pytest.raises(PlaitError, match=r"\{type: csv, path: .*a\.csv\}"):
            Recipe.load(*arguments)
    records(Labelled, "text", "label")(table)
    assert "is read as `labelled`. If it is one, set `type: csv`" in caplog.text
