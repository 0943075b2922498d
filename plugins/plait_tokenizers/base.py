"""Unicode chores that the tokenizers share."""

import hashlib
import json
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

from plait import PlaitError
from plait.interfaces import Tokenizer, Vocabulary, option
from plait_tokenizers.spans import Span, locate


@cache
def pattern(source: str) -> re.Pattern[str]:
    r"""Compile an expression that may use Unicode properties such as \p{L}, which `re` lacks."""
    import regex  # type: ignore[import-untyped]

    compiled: re.Pattern[str] = regex.compile(source)
    return compiled


def checked(text: str) -> str:
    """Refuse lone surrogates, which is how Python passes on bytes that it could not decode."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        near = text[max(error.start - 20, 0) : error.end + 20]
        raise PlaitError(f"The text {near!a} is not valid Unicode. Convert it to UTF-8.") from error
    return text


STATE_FILE = "plait-tokenizer.json"
VERSION = 1


def write_state(folder: Path, content: dict[str, Any]) -> None:
    saved = {"version": VERSION, "sha256": _digest(content), "content": content}
    (folder / STATE_FILE).write_text(json.dumps(saved, ensure_ascii=False), encoding="utf-8")


def read_state(folder: Path) -> dict[str, Any]:
    """What `write` was given. A checksum guards it, since a shifted id would garble silently."""
    path = folder / STATE_FILE
    mend = "Restore it from a copy, or train again."
    try:
        saved = json.loads(path.read_bytes())
        version, intact = saved["version"], saved["sha256"] == _digest(saved["content"])
    except OSError as error:
        raise PlaitError(f"cannot be read ({error.strerror}). {mend}", file=path) from error
    except (ValueError, KeyError, TypeError) as error:
        raise PlaitError(f"is damaged or cut short. {mend}", file=path) from error
    if version != VERSION:
        raise PlaitError(f"has the unknown format version {version}. Upgrade Plait.", file=path)
    if not intact:
        raise PlaitError(f"is damaged: it has changed since it was saved. {mend}", file=path)
    content: dict[str, Any] = saved["content"]
    return content


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


class Engine:
    """Runs the content of a tokenizer.json."""

    def __init__(self, specification: dict[str, Any]) -> None:
        import tokenizers

        loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(specification))
        self.tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=False))

    def ids(self) -> dict[str, int]:
        return dict(self.tokenizer.get_vocab())


def added_token(id_: int, content: str, **flags: object) -> dict[str, Any]:
    """An entry of a tokenizer.json's `added_tokens`. It is special unless `flags` say otherwise."""
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id_, "content": content, "special": True, **off, **flags}


CONTROL = ("<pad>", "<s>", "</s>", "<unk>")
PAD, BOS, EOS, UNK = range(len(CONTROL))


class LearnedTokenizer(Tokenizer):
    """Normalises, saves and loads. A subclass learns a state, as JSON, and works from it."""

    control: ClassVar[tuple[str, ...]] = CONTROL
    """How the first ids are spelt: padding, start, end, unknown, and any mask."""

    class Options(Tokenizer.Options):
        lowercase: bool = option(False, "Put all text in lower case.")
        normalize: Literal["none", "nfc", "nfd", "nfkc", "nfkd"] = option(
            "none", "The Unicode normal form to put all text in."
        )
        backward: bool = option(False, "Give each text's tokens from the last to the first.")

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        self._state: dict[str, Any] = {}
        self.backward = options.backward

    @abstractmethod
    def _learn(self, texts: Iterable[str]) -> dict[str, Any]:
        """The state for these normalised texts. Its `tokens` take the ids after the controls."""

    @abstractmethod
    def _extend(self, texts: Iterable[str], most: int) -> dict[str, Any]:
        """The present state, with up to `most` more `tokens` for these normalised texts."""

    @abstractmethod
    def _prepare(self) -> None:
        """Build whatever `_encode` and `_decode` need from a new state."""

    @abstractmethod
    def _encode(self, texts: list[str]) -> list[list[int]]: ...

    @abstractmethod
    def _decode(self, ids: list[int]) -> str: ...

    @abstractmethod
    def _spellings(self, text: str) -> Iterable[bytes]:
        """What each token of a normalised text holds of it, even a token that is unknown."""

    @property
    def vocabulary(self) -> Vocabulary:
        self._check_ready()
        return self._vocabulary

    def fit(self, texts: Iterable[str]) -> None:
        self._adopt(self._learn(map(self._normalized, texts)))

    def grow(self, texts: Iterable[str], most: int) -> None:
        self._check_ready()
        self._adopt(self._extend(map(self._normalized, texts), most))

    def save(self, folder: Path) -> None:
        self._check_ready()
        write_state(folder, {"type": self.name, "options": dict(self.options), **self._state})

    def load(self, folder: Path) -> None:
        state = read_state(folder)
        if (name := state.pop("type")) != self.name:
            raise PlaitError(
                f"holds a {name} tokenizer, not {self.name}. Set `tokenizer: {name}`.", file=folder
            )
        # The vocabulary only fits text that is normalised and split as it was in training.
        self.options = self.Options(**state.pop("options"))
        self.backward = self.options.backward
        self._adopt(state)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        self._check_ready()
        encoded = self._encode([self._normalized(text) for text in texts])
        return [ids[::-1] for ids in encoded] if self.backward else encoded

    def decode(self, sequences: Sequence[Sequence[int]]) -> list[str]:
        size, unseen = self.vocabulary.size, self.vocabulary.control - {UNK}
        shown = ([i for i in ids if 0 <= i < size and i not in unseen] for ids in sequences)
        return [self._decode(ids[::-1] if self.backward else ids) for ids in shown]

    def pieces(self, ids: Sequence[int]) -> list[str]:
        self._check_ready()
        return [self._tokens[each].replace(" ", "▁") for each in ids]

    def spans(self, texts: Sequence[str]) -> list[list[Span]]:
        self._check_ready()
        self._check_forward("tokens cannot be matched with words")
        return [locate(text, self._spellings(self._normalized(text))) for text in texts]

    def as_tokenizer_json(self) -> dict[str, Any]:
        """The content of a Hugging Face tokenizer.json that splits text in the same way."""
        raise PlaitError(
            f"a tokenizer.json cannot express the `{self.name}` tokenizer. "
            "Train with `bpe` or `wordpiece`."
        )

    def _adopt(self, state: dict[str, Any]) -> None:
        self._state = state
        self._tokens: list[str] = [*self.control, *state["tokens"]]
        self._vocabulary = Vocabulary(len(self._tokens), *range(len(self.control)))
        self._prepare()

    def _check_ready(self) -> None:
        if not self._state:
            raise PlaitError(f"The {self.name} tokenizer is empty. Call `fit` or `load` first.")

    def _check_forward(self, problem: str) -> None:
        if self.backward:
            raise PlaitError(f"{problem} while `tokenizer.backward` is set. Train without it.")

    def _normalizers(self) -> list[dict[str, Any]]:
        """What `_normalized` does, as a tokenizer.json says it."""
        self._check_forward("no tokenizer.json can be written")
        form = [] if self.options.normalize == "none" else [self.options.normalize.upper()]
        return [{"type": name} for name in [*form, *["Lowercase"] * self.options.lowercase]]

    def _added_tokens(self) -> list[dict[str, Any]]:
        return [added_token(id_, token) for id_, token in enumerate(self.control)]

    def _normalized(self, text: str) -> str:
        if self.options.normalize != "none":
            form: Any = self.options.normalize.upper()
            text = unicodedata.normalize(form, text)
        return checked(text.lower() if self.options.lowercase else text)
