"""Learning byte-pair merges. The `tokenizers` library has had no trainers since its version 1."""

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, groupby, islice, pairwise
from typing import Any

from plait.interfaces import option
from plait_tokenizers.base import CONTROL, UNK, Engine, LearnedTokenizer, pattern
from plait_tokenizers.scripts import SCRIPTS, SOUTHEAST_ASIAN

Pair = tuple[str, str]
Words = Mapping[Sequence[str], int]
"""Each word as its symbols, with its count."""

LONGEST_WORD = 64


def candidates(words: Words) -> Iterator[tuple[str, ...]]:
    """Single symbols and merges together, those that shorten the corpus most first.

    So thousands of rare Chinese characters cannot crowd out common words. A symbol is worth at
    least its count, which no pair that holds it exceeds, and thus comes before its merges.
    """
    worth: Counter[str] = Counter()
    shortened: Counter[Sequence[str]] = Counter()
    for word, count in words.items():
        # A merge takes time in proportion to a word's length, and a gene or a blob has no limit.
        for start in range(0, len(word), LONGEST_WORD):
            shortened[word[start : start + LONGEST_WORD]] += count
        for symbol in word:
            worth[symbol] += count
    singles: list[tuple[int, tuple[str, ...]]] = sorted(
        ((count * max(len(each.encode()) - 1, 1), (each,)) for each, count in worth.items()),
        reverse=True,
    )
    for _, symbols in heapq.merge(singles, learn_merges(shortened), key=lambda item: -item[0]):
        yield symbols


def learn_merges(frequencies: Words) -> Iterator[tuple[int, Pair]]:
    """Yield the commonest pair of neighbours with its count, and merge it, while any repeats.

    Ties go to the pair that sorts first, so the order of the corpus does not matter.
    """
    words = [list(word) for word in frequencies]
    weights = list(frequencies.values())
    counts: defaultdict[Pair, int] = defaultdict(int)
    holders: defaultdict[Pair, set[int]] = defaultdict(set)
    for index, word in enumerate(words):
        for pair in pairwise(word):
            counts[pair] += weights[index]
            holders[pair].add(index)

    queue = [(-count, pair) for pair, count in counts.items() if count > 1]
    heapq.heapify(queue)
    while queue:
        negated, best = heapq.heappop(queue)
        if -negated != counts[best]:
            continue  # A later entry has this pair's present count.
        yield -negated, best
        changes: Counter[Pair] = Counter()
        for index in holders.pop(best):
            for old, new in _merge(words[index], best):
                changes[old] -= weights[index]
                changes[new] += weights[index]
                holders[new].add(index)
        for pair, change in changes.items():
            counts[pair] += change
            if change and counts[pair] > 1:
                heapq.heappush(queue, (-counts[pair], pair))
        counts[best] = 0


def _merge(word: list[str], pair: Pair) -> Iterator[tuple[Pair, Pair]]:
    """Join `pair` throughout `word`, in place; yield each neighbouring pair before and after."""
    left, right = pair
    joined = left + right
    place = 0
    while place < len(word) - 1:
        if word[place] == left and word[place + 1] == right:
            word[place : place + 2] = [joined]
            if place > 0:
                yield (word[place - 1], left), (word[place - 1], joined)
            if place + 1 < len(word):
                yield (right, word[place + 1]), (joined, word[place + 1])
        place += 1


REMEMBERED, LONGEST_REMEMBERED = 1 << 17, 40
TEXTS_AT_ONCE = 4096
MOST_WORDS = 400_000
"""Subwords are learned from the commonest words, so that no corpus takes more memory than these."""


def cut(text: str) -> list[str]:
    """Between what is not white space and a space. A stretch may be empty."""
    if text.isprintable() and "  " not in text:  # the usual case, five times as fast
        return text.replace(" ", "\n ").split("\n")
    return re.split(r"(?<=\S)(?= )", text)


def count_words(texts: Iterable[str], words_in: Callable[[str], Iterable[str]]) -> Counter[str]:
    counts: Counter[str] = Counter()
    remaining = iter(texts)
    while some := list(islice(remaining, TEXTS_AT_ONCE)):
        for stretch, count in Counter(chain.from_iterable(map(cut, some))).items():
            for word in words_in(stretch):
                counts[word] = counts.get(word, 0) + count
        if len(counts) > 2 * MOST_WORDS:
            counts = _commonest(counts)
    return _commonest(counts) if len(counts) > MOST_WORDS else counts


class Remembering:
    """Gives what `encode` would, but asks it only about stretches that it has not lately seen."""

    def __init__(self, encode: Callable[[Sequence[str]], list[list[int]]]) -> None:
        self._encode = encode
        self._known: dict[str, list[int]] = {}

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        stretches, known = list(map(cut, texts)), self._known
        distinct = set(chain.from_iterable(stretches))
        ids = {each: known[each] for each in distinct if each in known}
        new = list(distinct.difference(ids))
        ids.update(zip(new, self._encode(new), strict=True))
        if len(known) > REMEMBERED:
            known = self._known = {}
        known.update((each, ids[each]) for each in new if len(each) <= LONGEST_REMEMBERED)
        return [list(chain.from_iterable(map(ids.__getitem__, own))) for own in stretches]


