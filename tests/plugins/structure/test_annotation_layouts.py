"""Tagged sentences and questions read alike in the layouts that people save them in."""

import csv
import io
import json

import datasets
import numpy as np
import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait import PlaitError
from plait_formats import Csv, Hub, Jsonl, Tsv, Xlsx
from plait_structure import Conll
from plait_structure.answers import gold_answers
from plait_structure.splitting import unpack

SENTENCES = [
    (["Mira", "O'Neil", "left", ",", "NA"], ["B-PER", "I-PER", "O", "O", "O"]),
    (["Oslo"], ["B-LOC"]),
    (["[", "5", "]", "#"], ["O", "O", "O", "O"]),
]
CLASSES = ["O", "B-PER", "I-PER", "B-LOC"]
TABLES = {"csv": Csv, "tsv": Tsv, "xlsx": Xlsx}


def read(kind, path, fields=("words", "tags"), **options):
    return list(kind(kind.Options(path=str(path), **options), fields).read())


def tagged(*arguments, **options):
    return [(unpack(row["words"]), unpack(row["tags"])) for row in read(*arguments, **options)]


def save(folder, suffix, rows):
    path = folder / f"table.{suffix}"
    if suffix == "xlsx":
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        book.save(path)
    else:
        text = io.StringIO()
        csv.writer(text, delimiter="\t" if suffix == "tsv" else ",").writerows(rows)
        path.write_bytes(text.getvalue().encode())
    return path


PRINTERS = {
    "python": str,
    "json": json.dumps,
    "tuple": lambda items: str(tuple(items)),
    "numpy": lambda items: np.array2string(np.array(items, object), max_line_width=12),
    "array": lambda items: repr(np.array(items)),
    "scalars": lambda items: str(list(np.array(items))),
    "spark": lambda items: f"[{', '.join(map(str, items))}]",
}


@pytest.mark.parametrize("suffix", TABLES)
@pytest.mark.parametrize("printer", PRINTERS)
def test_printed_lists_are_lists(tmp_path, suffix, printer):
    show = PRINTERS[printer]
    rows = [["words", "tags"], *([show(words), show(tags)] for words, tags in SENTENCES)]
    assert tagged(TABLES[suffix], save(tmp_path, suffix, rows)) == SENTENCES
    rows[1:] = [[show(words), show([*map(CLASSES.index, tags)])] for words, tags in SENTENCES]
    assert tagged(TABLES[suffix], save(tmp_path, suffix, rows), classes=CLASSES) == SENTENCES


@settings(derandomize=True, deadline=None, max_examples=80)
@given(
    st.lists(st.text("a'\"\\[](),:é😀\u200b=1", min_size=1), min_size=1, max_size=5),
    st.sampled_from(sorted(PRINTERS.keys() - {"spark"})),
)
def test_printed_lists_keep_any_word(tmp_path_factory, words, printer):
    tags, folder = ["X"] * len(words), tmp_path_factory.getbasetemp()
    for show in (PRINTERS[printer], " ".join):
        path = save(folder, "csv", [["words", "tags"], [show(words), show(tags)]])
        assert tagged(Csv, path) == [(words, tags)]


@pytest.mark.parametrize(
    "row",
    [
        ["['a', 'b', ...]", "['O', 'O']"],
        ["a b", "[0 0 ... 0]"],
        ["a b", "['O', 'O"],
        ["[‘a’, ‘b’]", "[0, 0]"],
    ],
)
def test_a_printed_list_that_is_cut_short_is_refused(tmp_path, row):
    with pytest.raises(PlaitError, match=r"csv:2: .*truncated"):
        read(Csv, save(tmp_path, "csv", [["words", "tags"], row]))


def by_word(first_only=False):
    return [
        [None if place and first_only else f"Sentence: {number}", word, tag]
        for number, pair in enumerate(SENTENCES)
        for place, (word, tag) in enumerate(zip(*pair, strict=True))
    ]


@pytest.mark.parametrize("suffix", [*TABLES, "jsonl"])
@pytest.mark.parametrize("first_only", [False, True])
@pytest.mark.parametrize(
    ("column", "options"), [("Sentence #", {}), ("sent_id", {}), ("Satz", {"sentence": "satz"})]
)
def test_one_word_a_row_is_joined_into_sentences(
    tmp_path, write, suffix, first_only, column, options
):
    header, rows = [column, "words", "tags"], by_word(first_only)
    if suffix == "jsonl":
        kind, path = Jsonl, write(json.dumps([dict(zip(header, row, strict=True)) for row in rows]))
    else:
        kind, path = TABLES[suffix], save(tmp_path, suffix, [header, *rows])
    assert tagged(kind, path, **options) == SENTENCES


