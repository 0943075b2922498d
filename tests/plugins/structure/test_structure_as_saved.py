import pytest

from plait import PlaitError
from plait_structure import Conll
from plait_structure.answers import gold_answers


def read(folder, text):
    (folder / "a.conll").write_text(text)
    return list(Conll(Conll.Options(path=str(folder / "a.conll")), ("words", "tags")).read())


def test_words_numbered_from_zero_are_not_taken_for_text(tmp_path):
    with pytest.raises(PlaitError, match="numbers the words"):
        read(tmp_path, "".join(f"{n}\tword\tO\n" for n in range(7)))


@pytest.mark.parametrize("comment", ["# sent_id=1", "# text: Ada", "# sent_id = 1"])
def test_a_comment_is_no_word(tmp_path, comment):
    assert read(tmp_path, f"{comment}\nAda B-PER\n") == read(tmp_path, "Ada B-PER\n")


@pytest.mark.parametrize("cell", ["5", '{"text": ["5"], "answer_start": [15]}'])
def test_a_tables_answer_is_found_as_a_whole_word(cell):
    assert gold_answers({"context": "In 1953 he had 5 sons.", "answers": cell}) == [("5", 15)]