def _commonest(counts: Counter[str]) -> Counter[str]:
    return Counter(dict(counts.most_common(MOST_WORDS)))


CJK = r"\p{Han}\p{Hiragana}\p{Katakana}"
"""The scripts of Chinese and Japanese, for use inside a character class."""
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
FIXED = len(CONTROL) + len(BYTES)

# No merge crosses these words. Since letters and punctuation never share one, no learned token can
# be spelt like a control token or a byte.
WORD = r" ?[\p{L}\p{M}]+| ?\p{N}+| ?[^\s\p{L}\p{M}\p{N}]+|\s+(?!\S)|\s+"


class Bpe(LearnedTokenizer, name="bpe"):
    """Byte-pair encoding (Sennrich et al., 2016): merge the commonest pair of symbols, repeatedly.

    Symbols start as characters, and a word keeps the space before it. A character outside the
    vocabulary is spelt in UTF-8 bytes, so every text decodes back exactly.
    """

    class Options(LearnedTokenizer.Options):
        vocab_size: int = option(8000, "The most tokens, with the 4 controls and the 256 bytes.")

    options: Options

    def __init__(self, options: Options) -> None:
        super().__init__(options)
        if options.vocab_size < FIXED:
            raise options.refuse(
                "vocab_size",
                f"{options.vocab_size} is too small: the control tokens and the bytes that spell "
                f"rare characters take {FIXED}. Raise it, or use the `char` tokenizer.",
            )

    def _learn(self, texts: Iterable[str]) -> dict[str, Any]:
        return _merged({"tokens": BYTES, "merges": []}, _count(texts), self.options.vocab_size)

    def _extend(self, texts: Iterable[str], most: int) -> dict[str, Any]:
        counts = _count(texts)
        split = map(self._symbols, self._split(["".join(word) for word in counts]))
        words = dict(zip(split, counts.values(), strict=True))
        return _merged(self._state, words, len(self._tokens) + most)

    def _symbols(self, ids: list[int]) -> Sequence[str]:
        """Tokens as text, with the characters that were spelt in bytes made whole."""
        symbols: list[str] = []
        for in_bytes, run in groupby(ids, lambda each: each < FIXED):
            spelt = [self._bytes[each] for each in run]
            symbols += b"".join(spelt).decode() if in_bytes else map(bytes.decode, spelt)
        return tuple(symbols)

    def _prepare(self) -> None:
        self._bytes = [token.encode() for token in self._tokens]
        self._bytes[len(CONTROL) : FIXED] = [bytes([byte]) for byte in range(len(BYTES))]
        self._split = Remembering(Engine(self._splitting()).encode)

    def as_tokenizer_json(self) -> dict[str, Any]:
        unspaced = {"Regex": rf"\A (?=[{CJK}])"}
        normalizers = [
            *self._normalizers(),
            {"type": "Prepend", "prepend": " "},
            {"type": "Replace", "pattern": unspaced, "content": ""},
        ]
        strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
        decoders = [{"type": "ByteFallback"}, {"type": "Fuse"}, strip]
        return self._splitting() | {
            "added_tokens": self._added_tokens(),
            "normalizer": {"type": "Sequence", "normalizers": normalizers},
            "decoder": {"type": "Sequence", "decoders": decoders},
        }

    def _splitting(self) -> dict[str, Any]:
        model = {
            "type": "BPE",
            "vocab": {token: index for index, token in enumerate(self._tokens)},
            "merges": self._state["merges"],
            "byte_fallback": True,
        }
        split = {"type": "Split", "pattern": {"Regex": WORD}, "behavior": "Isolated"}
        return {"version": "1.0", "pre_tokenizer": split | {"invert": False}, "model": model}

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._split([_spaced(text) for text in texts])

    def _spellings(self, text: str) -> Iterable[bytes]:
        spellings = [self._bytes[each] for each in self._encode([text])[0]]
        if _spaced(text) != text:
            spellings[0] = spellings[0][1:]
        return spellings

    def _decode(self, ids: list[int]) -> str:
        text = b"".join(self._bytes[each] for each in ids).decode(errors="replace")
        return text.removeprefix(" ")


def _spaced(text: str) -> str:
    """Put a space before the first word, as before any other, if its script uses spaces."""
    return " " + text if _uses_spaces(text[:1]) else text


@cache
def _uses_spaces(character: str) -> bool:
    return bool(pattern(f"[^{CJK}]").match(character))