def test_a_blank_row_or_a_new_document_ends_a_sentence(write):
    expected = [(["a", "b"], ["X", "Y"]), (["c"], ["Z"])]
    assert tagged(Csv, write("words,tags\na,X\nb,Y\n,\nc,Z\n")) == expected
    assert tagged(Csv, write("doc,sentence,words,tags\n1,1,a,X\n1,1,b,Y\n2,1,c,Z\n")) == expected
    assert tagged(Csv, write("doc,sentence,words,tags\n1,1,a,X\n,1,b,Y\n2,1,c,Z\n")) == expected


@pytest.mark.parametrize("column", ["Satz", "sentence_id"])
def test_one_word_sentences_are_never_assumed(write, column):
    path = write(f"{column},words,tags\n1,a,X\n2,b,Y\n")
    with pytest.raises(PlaitError, match=r":2: has one word per row.*`sentence: NAME`"):
        read(Csv, path)
    assert tagged(Csv, path, sentence=False) == [(["a"], ["X"]), (["b"], ["Y"])]


def test_whole_sentences_are_not_joined(write):
    path = write("doc_id,words,tags\n1,a,X\n1,b,X\n1,c d,X Y\n")
    assert [words for words, _ in tagged(Csv, path)] == [["a"], ["b"], ["c", "d"]]


def test_a_word_with_no_tag_is_refused_at_its_line(write):
    with pytest.raises(PlaitError, match=r":3: the word 'b' has no value for `tags`"):
        read(Csv, write("sentence,words,tags\n1,a,X\n1,b,\n"))


def test_a_hub_feature_names_its_tags(tmp_path):
    features = {
        "tokens": datasets.Sequence(datasets.Value("string")),
        "ner_tags": datasets.Sequence(datasets.ClassLabel(names=CLASSES)),
    }
    columns = dict(zip(features, map(list, zip(*SENTENCES, strict=True)), strict=True))
    datasets.Dataset.from_dict(columns, datasets.Features(features)).to_parquet(
        tmp_path / "train.parquet"
    )
    assert tagged(Hub, tmp_path, split="train", words="tokens", tags="ner_tags") == SENTENCES


def test_classes_name_the_tags_of_a_conll_file(write):
    assert tagged(Conll, write("a 1\nb 0\n"), classes=CLASSES) == [(["a", "b"], ["B-PER", "O"])]
    with pytest.raises(PlaitError, match=r":2: has the tag '4'"):
        read(Conll, write("a 1\nb 4\n"), classes=CLASSES)


@pytest.mark.parametrize(
    ("comment", "line", "options"),
    [
        ("# id 7f3a-1\tdomain=en", "{1} _ _ {2}", {}),
        ("# id 7f3a-1 domain=en", "{1} _ _ {2}", {}),
        ("# id fade", "{1} _ _ {2}", {}),
        ("# any remark at all", "{1}\t{2}", {}),
        ("#\tsource\t[2020-01-01]", "{0}\t{1}\t{2}\tO", {"words": 2, "tags": 3}),
        ("#\tsource\t[2020-01-01]\t", "{0}\t{1}\t{2}", {"words": 2}),
    ],
)
def test_conll_comments_are_skipped_and_a_hash_is_a_word(write, comment, line, options):
    sentences = [(["#", "1", "#"], ["O", "B-X", "O"]), (["#tag", "#"], ["B-X", "O"])]
    blocks = (
        [comment, *(line.format(n, *pair) for n, pair in enumerate(zip(*each, strict=True), 1))]
        for each in sentences
    )
    assert tagged(Conll, write("\n\n".join(map("\n".join, blocks))), **options) == sentences


@pytest.fixture
def spanned(toy, write):
    """Builds a tagger on texts with spans, and gives each text's words and tags."""

    def build(*records, **overrides):
        lines = (json.dumps({"text": text, "label": spans}) for text, spans in records)
        data = {"type": "jsonl", "path": write("\n".join(lines)), "words": "text", "tags": "label"}
        run = plait.build(toy("tag", "conll", {"data.train": data} | overrides))
        assert run.evaluate("train")["examples"] == len(records)
        return [(run.task.line(row), " ".join(run.task.labels_in(row))) for row in run.rows()]

    return build


