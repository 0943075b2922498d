"""A run's one or two tokenizers: trained once for each corpus, and stored with the run."""

import hashlib
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from plait.data.cache import cached, digest
from plait.data.named import files_in
from plait.files import atomic, remove
from plait.interfaces import Tokenizer
from plait.messages import notice
from plait.runs.folder import RunFolder
from plait.runs.provenance import cache_key

if TYPE_CHECKING:
    from plait.runs.run import Run


def fit(run: "Run") -> None:
    for tokenizer in _by_section(run).values():
        _fit(run, tokenizer)


def improvise(run: "Run", texts: int) -> None:
    """Learn from the first few texts alone, for a rehearsal."""
    for tokenizer in _by_section(run).values():
        tokenizer.fit(islice(_texts(run, tokenizer), texts))


def grow(run: "Run", most: int) -> None:
    for tokenizer in _by_section(run).values():
        before = tokenizer.vocabulary.size
        tokenizer.grow(_texts(run, tokenizer), most)
        notice(f"The vocabulary grows from {before:,} to {tokenizer.vocabulary.size:,} tokens.")


def copy(giver: "Run", taker: "Run") -> None:
    """Saving and loading is the one way of copying that every tokenizer has."""
    if giver.folder is not None:
        return load(taker, giver.folder)
    with tempfile.TemporaryDirectory() as scratch:
        save(giver, Path(scratch))
        load(taker, Path(scratch))


def save(run: "Run", folder: Path) -> None:
    for section, tokenizer in _by_section(run).items():
        remove(folder / section)
        with atomic(folder / section) as partial:
            partial.mkdir()
            tokenizer.save(partial)


def load(run: "Run", folder: Path) -> None:
    for section, tokenizer in _by_section(run).items():
        RunFolder(folder).verify(folder / section)
        tokenizer.load(folder / section)


def fingerprint(run: "Run") -> str:
    """A hash of what the tokenizers have learned, of their options and of their code."""
    learned = hashlib.sha256()
    with tempfile.TemporaryDirectory() as scratch:
        save(run, Path(scratch))
        for file in sorted(Path(scratch).rglob("*")):
            learned.update(file.read_bytes() if file.is_file() else b"")
    keys = [cache_key(tokenizer.options) for tokenizer in _by_section(run).values()]
    return digest(keys, learned.hexdigest())


def _sides(run: "Run", tokenizer: Tokenizer) -> list[str]:
    return [side for side, each in run.tokenizers.items() if each is tokenizer]


def _texts(run: "Run", tokenizer: Tokenizer) -> Iterator[str]:
    sides, train = _sides(run, tokenizer), run._split("train")
    return (text for row in train for side, text in run.task.texts(row).items() if side in sides)


def _fit(run: "Run", tokenizer: Tokenizer) -> None:
    train, sides, texts = run._split("train"), _sides(run, tokenizer), _texts(run, tokenizer)

    def learn(folder: Path) -> None:
        tokenizer.fit(texts)
        tokenizer.save(folder)

    with run.recipe._locating():
        if files_in(tokenizer.options):
            tokenizer.fit(texts)  # it reads files of its own, which may have changed
        else:
            key = cache_key(tokenizer.options, train.fingerprint, run.task.name, sides)
            tokenizer.load(cached("tokenizers", key, learn))


def _by_section(run: "Run") -> dict[str, Tokenizer]:
    source, target = run.tokenizers["source"], run.tokenizers["target"]
    return {"tokenizer": source} | ({} if target is source else {"target_tokenizer": target})
