"""A tokenizer that already exists."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from plait import PlaitError
from plait.interfaces import File, Tokenizer, Vocabulary, option
from plait_tokenizers import checkpoint_folder, saving
from plait_tokenizers.bpe import Bpe
from plait_tokenizers.char import Char
from plait_tokenizers.chinese import Jieba
from plait_tokenizers.growing import grown
from plait_tokenizers.hugging_face import HuggingFace
from plait_tokenizers.learned import LearnedTokenizer
from plait_tokenizers.ngrams import Ngrams
from plait_tokenizers.roles import Named, RoleOptions
from plait_tokenizers.template import filled
from plait_tokenizers.word import Word
from plait_tokenizers.word_piece import WordPiece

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
        if path.name != saving.NAME:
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
            saving.write(folder, content)
        else:
            inner.save(folder)

    def load(self, folder: Path) -> None:
        saved = saving.read(folder)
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
    if (path / saving.NAME).is_file():
        return path / saving.NAME
    if any((path / name).is_file() for name in checkpoint_folder.FILES):
        return path
    below = " or ".join(str(file.parent) for file in sorted(path.rglob(saving.NAME)))
    mend = f"Point `path` at {below or 'a tokenizer.json, or the tokenizer folder of a run'}."
    raise PlaitError(f"is not a tokenizer's folder. {mend}", file=path)
