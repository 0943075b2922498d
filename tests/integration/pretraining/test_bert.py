import re
from collections import Counter

import pytest
import torch

import plait
from plait import PlaitError, builders
from plait.analysis.inspection import backbone_modules
from plait.components import Components
from plait.data.holdout import hold_out_documents
from plait.interfaces import Tokenizer, Vocabulary
from plait.nn.building import on_meta_device
from plait_objectives.masked import WholeWords


@pytest.mark.parametrize(("size", "count"), [("base", 109_482_240), ("large", 335_141_888)])
def test_the_backbone_is_as_large_as_the_papers(size, count):
    run = Components(plait.Recipe.load(f"pretrain/bert-{size}").config)
    vocabulary = Vocabulary(run.recipe.options.tokenizer.vocab_size, mask=4)
    with on_meta_device():
        model = builders.build_model(
            run.recipe.options, run.task, dict.fromkeys(["source", "target"], vocabulary)
        )
    assert sum(each.numel() for each in backbone_modules(model).parameters()) == count


def test_the_export_has_the_same_tokens_and_losses_in_transformers(bert, tmp_path):
    import transformers

    bert.export("hf", tmp_path / "hf")
    theirs, loading = transformers.BertForPreTraining.from_pretrained(
        tmp_path / "hf", output_loading_info=True
    )
    assert not loading["missing_keys"] and not loading["unexpected_keys"]
    assert theirs.config.architectures == ["BertForPreTraining"]
    pair = ["D3 Walkers talked, ok?", "jumping"]
    tokenizer = bert.tokenizers["source"]
    encoded = transformers.AutoTokenizer.from_pretrained(tmp_path / "hf")(*pair)
    assert encoded["input_ids"] == tokenizer.frame(*tokenizer.encode(pair))[0]

    batch = next(each for each in bert.batches() if len(each["nsp.rows"]) == len(each["source"]))
    labels = torch.full_like(batch["source"], -100)
    labels.view(-1)[batch["mlm.places"]] = batch["mlm.labels"]
    found = theirs.eval()(
        batch["source"],
        attention_mask=batch["source.mask"],
        token_type_ids=batch["source.segments"],
        labels=labels,
        next_sentence_label=batch["nsp.labels"],
    )
    nsp = torch.nn.functional.cross_entropy(found.seq_relationship_logits, batch["nsp.labels"])
    losses, counts = bert.model(batch), bert.model.counts(batch)
    torch.testing.assert_close(losses["nsp"].total / counts["nsp"], nsp)
    torch.testing.assert_close(losses["mlm"].total / counts["mlm"], found.loss - nsp)
    reopened = plait.load(str(tmp_path / "hf"))
    assert torch.equal(reopened.model.heads["pairs"].weight, bert.model.heads["pairs"].weight)
    assert reopened.predict(["walk [MASK]."]) == bert.predict(["walk [MASK]."])


def test_masking_rates(bert):
    mlm, vocabulary = bert.model.terms["mlm"], bert.tokenizers["source"].vocabulary
    ids = torch.randint(5, vocabulary.size, (2000, 100), generator=torch.Generator().manual_seed(0))
    ids[:, 0], ids[:, 89], ids[:, 90:] = vocabulary.bos, vocabulary.eos, vocabulary.pad
    batch = mlm.prepare({"source": ids, "source.mask": ids > 0}, torch.Generator().manual_seed(1))
    places, shown = batch["mlm.places"], batch["source"].flatten()
    assert len(places) / (2000 * 88) == pytest.approx(0.15, abs=0.004)
    assert set((places % 100).tolist()) == set(range(1, 89))
    masked, kept = shown[places] == vocabulary.mask, shown[places] == batch["mlm.labels"]
    shares = [float(each.float().mean()) for each in (masked, ~masked & ~kept, kept)]
    assert shares == pytest.approx([0.8, 0.1, 0.1], abs=0.01)
    assert set(shown[places][~masked].tolist()) == set(range(5, vocabulary.size))
    assert torch.equal(shown.index_copy(0, places, batch["mlm.labels"]), ids.flatten())


def test_masks_are_fresh_in_training_and_fixed_in_scoring(bert):
    raw = next(bert.batches(prepared=False))
    one, other = (bert.model.prepare(raw, torch.Generator().manual_seed(n)) for n in (0, 1))
    assert one["mlm.places"].tolist() != other["mlm.places"].tolist()
    assert bert.evaluate("valid") == bert.evaluate("valid") == bert.scores["valid"]


@pytest.mark.parametrize(
    "tokenizer", [{"type": "wordpiece", "vocab_size": 60}, {"type": "bpe", "vocab_size": 300}]
)
def test_whole_words_are_picked_together(tiny, tokenizer):
    whole = [{"type": "mlm", "whole_words": True, "share": 0.5}]
    run = plait.build(tiny("bert-small", tokenizer=tokenizer, objectives=whole))
    words = ["walkers", "painting", "cooked", "lifters"]
    pieces = run.tokenizers["source"].encode(words)
    assert max(map(len, pieces)) > 1
    ids = torch.tensor([[id_ for word in pieces for id_ in word]] * 50)
    batch = run.model.prepare({"source": ids, "source.mask": ids > 0}, torch.Generator())
    picked = torch.zeros(ids.numel()).index_fill(0, batch["mlm.places"], 1).view_as(ids)
    by_word = torch.stack([each.mean(1) for each in picked.split([*map(len, pieces)], dim=1)])
    assert set(by_word.flatten().tolist()) == {0, 1}
    assert len(set(map(tuple, by_word.tolist()))) == len(words)