@pytest.mark.parametrize(
    "span",
    [
        lambda *span: span,
        lambda a, b, kind: {"id": 1, "label": kind, "start_offset": a, "end_offset": b},
        lambda a, b, kind: {"start": a, "end": b, "labels": [kind]},
    ],
    ids=["doccano", "doccano-relations", "label-studio"],
)
def test_spans_become_tags(spanned, span):
    first = " 🙂 Mira\tVale left\nOslo.", [span(18, 22, "LOC"), span(3, 13, "PER")]
    assert spanned(first, ("['No']", []), ("他在北京", [span(2, 4, "LOC")])) == [
        ("🙂 Mira Vale left Oslo .", "O B-PER I-PER O B-LOC O"),
        ("[ ' No ' ]", "O O O O O"),
        ("他 在 北 京", "O O B-LOC I-LOC"),
    ]


def test_a_span_takes_whole_words_unless_two_share_one(spanned):
    record = "to Oslo, Lima/Quito", [[3, 7, "A"], [9, 13, "A"], [14, 19, "B"]]
    assert spanned(record, **{"task.split": "whitespace"}) == [
        ("to Oslo, Lima/ Quito", "O B-A B-A B-B")
    ]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([[0, 9, "A"]], "not within the text's 3"),
        ([[0, 3, "A"], [2, 3, "B"]], "overlap"),
        ([[1, 2, "A"]], "holds no word"),
        ([[0, "A"]], "is not a span"),
    ],
)
def test_a_faulty_span_is_refused_at_its_line(spanned, spans, message):
    with pytest.raises(PlaitError, match=f"data.txt:2: .*{message}"):
        spanned(("a b", [[0, 1, "A"]]), ("a b", spans))


CONTEXT = "Bo met O'Neil [1], and Bo left."
ANSWERS = [[("Bo", 23), ("O'Neil", 7)], [], [("[1]", 14)]]
QUESTIONS = [
    {
        "question": "Who?",
        "context": CONTEXT,
        "answers": {"text": [text for text, _ in own], "answer_start": [at for _, at in own]},
    }
    for own in ANSWERS
]


@pytest.mark.parametrize("layout", ["jsonl", "array", "pandas", "datasets", "hub"])
def test_the_hubs_layout_of_answers(tmp_path, write, layout):
    data, options = datasets.Dataset.from_list(QUESTIONS), {}
    kind, path = Csv, tmp_path / "train.csv"
    if layout in ("jsonl", "array"):
        text = json.dumps(QUESTIONS) if layout == "array" else "\n".join(map(json.dumps, QUESTIONS))
        kind, path = Jsonl, write(text)
    elif layout == "pandas":
        path = save(
            tmp_path, "csv", [list(QUESTIONS[0]), *(map(str, q.values()) for q in QUESTIONS)]
        )
    elif layout == "datasets":
        data.to_csv(path)
    else:
        data.to_parquet(tmp_path / "train.parquet")
        kind, path, options = Hub, tmp_path, {"split": "train"}
    rows = read(kind, path, tuple(QUESTIONS[0]), **options)
    assert [gold_answers(row) for row in rows] == ANSWERS


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("[1]", [("[1]", 14)]),
        ("['met' 'left']", [("met", 3), ("left", 26)]),
        ("[{'text': 'Bo', 'answer_start': 23}]", [("Bo", 23)]),
        ("{'text': 'Bo', 'answer_start': 23}", [("Bo", 23)]),
        ("[]", []),
    ],
)
def test_other_layouts_of_answers(tmp_path, cell, expected):
    path = save(tmp_path, "csv", [list(QUESTIONS[0]), ["Who?", CONTEXT, cell]])
    assert [gold_answers(row) for row in read(Csv, path, tuple(QUESTIONS[0]))] == [expected]


@pytest.mark.parametrize("cell", ["{'value': ['Bo']}", "{'text': ['Bo'], 'answer_st"])
def test_answers_in_an_unknown_layout_are_refused_at_their_line(toy, tmp_path, cell):
    path = save(tmp_path, "csv", [list(QUESTIONS[0]), ["Who?", CONTEXT, cell]])
    with pytest.raises(PlaitError, match=r"csv:2: the answers .* cannot be read"):
        plait.build(toy("answer", "squad", {"data.train": {"type": "csv", "path": path}}))
