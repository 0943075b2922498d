"""Estimates a 5-gram model with Plait and with KenLM's `lmplz`, in turns.

    PLAIT_DATA=FOLDER python benchmarks/ngram.py

Both start from the same file of plain lines, and end with a stored model. Plait starts with an
empty cache, and its time includes Python's start, the vocabulary and the report.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

PLAIT, KENLM = "plait train", "lmplz"
ENWIKI = [f"corpus:enwiki-2018/wiki_{tens}0-{tens}9" for tens in range(5)]
# In a process of its own, since a child's peak memory is never less than its parent's size.
WRITE_LINES = """
import sys
from plait_formats import Text
rows = Text(Text.Options(path=sys.argv[2:]), ("text",)).read()
with open(sys.argv[1], "w", encoding="utf-8") as file:
    file.writelines(" ".join(row["text"].split()) + "\\n" for row in rows)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    gigabytes: float


def measure(command: list[str], folder: Path) -> Cost:
    environment = os.environ | {"PLAIT_CACHE": str(folder / "cache")}
    with (folder / "log").open("w") as log:
        began = time.perf_counter()
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{(folder / 'log').read_text()}")
    unit = 1 if sys.platform == "darwin" else 1024
    peak = usage.ru_maxrss * unit / 1e9
    return Cost(time.perf_counter() - began, usage.ru_utime + usage.ru_stime, peak)


def commands(text: Path, order: int) -> dict[str, list[str]]:
    recipe = ["lm/ngram", f"model.predictor.order={order}", f"data.train.path={text}"]
    # A run must have a validation split. This one takes no line away from training.
    valid = f"data.valid={{type: text, path: {text}, limit: 100}}"
    found = {PLAIT: [sys.executable, "-m", "plait", "train", *recipe, valid, "--out", "run"]}
    if shutil.which(KENLM):
        files = ["--text", str(text), "--arpa", "model.arpa", "-T", "."]
        found[KENLM] = [KENLM, "-o", str(order), "-S", "4G", "--skip_symbols", *files]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("files", nargs="*", default=ENWIKI, help="text; enwiki-2018 by default")
    parser.add_argument("--order", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    given = parser.parse_args()

    costs: dict[str, list[Cost]] = {}
    estimation = []
    with tempfile.TemporaryDirectory() as scratch:
        text = Path(scratch, "text")
        subprocess.run([sys.executable, "-c", WRITE_LINES, text, *given.files], check=True)
        with text.open("rb") as lines:
            words = sum(len(line.split()) for line in lines)
        for _ in range(given.rounds):
            for name, command in commands(text, given.order).items():
                with tempfile.TemporaryDirectory() as folder:
                    costs.setdefault(name, []).append(measure(command, Path(folder)))
                    if name == PLAIT:
                        event = json.loads(Path(folder, "run", "metrics.jsonl").read_text())
                        estimation.append(event["seconds"])

    print(f"{given.order}-grams of {words:,} words; medians of {given.rounds} round(s)")
    print(f"{'':24}{'wall s':>9}{'CPU s':>9}{'peak GB':>9}")
    medians = {
        name: [*map(statistics.median, zip(*each, strict=True))] for name, each in costs.items()
    }
    rows = {PLAIT: medians[PLAIT], "  counting and smoothing": [statistics.median(estimation)]}
    if KENLM in medians:
        ratios = [ours / theirs for ours, theirs in zip(*medians.values(), strict=True)]
        rows |= {KENLM: medians[KENLM], f"{PLAIT} / {KENLM}": ratios}
    for name, figures in rows.items():
        print(f"{name:24}" + "".join(f"{figure:9.2f}" for figure in figures))
    if KENLM not in medians:
        print(f"{KENLM} is not on PATH, so only Plait was timed.")


if __name__ == "__main__":
    main()
