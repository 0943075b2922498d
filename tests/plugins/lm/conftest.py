import pytest

import plait


@pytest.fixture(scope="session")
def language(corpus):
    """A tiny LSTM language model of the toy corpus's English side."""
    splits = ("train", "valid", "test")
    return plait.Recipe.from_dict(
        {
            "task": {"type": "language_model", "new_tokens": 6},
            "data": {split: {"type": "text", "path": corpus / f"{split}.en"} for split in splits},
            "tokenizer": "word",
            "model": {"dim": 16, "decoder": "lstm"},
            "train": {"steps": 12, "batch_tokens": 256, "optimizer": {"lr": 1e-2}},
            "device": "cpu",
            "precision": "float32",
        }
    )


@pytest.fixture(scope="session")
def lstm(language, tmp_path_factory):
    running = language.override({"task.context": "running", "task.length": 8, "train.steps": 40})
    return plait.train(running, tmp_path_factory.mktemp("lstm") / "run")
