"""The commands that are broken. Each takes about a second, and saves as often as it can."""

import json

from toy import write_corpus

COMMANDS = {
    "training": ["train", "translator.yaml"],
    "pipeline": ["train", "pipeline.yaml"],
    "study": ["ablate", "study.yaml"],
    "vectors": ["train", "vectors.yaml"],
    "ngram": ["train", "ngram.yaml"],
}

STACK = {"type": "transformer", "layers": 1, "dropout": 0.1}
COMMON = {"tokenizer": "word", "device": "cpu", "precision": "float32"}
TRAIN = {"steps": 4, "batch_tokens": 64, "checkpoint_every": 1, "log_every": 1, "validate_every": 2}
TEXT = {name: {"type": "text", "path": f"{name}.en"} for name in ("train", "valid", "test")}
PAIRS = {
    name: {"type": "parallel", "source": f"{name}.de", "target": f"{name}.en"} for name in TEXT
}

TRANSLATOR = COMMON | {
    "task": {"type": "translate", "output_ratio": 0, "output_extra": 3, "metrics": ["chrf"]},
    "data": PAIRS,
    "model": {"dim": 8, "encoder": STACK, "decoder": STACK},
    "train": TRAIN | {"steps": 8, "average": 2, "schedule": "plateau"},  # past an epoch's end
    "search": "greedy",
}
BACKBONE = COMMON | {
    "task": "language_model",
    "data": TEXT,
    "model": {"dim": 8, "decoder": {"type": "lstm", "layers": 1}},
    "train": TRAIN,
}
CLASSIFIER = COMMON | {
    "task": "classify",
    "data": {"train": {"type": "jsonl", "path": "labels.jsonl"}, "split": {"valid": 6}},
    "features": {"from": "backbone"},
    "model": {"dim": 8, "encoder": "bag"},
    "train": TRAIN,
}
TUNED = {key: BACKBONE[key] for key in ("task", "data", "device", "precision")} | {
    "init": {"from": "backbone"},
    "train": TRAIN | {"steps": 2},
    "search": "greedy",
}
RECIPES = {
    "translator": TRANSLATOR,
    "pipeline": {"stages": {"backbone": BACKBONE, "task": CLASSIFIER}},
    "tuning": {"stages": {"backbone": BACKBONE, "task": TUNED}},
    # A shared stage, an arm that trains, and one that borrows the baseline's weights.
    "study": {
        "recipe": "tuning.yaml",
        "variants": {"plain": {}, "unclipped": {"train.clip": 0}, "beam": {"search": "beam"}},
        "seeds": 1,
    },
    "vectors": COMMON
    | {
        "task": {"type": "word_vectors", "analogies": [], "similarities": ["rated.txt"]},
        "data": {"train": TEXT["train"]},
        "model": {"dim": 8},
        "objectives": [{"type": "skipgram", "subsample": 0}],
        "train": {"type": "hogwild", "epochs": 4, "threads": 1, "batch_tokens": 64},
    },
    "ngram": BACKBONE | {"model": {"predictor": "ngram"}, "objectives": [], "train": "count"},
}


def write_subjects(folder):
    for file in write_corpus(folder).glob("*.??"):
        lines = file.read_text("utf-8").splitlines(keepends=True)
        file.write_text("".join(lines[: 60 if file.stem == "train" else 6]), "utf-8")
    lines = (folder / "train.en").read_text().splitlines()
    rows = [json.dumps({"text": line, "label": f"n{len(line) % 2}"}) for line in lines]
    (folder / "labels.jsonl").write_text("\n".join(rows))
    (folder / "rated.txt").write_text("one two 1\none three 2\nfour five 3\ntwo eight 5\n")
    for name, recipe in RECIPES.items():
        (folder / f"{name}.yaml").write_text(json.dumps(recipe))
