"""Compares `classify/few-shot` with logistic regression on the same encoder, frozen.

    PLAIT_DATA=FOLDER python benchmarks/few_shot.py

Both learn from the same few training examples of each class, and from nothing else. The peer is
sentence-transformers with scikit-learn. Its C is chosen by cross-validation on the sample, and
"best C" is what it would score if the test split could choose.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import plait
from plait.interfaces import Row

RECIPE = "classify/few-shot"
PENALTIES = [1, 3, 10, 30, 100, 300, 1000]


def sample(rows: list[Row], shots: int, seed: int) -> tuple[list[Row], list[Row]]:
    """Return `shots` rows of each class, and the other rows, shuffled."""
    taken: defaultdict[str, list[Row]] = defaultdict(list)
    rest = []
    for row in random.Random(seed).sample(rows, len(rows)):
        (own if len(own := taken[row["label"]]) < shots else rest).append(row)
    return [row for own in taken.values() for row in own], rest


def plait_scores(recipe: plait.Recipe, train: list[Row], test: list[Row]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        data = {}
        for name, rows in {"train": train, "test": test}.items():
            file = Path(scratch, f"{name}.jsonl")
            file.write_text("".join(json.dumps(row) + "\n" for row in rows), "utf-8")
            data[name] = {"type": "jsonl", "path": str(file)}
        began = time.process_time()
        run = plait.train(recipe.override({"data": data}), Path(scratch, "run"))
        seconds = time.process_time() - began
    scores = run.scores["test"]
    return {
        "Plait": scores["accuracy"],
        "calibration error": scores["calibration_error"],
        "CPU s": seconds,
    }


class Peer:
    """Embeds each text only once, however many samples it is in."""

    def __init__(self, checkpoint: str) -> None:
        from sentence_transformers import SentenceTransformer

        self.encoder = SentenceTransformer(checkpoint.removeprefix("hf:"), device="cpu")
        self.vectors: dict[str, list[float]] = {}

    def features(self, rows: list[Row]) -> tuple[list[list[float]], list[str]]:
        new = sorted({row["text"] for row in rows} - self.vectors.keys())
        found = self.encoder.encode(new, normalize_embeddings=True).tolist() if new else []
        self.vectors |= zip(new, found, strict=True)
        return [self.vectors[row["text"]] for row in rows], [row["label"] for row in rows]

    def scores(self, train: list[Row], test: list[Row]) -> dict[str, float]:
        from sklearn.linear_model import LogisticRegression
        from sklearn.model_selection import GridSearchCV

        learned, scored = self.features(train), self.features(test)
        search = GridSearchCV(LogisticRegression(max_iter=1000), {"C": PENALTIES}, refit=False)
        chosen = search.fit(*learned).best_params_["C"]
        by_penalty = {
            each: 100 * LogisticRegression(C=each, max_iter=1000).fit(*learned).score(*scored)
            for each in PENALTIES
        }
        return {"frozen": by_penalty[chosen], "frozen, best C": max(by_penalty.values())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("overrides", nargs="*", help="changes to the recipe, such as data=sst2")
    parser.add_argument("--shots", type=int, default=10, help="examples of each class")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2], help="one a sample")
    parser.add_argument("--limit", type=int, help="score at most this many examples")
    parser.add_argument(
        "--tune",
        action="store_true",
        help="score training examples outside the sample, and leave the test split alone",
    )
    given = parser.parse_args()

    recipe = plait.Recipe.load(RECIPE, given.overrides)
    corpus, peer = plait.build(recipe), Peer(recipe.to_dict()["init"]["from"])
    pool, results = list(corpus.rows("train")), {}
    for seed in given.seeds:
        train, rest = sample(pool, given.shots, seed)
        test = rest if given.tune else list(corpus.rows("test"))
        test = random.Random(0).sample(test, min(given.limit or len(test), len(test)))
        results[f"sample {seed}"] = peer.scores(train, test) | plait_scores(recipe, train, test)
        print(f"sample {seed}: {results[f'sample {seed}']}", file=sys.stderr, flush=True)

    names = list(next(iter(results.values())))
    results["mean"] = {n: statistics.mean(each[n] for each in results.values()) for n in names}
    print(f"{given.shots} examples a class; accuracy on {len(test):,} examples")
    print(f"{'':10}" + "".join(f"{name:>19}" for name in names))
    for label, figures in results.items():
        print(f"{label:10}" + "".join(f"{figure:19.2f}" for figure in figures.values()))


if __name__ == "__main__":
    main()
