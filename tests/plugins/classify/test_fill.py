from dataclasses import replace

import pytest
import torch

import plait
from plait import PlaitError, prepare
from plait.components import Components
from plait.interfaces import collate
from plait_tokenizers import Word

MASK = 4
TEXTS = [["§ " * 9], ["a b c d e f g h"], ["c a"], ["b d f h a c"]]


class Masking(Word, name="masking"):
    """Its commonest word stands for the mask."""

    @property
    def vocabulary(self):
        return replace(super().vocabulary, mask=MASK)


@pytest.fixture
def filler(on_rows, registry, tmp_path):
    plait.register(Masking)

    def make(kind="encoder", test=TEXTS[1:], **options):
        model = {"dim": 8, kind: {"type": "transformer", "layers": 1}}
        task = {"type": "fill", **options}
        recipe = on_rows(TEXTS, test, task=task, model=model, tokenizer="masking")
        recipe = recipe.override({"objectives": []} if kind == "decoder" else {})
        run = plait.Run(Components(recipe.config))
        prepare.initialize(run.components)
        run.model.eval()
        return run

    return make


@torch.no_grad()
def shares_at(run, text, place):
    """Straight from the model, with special tokens left out. `§` is the mask."""
    model, ids = run.model, [1, *run.tokenizers["source"].encode([text])[0]]
    if model.encoder is None:
        state = model.decode(collate({"target": [ids]}), model.decoder.start()).states[0, place]
    else:
        state = model.encode(collate({"source": [[*ids, 2]]})).states[0, place + 1]
        transform = model.heads["transform"]
        state = transform.norm(torch.nn.functional.gelu(transform.dense(state)))
    return model.heads["tokens"](state).softmax(0).index_fill(0, torch.arange(MASK + 1), 0)


def assert_likeliest(candidates, shares):
    best = shares.topk(len(candidates))
    assert [each["id"] for each in candidates] == best.indices.tolist()
    assert [each["probability"] for each in candidates] == pytest.approx(best[0].tolist(), 1e-4)


def test_an_encoder_fills_both_kinds_of_marker(filler, caplog):
    run = filler(candidates=99)
    record, empty, plain = run.predict(["[MASK] b <mask> d", "", "a b"], details=True)
    for candidates, place in zip(record["masks"], [0, 2], strict=True):
        assert len(candidates) == 8
        assert_likeliest(candidates, shares_at(run, "§ b § d", place))
    assert record["output"] == "{} b {} d".format(*(each[0]["token"] for each in record["masks"]))
    assert (empty["output"], plain["output"]) == ("", "a b")
    assert "1 input(s) hold no [MASK]" in caplog.text


def test_a_decoder_fills_masks_one_by_one(filler):
    run = filler("decoder")
    first, second = run.predict(["[MASK] b [MASK] d"], details=True)[0]["masks"]
    assert_likeliest(first, shares_at(run, "", 0))
    assert_likeliest(second, shares_at(run, f"{first[0]['token']} b", 2))


def test_a_long_text_is_cropped_around_its_mask(filler):
    run = filler(max_length=5)
    [record] = run.predict(["a b c d e [MASK] g h a"], details=True)
    assert record["truncated"]
    assert_likeliest(record["masks"][0], shares_at(run, "e § g", 1))
    with pytest.raises(PlaitError, match="further apart"):
        run.predict(["[MASK] a b [MASK]"])


@pytest.mark.parametrize(("kind", "seen"), [("encoder", "§ § §"), ("decoder", "c a b")])
def test_masked_token_accuracy(filler, kind, seen):
    run = filler(kind, [["c a b"], [""]], share=1)
    [[c, *_], ids] = run.tokenizers["source"].encode(["c", "c a b"])
    run.model.heads["tokens"].bias.data[c] = 3
    right = [int(shares_at(run, seen, place).argmax()) == id_ for place, id_ in enumerate(ids)]
    assert any(right)
    assert run.evaluate().items() >= {"accuracy": 100 * sum(right) / 3, "masks": 3}.items()


def test_masks_follow_the_seed_and_the_text_alone(filler):
    def hidden(rows, seed):
        run = filler(test=rows, share=0.5, seed=seed)
        return run.task.assess(run, list(run.rows("test"))).records[-1]["reference"]

    assert hidden(TEXTS[1:2], 0) == hidden(TEXTS[:0:-1], 0) != hidden(TEXTS[1:2], 1)
    assert len(hidden(TEXTS[1:2], 0).split()) == 4
