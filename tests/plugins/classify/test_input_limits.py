"""A stack with no position table still has an input limit."""

import pytest

import plait

ROWS = [["a b", "1"], ["b c", "0"]]
ROTARY = {"type": "transformer", "layers": 1, "position": "rotary", "self_attention": {"heads": 1}}


@pytest.mark.parametrize(("encoder", "limit"), [(ROTARY, 2048), ("bag", 100_000)])
def test_the_default_input_limit_truncates(on_rows, tmp_path, encoder, limit):
    plait.build(on_rows(ROWS, model={"dim": 4, "encoder": encoder})).save(tmp_path / "run")
    run = plait.load(tmp_path / "run", {"task": "embed"})
    fits = "a " * (limit - 2)
    whole, cut = run.predict([fits, fits + "c " * 30_000], details=True)
    assert (whole["truncated"], cut["truncated"]) == (False, True)
    assert run.task.vectors(cut) == pytest.approx(run.task.vectors(whole), abs=1e-6)


def test_max_length_raises_the_default_input_limit(on_rows):
    task = {"type": "classify", "max_length": 2200}
    run = plait.build(on_rows(ROWS, task=task, model={"dim": 4, "encoder": ROTARY}))
    assert not run.predict(["a " * 2100], details=True)[0]["truncated"]


def test_fill_reads_the_text_around_a_mask_within_the_input_limit(on_rows):
    run = plait.build(on_rows([["a b c"]], task="fill", model={"dim": 4, "encoder": ROTARY}))
    [record] = run.predict(["a " * 50_000 + "[MASK] b"], details=True)
    assert record["truncated"] and len(record["masks"]) == 1


def test_text_far_past_the_input_limit_is_not_tokenized(on_rows):
    run = plait.build(on_rows(ROWS, task={"type": "classify", "max_length": 8}))
    short, long = run.predict(["a", "a" + " " * 2**21 + "c"], details=True)
    assert long["truncated"] and long["probability"] == pytest.approx(short["probability"])
