"""A Hugging Face tokenizer.json, held to Plait's rule that text never becomes a control token."""

import bisect
import copy
import re
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from plait import PlaitError
from plait_tokenizers.engine import Engine, added_token
from plait_tokenizers.roles import USUAL_NAMES, Named, assign
from plait_tokenizers.spans import Span, locate
from plait_tokenizers.template import templates
from plait_tokenizers.text import checked

# A byte-level vocabulary writes a printable byte as itself, and the others as U+0100 onwards.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + place): byte for place, byte in enumerate(_OTHERS)
}


class HuggingFace:
    """Keeps the file's ids.

    `markers` are the special tokens that users type, such as [E1]. Any other is read as plain text.
    """

    def __init__(
        self, specification: dict[str, Any], named: Named, markers: Sequence[str] = ()
    ) -> None:
        self.markers = list(markers)
        self.specification = specification
        self.named = dict(named)
        model, added = specification["model"], specification.get("added_tokens") or []
        ids = Engine(specification).ids()
        special = {token["content"] for token in added if token.get("special")}
        unk = model.get("unk_id", ids.get(model.get("unk_token")))
        self.vocabulary, self._tokens = assign(ids, special, unk, named)
        processor = specification.get("post_processor")
        self.templates = templates(processor) if processor else None
        self._added = {token["id"] for token in added}
        self._shown = set(self._tokens) - {getattr(self.vocabulary, role) for role in USUAL_NAMES}
        self._shown -= {ids[token] for token in special} & set(self.vocabulary.stop)

        # The library's own switch is not enough: a unigram or word model still finds "</s>" in its
        # vocabulary. So the engine knows special tokens only by names that no text holds.
        self._secret = uuid.uuid4().hex
        hidden = {ids[token] for token in special.difference(markers)}
        hidden |= self.vocabulary.control & set(ids.values())
        aliases = {self._tokens[id_]: f"{self._secret}x{id_}x" for id_ in hidden}
        self._engine = Engine(_renamed(specification, aliases))
        self._byte_level = "ByteLevel" in str(specification.get("decoder"))

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        texts = [checked(text) for text in texts]
        try:
            return self._engine.encode(texts)
        except Exception as error:  # The library raises the base class.
            raise PlaitError(
                f"The tokenizer file cannot encode this text ({error}). "
                "Use one that has an unknown token or falls back to bytes."
            ) from error

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        texts = (self._engine.decode([i for i in ids if i in self._shown]) for ids in sequences)
        return [re.sub(rf"{self._secret}x(\d+)x", self._reveal, text) for text in texts]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        # A byte-level vocabulary spells "é" as "Ã©", so its tokens are decoded to be read.
        texts = self.decode([[id_] for id_ in ids]) if self._byte_level else [""] * len(ids)
        return [
            text.replace(" ", "▁") or self._tokens.get(id_, "<unk>")
            for id_, text in zip(ids, texts, strict=True)
        ]

    def spans(self, texts: Sequence[str]) -> list[list[Span]]:
        return [
            locate(text, map(self._spelling, ids), self._unknown_length)
            for text, ids in zip(texts, self.encode(texts), strict=True)
        ]

    def as_tokenizer_json(self) -> dict[str, Any]:
        """The file's content, with every control token declared and no padding or truncation."""
        added = {token["id"]: token for token in self.specification.get("added_tokens") or []}
        for id_ in self.vocabulary.control - added.keys():
            added[id_] = added_token(id_, self._tokens[id_])
        declared = [added[id_] for id_ in sorted(added)]
        return self.specification | {"added_tokens": declared, "padding": None, "truncation": None}

    def _spelling(self, id_: int) -> bytes | None:
        token, model = self._tokens[id_], self.specification["model"]
        if id_ == self.vocabulary.unk:
            return None
        if id_ in self._added:
            return token.encode()
        if model.get("byte_fallback") and re.fullmatch("<0x[0-9A-F]{2}>", token):
            return bytes.fromhex(token[3:5])
        token = token.removeprefix(model.get("continuing_subword_prefix") or "")
        token = token.removesuffix(model.get("end_of_word_suffix") or "")
        if self._byte_level:
            return bytes(BYTE_OF[character] for character in token)
        return token.replace("▁", " ").encode()

    def _unknown_length(self, run: str) -> int:
        """The longest start of `run` in which no token follows an unknown one."""

        def goes_past(length: int) -> bool:
            return self.vocabulary.unk in self._engine.encode([run[:length]])[0][:-1]

        if all(self._spelling(id_) == b" " for id_ in self._engine.encode([run[0]])[0]):
            return 0
        return max(bisect.bisect_left(range(1, len(run) + 1), True, key=goes_past), 1)

    def _reveal(self, alias: re.Match[str]) -> str:
        id_ = int(alias[1])
        return "<unk>" if id_ == self.vocabulary.unk else self._tokens[id_]


def _renamed(specification: dict[str, Any], aliases: Mapping[str, str]) -> dict[str, Any]:
    """A copy with these tokens renamed, and that never pads, truncates or drops merges."""
    renamed = copy.deepcopy(specification)
    renamed.update(padding=None, truncation=None, post_processor=None)
    for token in renamed.get("added_tokens") or []:
        token["content"] = aliases.get(token["content"], token["content"])
    model = renamed["model"]
    model.pop("dropout", None)
    if model.get("unk_token") in aliases:
        model["unk_token"] = aliases[model["unk_token"]]
    if isinstance(model["vocab"], dict):
        model["vocab"] = {aliases.get(token, token): id_ for token, id_ in model["vocab"].items()}
    else:
        model["vocab"] = [[aliases.get(token, token), score] for token, score in model["vocab"]]
    if "merges" in model:
        pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"])
        model["merges"] = [
            pair for pair in pairs if aliases.keys().isdisjoint([*pair, "".join(pair)])
        ]
    return renamed
