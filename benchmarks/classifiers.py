"""Compares `classify/linear` with scikit-learn's tf-idf and linear SVM, on the same splits.

    PLAIT_DATA=FOLDER python benchmarks/classifiers.py [CORPUS...]

Plait's time is the CPU time of the whole `plait train` command, with an empty cache. The peer
chooses among word n-grams, character n-grams and both, and among four values of C, by validation
accuracy. "Plain" is its word or character 1- and 2-grams with C = 1, trained on validation too.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import plait

CORPORA = ["banking77", "waimai-10k", "thucnews-titles", "sst2"]
PENALTIES = [0.1, 0.3, 1, 3]
Columns = tuple[list[str], list[str]]


def train(corpus: str, folder: Path) -> tuple[plait.Run, float]:
    """Return the trained run, and the command's CPU seconds."""
    command = [sys.executable, "-m", "plait", "train", "classify/linear", f"data={corpus}"]
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [*command, "--out", str(folder / "run")],
        env=os.environ | {"PLAIT_CACHE": str(folder / "cache")},
        stdout=subprocess.DEVNULL,
        check=True,
    )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return plait.load(folder / "run"), seconds


def peer(splits: dict[str, Columns], *, spaced: bool) -> dict[str, float]:
    from scipy.sparse import hstack
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline
    from sklearn.svm import LinearSVC

    def features(**settings: Any) -> dict[str, Any]:
        vectorizer = TfidfVectorizer(sublinear_tf=True, **settings).fit(splits["train"][0])
        return {name: vectorizer.transform(texts) for name, (texts, _) in splits.items()}

    plain = {"analyzer": "word" if spaced else "char", "ngram_range": (1, 2)}
    first = features(**plain)
    second = features(analyzer="char_wb", ngram_range=(2, 5) if spaced else (1, 3))
    both = {name: hstack([first[name], second[name]], "csr") for name in splits}
    scores = []
    for each in (first, second, both):
        for c in PENALTIES:
            machine = LinearSVC(C=c, tol=0.01, random_state=0).fit(
                each["train"], splits["train"][1]
            )
            scores.append({name: machine.score(each[name], splits[name][1]) for name in splits})
    best = max(scores, key=lambda each: each["valid"])
    texts, labels = (a + b for a, b in zip(splits["train"], splits["valid"], strict=True))
    usual = make_pipeline(TfidfVectorizer(sublinear_tf=True, **plain), LinearSVC(random_state=0))
    return {name: 100 * best[name] for name in best} | {
        "plain": 100 * usual.fit(texts, labels).score(*splits["test"])
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="*", default=CORPORA)
    print("| Corpus | Plait's time | Validation | Test | Peer's validation | Peer's test | Plain |")
    print("|---|---:|---:|---:|---:|---:|---:|")
    for corpus in parser.parse_args().corpora:
        with tempfile.TemporaryDirectory() as scratch:
            run, seconds = train(corpus, Path(scratch))
            splits: dict[str, Columns] = {
                name: ([x["text"] for x in run.rows(name)], [x["label"] for x in run.rows(name)])
                for name in ("train", "valid", "test")
            }
        theirs = peer(splits, spaced=run.recipe.options.data.languages.get("text") != "zh")
        ours = [run.scores[name]["accuracy"] for name in ("valid", "test")]
        cells = [f"{x:.1f}" for x in (*ours, theirs["valid"], theirs["test"], theirs["plain"])]
        print(f"| {corpus} | {seconds:.0f} s | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
