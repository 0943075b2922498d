"""A SentencePiece model that already exists."""

import base64
import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from plait import PlaitError
from plait.errors import explain
from plait.interfaces import File, Tokenizer, Vocabulary, option
from plait_tokenizers.base import checked, read_state, write_state
from plait_tokenizers.spans import Span, locate
from plait_tokenizers.special_tokens import RoleOptions, assign

LANGUAGE = re.compile(r">>\S+?<<")
"""Begins a source, to tell a multilingual Marian model which language to write."""
PRIVATE = {(4,), (2, 1), (2, 2), (2, 54), (3, 6), (5, 6)}
"""The fields of a model's file, by their numbers, that hold sample sentences or paths.

They are `self_test_data`; the trainer's `input`, `model_prefix` and `seed_sentencepieces_file`;
and each normalizer's `normalization_rule_tsv`. Tokenizing reads none of them.
"""


class SentencePiece(Tokenizer, name="sentencepiece"):
    """A trained SentencePiece model (Kudo and Richardson 2018), such as Marian's."""

    class Options(RoleOptions):
        path: File = option(..., "The .spm or .model file.")
        ids: File | None = option(None, "A vocab.json that numbers the pieces in its own way.")

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._state: dict[str, Any] = {}

    def fit(self, texts: Iterable[str]) -> None:
        options = self.options
        try:
            model = base64.b64encode(Path(options.path).read_bytes()).decode()
            ids = json.loads(Path(options.ids).read_bytes()) if options.ids else None
            self._adopt({"model": model, "ids": ids, "named": options.named()})
        except PlaitError as error:
            raise PlaitError(str(error), file=options.path) from error
        except (OSError, RuntimeError, TypeError, ValueError, KeyError) as error:
            raise PlaitError(
                f"cannot be read as a SentencePiece model ({explain(error)}). "
                "Check `path`, and any `ids`.",
                file=options.path,
            ) from error

    def save(self, folder: Path) -> None:
        self._check_ready()
        write_state(folder, {"type": self.name, **self._state})

    def load(self, folder: Path) -> None:
        self._adopt(read_state(folder))

    @property
    def vocabulary(self) -> Vocabulary:
        self._check_ready()
        return self._vocabulary

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        self._check_ready()
        return [[self._id(piece) for piece in self._split(checked(text))] for text in texts]

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        silent = self.vocabulary.control - {self.vocabulary.unk}
        shown = ([each for each in ids if each not in silent] for ids in sequences)
        # A joint vocabulary has pieces that this side's model lacks, and so leaves as they are.
        texts = (self._processor.decode_pieces(self.pieces(ids)) for ids in shown)
        return [text.replace("▁", " ").strip() for text in texts]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        self._check_ready()
        return [self._tokens.get(each, "<unk>") for each in ids]

    def spans(self, texts: Sequence[str]) -> list[list[Span]]:
        self._check_ready()
        return [
            locate(text, (piece.replace("▁", " ").encode() for piece in self._split(checked(text))))
            for text in texts
        ]

    def as_sentencepiece(self) -> tuple[bytes, dict[str, int]]:
        """The model's file, without the paths and sentences of its training, and the ids."""
        ids = {token: id_ for id_, token in self._tokens.items()}
        return _without(base64.b64decode(self._state["model"]), PRIVATE), ids

    def _split(self, text: str) -> list[str]:
        language = LANGUAGE.match(text)
        first = language[0] if language and language[0] in self._ids else ""
        pieces: list[str] = self._processor.encode(text[len(first) :], out_type=str)
        return [first, *pieces] if first else pieces

    def _id(self, piece: str) -> int:
        return self._ids.get(piece, self._unknown)

    def _adopt(self, state: dict[str, Any]) -> None:
        try:
            import sentencepiece
        except ImportError as error:
            raise PlaitError(
                "needs the sentencepiece library. Run `pip install 'plait-nlp[sentencepiece]'`."
            ) from error
        processor = sentencepiece.SentencePieceProcessor()
        processor.load_from_serialized_proto(base64.b64decode(state["model"]))
        ids = state["ids"] or {processor.id_to_piece(id_): id_ for id_ in range(len(processor))}
        self._unknown: int = ids[processor.id_to_piece(processor.unk_id())]
        self._vocabulary, self._tokens = assign(ids, (), self._unknown, state["named"])
        control = self._vocabulary.control
        self._ids: dict[str, int] = {piece: id_ for piece, id_ in ids.items() if id_ not in control}
        self._processor, self._state = processor, state

    def _check_ready(self) -> None:
        if not self._state:
            raise PlaitError("The sentencepiece tokenizer is empty. Call `fit` or `load` first.")


def _without(message: bytes, fields: set[tuple[int, ...]]) -> bytes:
    """A protocol buffer message less these fields, each given as a path of field numbers."""
    stream, kept = io.BytesIO(message), []
    while (start := stream.tell()) < len(message):
        number, wire_type = divmod(_read_varint(stream), 8)
        key = message[start : stream.tell()]
        if wire_type == 0:
            value = _varint(_read_varint(stream))
        elif wire_type == 2:
            value = stream.read(_read_varint(stream))
            if inner := {path[1:] for path in fields if path[0] == number and path[1:]}:
                value = _without(value, inner)
            value = _varint(len(value)) + value
        else:
            value = stream.read(8 if wire_type == 1 else 4)
        if (number,) not in fields:
            kept += [key, value]
    return b"".join(kept)


def _read_varint(stream: io.BytesIO) -> int:
    [byte] = stream.read(1)
    return byte if byte < 128 else byte - 128 + 128 * _read_varint(stream)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)
