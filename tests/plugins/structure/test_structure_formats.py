import gzip
import json

import pytest

from plait import PlaitError
from plait_structure import Conll, Conllu, Squad
from plait_structure.answers import gold_answers
from plait_structure.entities import Scheme
from plait_structure.splitting import unpack

ENTITIES = [[("PER", 0, 2), ("PER", 2, 3)], [("LOC", 1, 2)]]
CLEAN = "Ada\tB-PER\nKing\tI-PER\nBo\tB-PER\n\n#\tO\nOslo\tB-LOC\n"
CONLLU = """\
# text = a comment
1-2\tcannot\t_\t_\t_\t_\t_\t_\t_\t_
1\t#\t#\tSYM\tNN\t_\t2\tnmod:poss\t_\t_
2\t10 000\t_\tNUM\tCD\t_\t0\troot\t_\t_
2.1\tgone\t_\tVERB\t_\t_\t_\t_\t2:conj\t_
3\t_\t_\tPUNCT\tNFP\t_\t2\tpunct\t_\t_
"""


def read(kind, path, fields=None, **options):
    return list(kind(kind.Options(path=path, **options), fields or kind.provides).read())


def squad(*paragraphs):
    return json.dumps({"data": [{"title": "t", "paragraphs": paragraphs}]}, indent=1)


def asked(context, text="b", start=2):
    answers = [{"text": text, "answer_start": start}]
    return {"context": context, "qas": [{"id": 1, "question": "q", "answers": answers}]}


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n\n", "\n\t\n \n"),
        CLEAN.replace("\t", "   ").replace("\n", " \r\n").strip(),
        "\t" + CLEAN.replace("\t", "\t\t").replace("\n", "\t\n\t"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode("utf-8-sig")),
        "# sent_id = 1\n" + CLEAN,
        "-DOCSTART- -X- -X- O\n\nAda N NP I-PER\nKing N NP I-PER\nBo N NP B-PER\n"
        "-DOCSTART- O\n# # NP O\nOslo N NP I-LOC\n",
        "Ada B-PER\nKing E-PER\nBo S-PER\n\n# O\nOslo S-LOC\n",
        "Ada B-PER\nKing L-PER\nBo U-PER\n\n# O\nOslo U-LOC\n",
    ],
)
def test_every_kind_of_conll_gives_the_same_entities(write, content):
    rows = read(Conll, write(content))
    assert [unpack(row["words"]) for row in rows] == [["Ada", "King", "Bo"], ["#", "Oslo"]]
    assert [Scheme(["B-PER"]).entities(unpack(row["tags"])) for row in rows] == ENTITIES


def test_conll_keeps_odd_words(write):
    rows = read(Conll, write("10 000\tNUM\n\n \tSPACE\n\u3000\tSPACE\n\na\xa0b X\n"))
    assert [unpack(row["words"]) for row in rows] == [["10 000"], ["", "\u3000"], ["a\xa0b"]]


def test_conll_columns_are_chosen_by_number(write):
    [row] = read(Conll, write("1 Oslo B-LOC O\n2 is O O\n"), words=2, tags=3)
    assert (unpack(row["words"]), unpack(row["tags"])) == (["Oslo", "is"], ["B-LOC", "O"])


@pytest.mark.parametrize(
    ("kind", "content", "options", "message"),
    [
        (Conll, "a O\n\nb O\nc\n", {}, r":4: 'c' has 1 column"),
        (Conll, "a,O\n", {}, r":1: has 1 column"),
        (Conll, "a O\n", {"tags": 3}, r":1: has 2 column"),
        (Conll, "a O\n", {"tags": 1}, "column of the words"),
        (Conll, CONLLU, {}, r":2: .*`type: conllu`"),
        (Conllu, CONLLU.replace("\t", " "), {}, r":2: has 1 column"),
        (Conllu, CONLLU + CONLLU, {}, r":9: the id is '1', but 4"),
        (Conllu, CONLLU.replace("2\tpunct", "7\tpunct"), {}, r":6: the head is '7'"),
        (Conllu, CONLLU.replace("2\tpunct", "3\tpunct"), {}, r":6: the head is '3'"),
        (Squad, '{"data": []}\n{"data": []}', {}, r":2: is not JSON"),
        (Squad, "[]", {}, "the top level: Expected an object"),
        (Squad, squad({"qas": []}), {}, r"data\.0\.paragraphs\.0\.context: Field required"),
        (Squad, squad(asked("\ud83d")), {}, "context: .*unicode"),
    ],
)
def test_format_errors_name_the_line(write, kind, content, options, message):
    with pytest.raises(PlaitError, match=message):
        read(kind, write(content), **options)


def test_conllu_reads_syntactic_words_alone(write):
    [row] = read(Conllu, write(CONLLU), tags="xpos")
    assert {field: unpack(cell) for field, cell in row.items()} == {
        "words": ["#", "10 000", "_"],
        "tags": ["NN", "CD", "NFP"],
        "heads": ["2", "0", "2"],
        "relations": ["nmod:poss", "root", "punct"],
    }


def test_tagging_needs_no_heads(write):
    [row] = read(Conllu, write("1\ta\t_\tX" + "\t_" * 6), ("words", "tags"))
    assert unpack(row["tags"]) == ["X"]


def test_a_format_refuses_a_task_that_it_cannot_serve(write):
    with pytest.raises(PlaitError, match="the task reads heads"):
        read(Conll, write(CLEAN), ("words", "heads"))


def test_squad_leaves_out_another_files_paragraphs(write):
    ours, theirs = write(squad(asked("a b"), asked("c b"))), write(squad(asked("a  b ")), "other")
    assert [row["context"] for row in read(Squad, ours, exclude=theirs)] == ["c b"]


@pytest.mark.parametrize(
    ("text", "start", "expected"),
    [("b", 7, 7), ("b", 8, 7), (" b", 1, 2), ("b", -1, 2), ("z", 0, None)],
)
def test_an_answer_is_found_nearest_to_its_offset(write, text, start, expected):
    [row] = read(Squad, write(squad(asked("🙂 b  İ b", text, start))))
    assert gold_answers(row) == [(text.strip(), expected)]