def test_half_the_pairs_are_true_and_the_rest_cross_documents(tiny):
    run = plait.build(tiny("bert-small", tokenizer="word", task__max_length=32, objectives=["nsp"]))
    seen, lengths = Counter(), {0: [], 1: []}
    for batch in (batch for seed in range(15) for batch in run.batches(seed=seed)):
        for row, label in zip(batch["nsp.rows"], batch["nsp.labels"].tolist(), strict=True):
            ids, second = batch["source"][row], batch["source.segments"][row].bool()
            a, b = run.tokenizers["source"].decode([ids[~second].tolist(), ids[second].tolist()])
            document, place = re.findall(r"d(\d+) s(\d+)", a.lower())[-1]
            other, following = re.match(r"d(\d+) s(\d+)", b.lower()).groups()
            assert (
                (other != document)
                if label
                else (other, int(following)) == (document, int(place) + 1)
            )
            seen[label] += 1
            lengths[label].append(int(second.sum()))
    assert seen[0] / seen.total() == pytest.approx(0.5, abs=0.04)
    means = [sum(each) / len(each) for each in lengths.values()]
    assert means[0] == pytest.approx(means[1], abs=0.7)


def test_the_order_of_the_objectives_does_not_matter(tiny):
    one, other = (
        next(plait.build(tiny("bert-small", objectives=order)).batches())
        for order in (["mlm", "nsp"], ["nsp", "mlm"])
    )
    assert all(torch.equal(one[name], other[name]) for name in one)


def test_held_out_documents_are_whole(bert):
    train, valid = ({row["text"].split()[0] for row in bert.rows(s)} for s in ("train", "valid"))
    assert len(valid) == 2 and not train & valid


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("".join(f"Line {n}. It goes on.\n" for n in range(40)), "all the text is one document"),
        ("".join(f"Line {n}.\n\n" for n in range(40)), "two sentences in a row"),
    ],
)
def test_a_corpus_that_has_no_pairs_is_refused(tiny, tmp_path, text, cause):
    (tmp_path / "flat.txt").write_text(text)
    recipe = tiny("bert-small", data={"train": {"type": "text", "path": tmp_path / "flat.txt"}})
    with pytest.raises(PlaitError, match=rf"objectives\.1: in data\.train, .*{cause}"):
        plait.train(recipe, tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("encoder", ["lstm", "conv"])
def test_any_bidirectional_encoder_learns_berts_way(tiny, tmp_path, encoder):
    changes = {"model__encoder": encoder, "tokenizer": "word", "train__optimizer__lr": 0.02}
    changes["objectives"] = ["mlm", "nsp"]
    run = plait.train(tiny("bert-small", train__steps=40, **changes), tmp_path / "run")
    before = plait.build(run.recipe).evaluate("valid")
    assert run.scores["valid"]["mlm.loss"] < before["mlm.loss"] - 0.1
    assert len(run.predict(["D1 s2 walk [MASK] cook."], details=True)[0]["masks"]) == 1


def test_a_causal_stack_is_refused(tiny):
    with pytest.raises(PlaitError, match="mlm needs a bidirectional `encoder`"):
        tiny("bert-small", model__encoder=None, model__decoder="lstm").check()


def test_a_head_start_reads_neighbours(tiny):
    run = plait.build(tiny("bert-small", model__dim=128))
    ids, seen = torch.arange(5, 45).unsqueeze(0), []
    attention = run.model.encoder.layers[0].self_attention.body.attention
    attention.register_forward_pre_hook(lambda _, given: seen.append(given))
    run.model.encode({"source": ids, "source.mask": ids > 0})
    weights, inner = attention.forward(*seen[0], weights=True)[1][0], torch.arange(2, 38)
    for head, offset in enumerate([-1, 1, -2]):
        assert weights[head, inner, inner + offset].mean() > 0.7
    assert weights[3].max() < 0.05


@pytest.mark.parametrize("repeated", [False, True])
def test_short_documents_do_not_stand_for_a_whole_split(repeated):
    sizes = [1, 1, *[150] * 20]
    rows = [
        {"document": str(d), "text": f"{d} {n}"}
        for d, size in enumerate(sizes)
        for n in range(size)
    ]
    for row in rows[2::10] if repeated else ():
        row["text"] = "See also"
    homes = hold_out_documents(rows, {"valid": 100}, inputs=("text",), seed=0)
    train, valid = (
        {row["text"] for row, home in zip(rows, homes, strict=True) if home == n} for n in (0, 1)
    )
    assert len(valid) >= 50 and not train & valid


def test_a_clause_with_no_spaces_is_not_one_word_to_mask():
    tokenizer = Tokenizer.build(Tokenizer.Options.model_validate("char"))
    tokenizer.fit(["ab ກຂຄ"])
    starts = WholeWords(tokenizer).starts(torch.tensor(tokenizer.encode(["ກຂຄ ab"])))
    assert starts.tolist() == [[0, 1, 2, 3, 3, 3]]
