"""From attention between tokens to links between words.
Why a model wrote what it did: the output is fed back in, and the model is watched.
"""

from collections import Counter
from os.path import commonprefix
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from plait.interfaces import Attention, RunContext, Tokenizer, collate
from plait.nn import record_attention

if TYPE_CHECKING:
    from plait_tasks.translate import Side

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}"
WORD = rf"[{UNSPACED}]|[^\s{UNSPACED}]+"
"""What stands between spaces, or one character of Chinese or Japanese."""


class Words:
    """The words that token ids spell, for any tokenizer. `original` is the text they came from.

    Attributes:
        words: as `original` spells them, if the tokenizer kept their number.
        shares: [tokens, words]. Each token is divided evenly among the words that it touches.
    """

    def __init__(self, tokenizer: Tokenizer, ids: list[int], original: str = "") -> None:
        import regex  # type: ignore[import-untyped]

        prefixes = tokenizer.decode([ids[:end] for end in range(len(ids) + 1)])
        found = list(regex.finditer(WORD, prefixes[-1]))
        spelt: list[str] = regex.findall(WORD, original)
        self.words = spelt if len(spelt) == len(found) else [word[0] for word in found]

        agreed = [commonprefix([each, prefixes[-1]]) for each in prefixes]  # noqa: RUF071 (text)
        offsets = torch.tensor([len(each) for each in agreed])
        starts = offsets[:-1, None]
        ends = torch.maximum(offsets[1:, None], starts + 1)  # a byte may not finish its character
        spans = torch.tensor([word.span() for word in found]).view(-1, 2)
        touches = (starts < spans[:, 1]) & (ends > spans[:, 0])
        self.shares = touches / touches.sum(1, keepdim=True).clamp(min=1)


def align(source: Words, target: Words, weights: Tensor) -> list[list[int]]:
    """[i, j] for each target word j and the source word i that it attends to most.

    `weights` is [target tokens, source tokens].
    """
    if not source.words:
        return []
    between_words = target.shares.T @ weights @ source.shares
    return [[i, j] for j, i in enumerate(between_words.argmax(1).tolist())]


FIELDS = (
    *("input_tokens", "output_tokens", "token_scores", "attention"),
    *("input_words", "output_words", "alignment"),
)


def explanation(
    run: RunContext, source: "Side", target: "Side", text: str, read: list[int], written: list[int]
) -> dict[str, Any]:
    """Token scores, attention and word alignments for ids `read` from `text`, and `written`."""
    if not text.strip():  # the model never saw it
        return {name: [] for name in FIELDS}
    model = run.model
    assert model.decoder is not None
    given, answer = source.frame(read), target.frame(written)
    batch = collate({"source": [given], "target": [answer[:-1]]})
    batch = {name: tensor.to(run.device) for name, tensor in batch.items()}
    with record_attention(model) as recorded:
        states = model.decode(batch, model.decoder.start(model.encode(batch), continues=False))
    log_probs = model.heads["tokens"](states.states[0]).float().log_softmax(-1).cpu()

    inputs, outputs = source.tokenizer.pieces(given), target.tokenizer.pieces(answer)
    # A cross-attention's row is named for the token that it helped to write.
    labels = {
        "encoder": (inputs, inputs),
        "decoder": (outputs[:-1], outputs[:-1]),
        "cross": (outputs[1:], inputs),
    }
    maps, crossing, layers = [], list[Tensor](), Counter[str]()
    for name, passes in recorded.items():
        attention = model.get_submodule(name)
        assert isinstance(attention, Attention)
        kind = "cross" if attention.site.cross else name.partition(".")[0]
        queries, keys = labels[kind]
        for weights in (each[0].cpu() for each in passes):
            if weights.shape[1:] != (len(queries), len(keys)):
                continue  # it reads something other than the tokens, such as learned slots
            layers[kind] += 1
            place = {"kind": kind, "layer": layers[kind], "module": name}
            rounded = weights.double().round(decimals=5).tolist()
            maps.append(place | {"queries": queries, "keys": keys, "weights": rounded})
            if kind == "cross":
                crossing.append(weights)

    before, after = Words(source.tokenizer, read, text), Words(target.tokenizer, written)
    # The end tokens are no words, so their row and column are left out.
    links = align(before, after, torch.cat(crossing).mean(0)[:-1, :-1]) if crossing else []
    return {
        "input_tokens": inputs,
        "output_tokens": outputs[1:],
        "token_scores": log_probs[range(len(answer) - 1), answer[1:]].tolist(),
        "attention": maps,
        "input_words": before.words,
        "output_words": after.words,
        "alignment": links,
    }
