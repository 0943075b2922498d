"""Shows how memory and time grow with a corpus, and with the input to `plait predict`.

    python benchmarks/scale.py [--pairs 400000 4000000] [--lines 100000 1000000]

Each command is a process of its own, on one thread, with a tiny model and generated text. A corpus
is trained on twice: with an empty cache, and then with a full one. The difference in CPU time is
the preparation: reading, holding out a validation split, learning subwords and tokenising.

`peak` is the kernel's high-water mark of resident memory. It is the sum of the process's own
(`anonymous`) memory and of mapped files, which are mostly libraries. Those two, and the share of
the files that lie in Plait's cache, are sampled from /proc, so this needs Linux.
"""

import argparse
import itertools
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TRANSLATE = """
task: translate
data:
  train: {type: parallel, source: source.txt, target: target.txt}
tokenizer: {type: bpe, vocab_size: 2000}
model:
  dim: 32
  encoder: {type: transformer, layers: 1}
  decoder: {type: transformer, layers: 1}
train: {steps: 100, batch_tokens: 1024}
search: greedy
device: cpu
"""
CLASSIFY = """
task: classify
data:
  train: {type: tsv, path: labelled.tsv}
tokenizer: {type: bpe, vocab_size: 2000}
model: {dim: 16, encoder: bag}
train: {steps: 10}
device: cpu
"""
WORDS = 30_000
SAMPLE_EVERY, MAPS_EVERY = 0.05, 40
"""In seconds, and in samples: reading the mappings is slow."""


class Cost(NamedTuple):
    """In CPU seconds and MB."""

    cpu: float
    peak: float
    anonymous: float
    cache: float


def sentences(count: int, seed: int) -> Iterator[str]:
    """Of 3 to 12 words, whose frequencies follow Zipf's law."""
    draw = random.Random(seed)
    syllables = [first + second for first in "bdfgklmnprstvz" for second in "aeiou"]
    words = ["".join(draw.choices(syllables, k=1 + len(str(n)) // 2)) for n in range(WORDS)]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, WORDS + 1)))
    for _ in range(count):
        yield " ".join(draw.choices(words, cum_weights=weights, k=draw.randint(3, 12)))


def write(file: Path, lines: Iterator[str]) -> None:
    with file.open("w", encoding="utf-8") as opened:
        opened.writelines(f"{line}\n" for line in lines)


def measure(folder: Path, *arguments: str) -> Cost:
    cache = folder / "cache"
    threads = {"OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
    anonymous = mapped = 0
    with (folder / "log").open("w") as log, (folder / "output").open("w") as output:
        child = subprocess.Popen(
            [sys.executable, "-m", "plait", *arguments],
            cwd=folder,
            env=os.environ | threads | {"PLAIT_CACHE": str(cache)},
            stdout=output,
            stderr=log,
        )
        for sample in itertools.count():
            ended, status, usage = os.wait4(child.pid, os.WNOHANG)
            if ended:
                break
            with suppress(OSError):  # it may end at any moment
                anonymous = max(anonymous, _kilobytes(child.pid, "status", r"RssAnon:"))
                if sample % MAPS_EVERY == 0:
                    in_cache = rf"{re.escape(str(cache))}/(?s:.*?)\nRss:"
                    mapped = max(mapped, _kilobytes(child.pid, "smaps", in_cache))
            time.sleep(SAMPLE_EVERY)
    if status:
        sys.exit(f"plait {' '.join(arguments)} failed:\n{(folder / 'log').read_text()}")
    sizes = (each * 1024 / 1e6 for each in (usage.ru_maxrss, anonymous, mapped))
    return Cost(usage.ru_utime + usage.ru_stime, *sizes)


def _kilobytes(process: int, file: str, label: str) -> int:
    text = Path("/proc", str(process), file).read_text()
    return sum(map(int, re.findall(rf"{label}\s+(\d+) kB", text)))


def show(name: str, cost: Cost) -> None:
    print(f"{name:<40}{cost.cpu:>8.1f}", *(f"{size:>12,.0f}" for size in cost[1:]), flush=True)


def train(folder: Path, pairs: int) -> None:
    for seed, side in enumerate(("source", "target")):
        write(folder / f"{side}.txt", sentences(pairs, seed))
    (folder / "recipe.yaml").write_text(TRANSLATE)
    cold = measure(folder, "train", "recipe.yaml", "--out", "cold")
    show(f"train, {pairs:,} pairs, empty cache", cold)
    warm = measure(folder, "train", "recipe.yaml", "--out", "warm")
    show(f"train, {pairs:,} pairs, full cache", warm)
    seconds = cold.cpu - warm.cpu
    print(f"  preparation: {seconds:.1f} s, or {1e6 * seconds / pairs:.0f} µs a pair", flush=True)


def predict(folder: Path, counts: list[int]) -> None:
    rows = (f"{text}\t{len(text) % 2}" for text in sentences(5000, 0))
    write(folder / "labelled.tsv", itertools.chain(["text\tlabel"], rows))
    (folder / "recipe.yaml").write_text(CLASSIFY)
    measure(folder, "train", "recipe.yaml", "--out", "run")
    for count in counts:
        write(folder / "input.txt", sentences(count, 0))
        cost = measure(folder, "predict", "run", "--input", "input.txt")
        with (folder / "output").open() as answers:
            if (answered := sum(1 for _ in answers)) != count:
                sys.exit(f"{count:,} lines got {answered:,} answers.")
        show(f"predict, {count:,} lines", cost)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pairs", type=int, nargs="*", default=[400_000, 4_000_000])
    parser.add_argument("--lines", type=int, nargs="*", default=[100_000, 1_000_000])
    arguments = parser.parse_args()
    print(f"{'':<40}{'CPU s':>8}", *(f"{n:>12}" for n in ("peak MB", "anonymous", "cache files")))
    for pairs in arguments.pairs:
        with tempfile.TemporaryDirectory() as folder:
            train(Path(folder).resolve(), pairs)
    if arguments.lines:
        with tempfile.TemporaryDirectory() as folder:
            predict(Path(folder).resolve(), arguments.lines)


if __name__ == "__main__":
    main()
