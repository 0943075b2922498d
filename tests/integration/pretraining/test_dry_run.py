import pytest

import plait
from plait import PlaitError, prepare


def pipeline(texts, later):
    first = {
        "extends": "pretrain/bert-small",
        "data": {"train": {"type": "text", "path": texts / "wiki.txt"}},
        "model": {"dim": 16},
    }
    second = first | {"init": {"from": "first"}, "data": {"train": {"type": "text", "path": later}}}
    return plait.Recipe.from_dict({"stages": {"first": first, "second": second}})


def test_a_later_stages_corpus_is_refused_before_anything_trains(texts, tmp_path):
    (tmp_path / "flat.txt").write_text("".join(f"Line {n}. It goes on.\n" for n in range(40)))
    prepare.dry_run(prepare.validate(pipeline(texts, texts / "wiki.txt").config))
    with pytest.raises(PlaitError, match=r"in data\.train, all the text is one document"):
        plait.train(pipeline(texts, tmp_path / "flat.txt"), tmp_path / "out")
    assert not (tmp_path / "out").exists()
