"""Explains a translation by teacher forcing: token scores, attention maps and word alignments."""

from os.path import commonprefix
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from plait.data import attention_maps
from plait.interfaces import Attention, RunContext, Tokenizer, collate
from plait.nn import record_attention

if TYPE_CHECKING:
    from plait_tasks.translate import Side

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
WORD = rf"[{UNSPACED}]|[^\s{UNSPACED}]+"
"""Matches a run of non-space characters, or one Chinese or Japanese character."""


class Words:
    """The words that token ids decode to, for any tokenizer. `original` is their source text.

    Attributes:
        words: as written in `original`, if decoding gives as many words.
        token_to_word: [tokens, words]. Each token is divided evenly among the words it overlaps.
    """

    def __init__(self, tokenizer: Tokenizer, ids: list[int], original: str = "") -> None:
        import regex  # type: ignore[import-untyped]

        prefixes = tokenizer.decode([ids[:end] for end in range(len(ids) + 1)])
        found = list(regex.finditer(WORD, prefixes[-1]))
        original_words: list[str] = regex.findall(WORD, original)
        self.words = (
            original_words if len(original_words) == len(found) else [word[0] for word in found]
        )

        agreed = [commonprefix([each, prefixes[-1]]) for each in prefixes]  # noqa: RUF071 (text)
        offsets = torch.tensor([len(each) for each in agreed])
        starts = offsets[:-1, None]
        ends = torch.maximum(offsets[1:, None], starts + 1)  # a byte may not finish its character
        spans = torch.tensor([word.span() for word in found]).view(-1, 2)
        overlaps = (starts < spans[:, 1]) & (ends > spans[:, 0])
        self.token_to_word = overlaps / overlaps.sum(1, keepdim=True).clamp(min=1)


def align(source: Words, target: Words, weights: Tensor) -> list[list[int]]:
    """Return [i, j] for each target word j and the source word i that it attends to most.

    `weights` is [target tokens, source tokens].
    """
    if not source.words:
        return []
    between_words = target.token_to_word.T @ weights @ source.token_to_word
    return [[i, j] for j, i in enumerate(between_words.argmax(1).tolist())]


FIELDS = (
    *("input_tokens", "output_tokens", "token_scores", "attention"),
    *("input_words", "output_words", "alignment"),
)


def explanation(
    run: RunContext,
    source: "Side",
    target: "Side",
    text: str,
    source_ids: list[int],
    output_ids: list[int],
) -> dict[str, Any]:
    """Return the token scores, attention maps and word alignments of one translation."""
    if not text.strip():  # the model never saw it
        return {name: [] for name in FIELDS}
    model = run.model
    assert model.decoder is not None
    source_input = source.frame(source_ids)
    target_input = [target.vocabulary.bos, *output_ids, target.vocabulary.eos]
    batch = collate({"source": [source_input], "target": [target_input[:-1]]})
    batch = {name: tensor.to(run.device) for name, tensor in batch.items()}
    with record_attention(model) as recorded:
        states = model.decode(batch, model.decoder.start(model.encode(batch), continues=False))
    log_probs = model.heads["tokens"](states.states[0]).float().log_softmax(-1).cpu()

    inputs, outputs = source.tokenizer.pieces(source_input), target.tokenizer.pieces(target_input)
    # A cross-attention's row is labelled with the token that it predicts.
    labels = {
        "encoder": (inputs, inputs),
        "decoder": (outputs[:-1], outputs[:-1]),
        "cross": (outputs[1:], inputs),
    }

    def axes(name: str) -> tuple[str, list[str], list[str]]:
        attention = model.get_submodule(name)
        assert isinstance(attention, Attention)
        kind = "cross" if attention.site.cross else name.partition(".")[0]
        return kind, *labels[kind]

    maps = attention_maps(recorded, axes)
    cross = [each.weights for each in maps if each.kind == "cross"]

    # The `prefix` and `eos` tokens are not words, so their rows and columns are left out.
    row, column = int(output_ids[:1] == [target.vocabulary.prefix]), len(source.prefix)
    before = Words(source.tokenizer, source_ids, text)
    after = Words(target.tokenizer, output_ids[row:])
    links = align(before, after, torch.cat(cross).mean(0)[row:-1, column:-1]) if cross else []
    return {
        "input_tokens": inputs,
        "output_tokens": outputs[1:],
        "token_scores": log_probs[range(len(target_input) - 1), target_input[1:]].tolist(),
        "attention": [each.to_dict() for each in maps],
        "input_words": before.words,
        "output_words": after.words,
        "alignment": links,
    }
