"""A Hugging Face tokenizer.json, held to Plait's rule that text never becomes a control token."""

import bisect
import copy
import json
import re
import uuid
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from plait import PlaitError
from plait.interfaces import File, Tokenizer, Vocabulary, option
from plait_tokenizers import checkpoint_folder
from plait_tokenizers.base import (
    STATE_FILE,
    Engine,
    LearnedTokenizer,
    added_token,
    checked,
    read_state,
    write_state,
)
from plait_tokenizers.ngrams import Ngrams
from plait_tokenizers.spans import Span, locate
from plait_tokenizers.special_tokens import (
    USUAL_NAMES,
    Named,
    RoleOptions,
    assign,
    filled,
    templates,
)
from plait_tokenizers.subwords import Bpe, WordPiece
from plait_tokenizers.words import Char, Jieba, Word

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


def grown(tokenizer: HuggingFace, texts: Iterable[str], most: int) -> HuggingFace:
    """With the commonest words that it splits, of those that the texts hold more than once."""
    specification, model = tokenizer.specification, tokenizer.specification["model"]
    if not (inside := model.get("continuing_subword_prefix")) or "merges" in model:
        raise PlaitError(
            "of checkpoints' vocabularies, only a WordPiece one can grow. This one can spell any "
            "text as it is, so remove `init.vocabulary`."
        )
    added = {token["content"]: token["id"] for token in specification.get("added_tokens") or []}
    ids, counts = model["vocab"] | added, Counter[str]()
    for text in texts:
        pieces = tokenizer.pieces(tokenizer.encode([text])[0])
        counts.update(" ".join(pieces).replace(f" {inside}", "").split())
    new = [word for word, count in counts.items() if count > 1 and word not in ids]
    new = sorted(new, key=lambda word: (-counts[word], word))[:most]
    size = tokenizer.vocabulary.size
    ids |= {word: id_ for id_, word in enumerate(new, size)}
    named = tokenizer.named | {"size": size + len(new)}
    return HuggingFace(specification | {"model": model | {"vocab": ids}}, named)


LEARNED: dict[str, type[LearnedTokenizer]] = {
    kind.name: kind for kind in (Bpe, Char, Jieba, Ngrams, Word, WordPiece)
}


class FileTokenizer(Tokenizer, name="file"):
    """A Hugging Face tokenizer.json, or the tokenizer of another Plait run."""

    class Options(RoleOptions):
        path: File = option(..., "A tokenizer.json, a checkpoint's folder, or a run's tokenizer.")

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._loaded: LearnedTokenizer | HuggingFace | None = None

    @property
    def _inner(self) -> LearnedTokenizer | HuggingFace:
        if self._loaded is None:
            raise PlaitError("The file tokenizer is empty. Call `fit` or `load` first.")
        return self._loaded

    def fit(self, texts: Iterable[str]) -> None:
        path = _locate(Path(self.options.path))
        named = self.options.named()
        if path.name != STATE_FILE:
            self._read_hugging_face(path, named)
        elif named:
            raise self.options.refuse(
                next(iter(named)), "a Plait run's tokenizer has its control tokens. Remove this."
            )
        else:
            self.load(path.parent)

    def grow(self, texts: Iterable[str], most: int) -> None:
        if isinstance(inner := self._inner, HuggingFace):
            larger = grown(inner, texts, most)
            self._loaded = HuggingFace(larger.specification, larger.named, inner.markers)
        else:
            inner.grow(texts, most)

    def save(self, folder: Path) -> None:
        inner = self._inner
        if isinstance(inner, HuggingFace):
            content: dict[str, Any] = {
                "type": self.name,
                "named": inner.named,
                "tokenizer": inner.specification,
            }
            # A study recognises a tokenizer by this file's hash, so defaults are left out.
            if inner.markers:
                content["markers"] = inner.markers
            if self.truncation_side != "right":
                content["truncation_side"] = self.truncation_side
            write_state(folder, content)
        else:
            inner.save(folder)

    def load(self, folder: Path) -> None:
        saved = read_state(folder)
        if kind := LEARNED.get(saved["type"]):
            self._loaded = kind(kind.Options(**saved["options"]))
            self._loaded.load(folder)
            self.backward = self._loaded.backward
        elif saved["type"] == self.name:
            self._loaded = HuggingFace(saved["tokenizer"], saved["named"], saved.get("markers", ()))
            self.truncation_side = saved.get("truncation_side", "right")
        else:
            raise PlaitError(
                f"holds a {saved['type']} tokenizer, which `file` cannot read. Take it with "
                "`init: {from: RUN, parts: [tokenizer]}`.",
                file=folder,
            )

    @property
    def vocabulary(self) -> Vocabulary:
        return self._inner.vocabulary

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return self._inner.encode(texts)

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        return self._inner.decode(sequences)

    def pieces(self, ids: Sequence[int]) -> list[str]:
        return self._inner.pieces(ids)

    def spans(self, texts: Sequence[str]) -> list[list[tuple[int, int]]]:
        return self._inner.spans(texts)

    def frame(
        self, first: Sequence[int], second: Sequence[int] | None = None
    ) -> tuple[list[int], list[int | None]]:
        inner = self._inner
        if isinstance(inner, LearnedTokenizer) or inner.templates is None:
            return super().frame(first, second)
        single, pair = inner.templates
        return filled(single, first) if second is None else filled(pair, first, second)

    def as_tokenizer_json(self) -> dict[str, Any]:
        return self._inner.as_tokenizer_json()

    def _read_hugging_face(self, path: Path, named: Named) -> None:
        try:
            if path.is_dir():
                content, settings = checkpoint_folder.read(path)
            else:
                content, settings = json.loads(path.read_bytes()), {}
            named = {**checkpoint_folder.unusual_roles(content, settings), **named}
            self._loaded = HuggingFace(content, named, checkpoint_folder.markers(content, settings))
            self.truncation_side = checkpoint_folder.truncation_side(content, settings)
        except PlaitError as error:
            raise PlaitError(str(error), file=path) from error
        except OSError as error:
            raise PlaitError(
                f"cannot be read ({error.strerror}). Check `path`.", file=path
            ) from error
        except Exception as error:  # The library raises the base class.
            raise PlaitError(
                f"is damaged, or is not a Hugging Face tokenizer.json ({type(error).__name__}: "
                f"{error}). The transformers library writes one with `save_pretrained`.",
                file=path,
            ) from error


def _locate(path: Path) -> Path:
    if not path.is_dir():
        return path
    if (path / STATE_FILE).is_file():
        return path / STATE_FILE
    if any((path / name).is_file() for name in checkpoint_folder.FILES):
        return path
    below = " or ".join(str(file.parent) for file in sorted(path.rglob(STATE_FILE)))
    mend = f"Point `path` at {below or 'a tokenizer.json, or the tokenizer folder of a run'}."
    raise PlaitError(f"is not a tokenizer's folder. {mend}", file=path)
