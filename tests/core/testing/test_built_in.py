"""Every built-in part of a kind that the kit covers passes it."""

import pytest

from plait.registry.catalog import registry
from plait.testing import check
from plait.testing.runner import PLANS

DEFAULTS = [(kind, name, {}) for kind in PLANS for name in registry().parts(kind)]
VARIANTS = [
    ("encoder", "gru", {"layers": 2, "connections": "residual", "bidirectional": False}),
    ("encoder", "lstm", {"layers": 2, "connections": "dense"}),
    ("encoder", "conv", {"layers": 1, "window": 4}),
    ("encoder", "transformer", {"layers": 1, "norm": "post", "position": "rotary"}),
    ("encoder", "transformer", {"layers": 1, "position": "relative"}),
    ("encoder", "transformer", {"layers": 1, "position": "alibi", "self_attention": "additive"}),
    ("decoder", "lstm", {"order": "luong", "input_feeding": True, "attention": "bilinear"}),
    ("decoder", "lstm", {"order": "luong", "layers": 2, "connections": "residual"}),
    ("decoder", "rnn", {"layers": 2, "connections": "dense"}),
    ("decoder", "gru", {"attention": "none"}),
    ("decoder", "conv", {"layers": 1, "window": 1, "attention": "none"}),
    ("decoder", "transformer", {"layers": 1, "norm": "post", "position": "rotary"}),
    ("decoder", "transformer", {"layers": 1, "position": "relative"}),
    ("decoder", "transformer", {"layers": 1, "position": "alibi"}),
    ("attention", "multi_head", {"heads": 2, "dropout": 0.2}),
    ("objective", "next_token", {"label_smoothing": 0.1}),
]


@pytest.mark.parametrize(("kind", "name", "options"), DEFAULTS + VARIANTS, ids=str)
def test_a_built_in_part_passes_the_conformance_kit(kind, name, options):
    check(registry().find(kind, name), **options)
