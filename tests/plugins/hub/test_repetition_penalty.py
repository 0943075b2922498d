"""transformers applies a repetition penalty to the logits, and so does an imported model."""

import pytest

import plait
from plugins.hub.test_fields import GENERATION, GPT2, T5, generated, update
from plugins.hub.test_tiny import TEXTS, saved  # noqa: F401 (a fixture)


@pytest.mark.parametrize("architecture", [GPT2, T5])
def test_repetition_penalty_on_logits(saved, architecture, tmp_path):  # noqa: F811
    folder = saved(architecture)
    update(folder / GENERATION, repetition_penalty=1.3, max_new_tokens=20)
    (run := plait.load(folder)).export("hf", tmp_path / "out")
    assert run.predict(TEXTS) == generated(folder) == generated(tmp_path / "out")
    assert run.predict(TEXTS) != plait.load(folder, {"search.penalize": "log_probs"}).predict(TEXTS)
