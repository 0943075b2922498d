"""The mixers' benchmark compares layers of the same size."""

import sys
from pathlib import Path

import pytest
import torch

sys.path.append(str(Path(__file__).parents[2]))  # the package is not installed

from benchmarks import mixers


@pytest.mark.parametrize("name", mixers.PEERS)
def test_a_mixer_and_its_peers_have_the_same_matrices_and_all_train(name):
    pytest.importorskip("transformers")
    layers = [mixers.plait_layer(name), *mixers.PEERS[name]()]
    ours, *theirs = (sum(each.numel() for each in layer.parameters()) for layer in layers)
    output_gate = mixers.DIM**2 if name == "linear_attention" else 0
    assert theirs == pytest.approx([ours + output_gate] * len(theirs), rel=0.005)
    for layer in layers:
        mixers.lap(layer, torch.randn(1, 5, mixers.DIM))
        assert all(each.grad is not None for each in layer.parameters())