def _count(texts: Iterable[str]) -> Words:
    return dict(count_words(map(_spaced, texts), pattern(WORD).findall).items())


def _merged(state: dict[str, Any], words: Words, size: int) -> dict[str, Any]:
    """Go on merging from `state`, until the vocabulary has `size` tokens."""
    tokens, merges = dict.fromkeys(state["tokens"]), dict.fromkeys(map(tuple, state["merges"]))
    for symbols in candidates(words):
        if len(CONTROL) + len(tokens) == size:
            break
        tokens["".join(symbols)] = None
        if len(symbols) == 2:
            merges[symbols] = None
    return {"tokens": list(tokens), "merges": list(merges)}


MARK = r"\p{P}\p{S}\p{Han}"
"""What is a word by itself. So no word is spelt like a control token, or starts with ##."""
UNSPACED_SCRIPTS = "".join(script.characters for script in SCRIPTS.values() if not script.spaced)
FULL_WIDTH = r"\u3001-\u303f\u30fb\uff01-\uff65"
INSIDE = "##"


class WordPiece(LearnedTokenizer, name="wordpiece"):
    """WordPiece (Wu et al. 2016), as in BERT: the longest known piece of each word comes first.

    Pieces are learned by merging the commonest pair, and all but a word's first begin with ##.
    Spacing is not kept, and a word with a character outside the vocabulary is [UNK]. Each
    character of Chinese, Thai and the like is a word by itself.
    """

    control = ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]")

    class Options(LearnedTokenizer.Options):
        vocab_size: int = option(8000, "The most tokens, with the 5 controls.", gt=5)

    options: Options

    def _learn(self, texts: Iterable[str]) -> dict[str, Any]:
        pieces = _pieces(texts, MARK + SOUTHEAST_ASIAN)
        tokens = list(islice(pieces, self.options.vocab_size - len(self.control)))
        return {"tokens": tokens, "isolated": MARK + SOUTHEAST_ASIAN}

    @property
    def _isolated(self) -> str:
        """The characters that are words by themselves. Plait 0.1 did not save them."""
        return str(self._state.get("isolated", MARK))

    def _extend(self, texts: Iterable[str], most: int) -> dict[str, Any]:
        known = set(self._tokens)
        new = (piece for piece in _pieces(texts, self._isolated) if piece not in known)
        return {"tokens": [*self._state["tokens"], *islice(new, most)]}

    def _prepare(self) -> None:
        self._split = Remembering(Engine(self._splitting()).encode)

    def as_tokenizer_json(self) -> dict[str, Any]:
        return self._splitting() | {
            "added_tokens": self._added_tokens(),
            "normalizer": {"type": "Sequence", "normalizers": self._normalizers()},
            "decoder": {"type": "WordPiece", "prefix": INSIDE, "cleanup": False},
        }

    def _splitting(self) -> dict[str, Any]:
        model = {
            "type": "WordPiece",
            "vocab": {token: index for index, token in enumerate(self._tokens)},
            "unk_token": self.control[UNK],
            "continuing_subword_prefix": INSIDE,
            "max_input_chars_per_word": 100,
        }
        marks = {
            "type": "Split",
            "pattern": {"Regex": f"[{self._isolated}]"},
            "behavior": "Isolated",
        }
        steps = [{"type": "WhitespaceSplit"}, marks | {"invert": False}]
        words = {"type": "Sequence", "pretokenizers": steps}
        return {"version": "1.0", "pre_tokenizer": words, "model": model}

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._split(texts)

    def _spellings(self, text: str) -> Iterator[bytes]:
        words = _word(self._isolated).findall(text)
        for word, ids in zip(words, self._encode(words), strict=True):
            for id_ in ids:
                yield (word if id_ == UNK else self._tokens[id_].removeprefix(INSIDE)).encode()

    def _decode(self, ids: list[int]) -> str:
        text = "".join(f" {self._tokens[each]}" for each in ids)
        text = text.replace(f" {INSIDE}", "").removeprefix(" ")
        if "isolated" not in self._state:
            return text
        unspaced = f"[{UNSPACED_SCRIPTS}{FULL_WIDTH}]"
        return pattern(rf"(?<={unspaced}\p{{M}}*) (?={unspaced})").sub("", text)


def _word(isolated: str) -> re.Pattern[str]:
    return pattern(rf"[{isolated}]|[^\s{isolated}]+")


def _pieces(texts: Iterable[str], isolated: str) -> Iterator[str]:
    """Each once, the most useful first."""
    counts = count_words(texts, _word(isolated).findall)
    # While pairs merge, a space marks the piece that starts a word.
    words: dict[Sequence[str], int] = {(f" {word[0]}", *word[1:]): n for word, n in counts.items()}
    seen = set()
    for piece in map("".join, candidates(words)):
        if piece not in seen:
            seen.add(piece)
            yield piece[1:] if piece[0] == " " else INSIDE + piece
