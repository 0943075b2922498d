"""Times each chunked mixer's forward and backward pass beside transformers' CPU path.

    python -m benchmarks.mixers [MIXER ...] [--lengths 512 1024 2048 4096] [--laps 7]

Each contender is one whole layer, in float32 on one thread, and reads one sequence. After a lap to
warm up, the contenders take turns, in an order that reverses each lap. A time is the median of the
laps' CPU time. If transformers' layer has a chunk size, it runs with its default and with Plait's,
and the faster counts. The exit status is 1 if a mixer is slower or does not grow linearly.
"""

import argparse
import statistics
import sys
import time

import torch
from torch import nn

from benchmarks import machine
from plait.interfaces import Mixer, MixerSite, Positions, State
from plait.ops.allocator import reuse_freed_memory

DIM, HEADS, HEAD_DIM = 256, 4, 64
MAX_GROWTH = 1.5
"""The bar for a token's time at the greatest length, over its time at the least."""


class Layer(nn.Module):
    """Calls `modules` through `call`, so that every contender maps x to its output."""

    def __init__(self, call, *modules):
        super().__init__()
        self.call, self.parts = call, nn.ModuleList(modules)

    def forward(self, x):
        return self.call(x, *self.parts)


def plait_layer(name):
    def call(x, mixer):
        steps, mask = torch.arange(x.size(1))[None], torch.ones(x.shape[:2], dtype=torch.bool)
        return mixer(x, mask, Positions(steps, steps), State(continues=False))

    return Layer(call, Mixer.build(Mixer.Options.model_validate({"type": name}), MixerSite(DIM)))


def lightning_attention():
    """The nearest to `linear_attention`. It adds a fixed decay and an output gate."""
    from transformers.models.minimax import modeling_minimax as modeling

    def layer(**chunks):
        config = modeling.MiniMaxConfig(
            hidden_size=DIM, num_attention_heads=HEADS, head_dim=HEAD_DIM, **chunks
        )
        attention = modeling.MiniMaxLightningAttention(config, 0)
        return Layer(lambda x, attention: attention(x, None, None)[0], attention)

    return [layer(), layer(block_size=64)]


def gated_deltanet():
    from transformers.models.qwen3_next import modeling_qwen3_next as modeling

    config = modeling.Qwen3NextConfig(
        hidden_size=DIM,
        linear_num_key_heads=HEADS,
        linear_num_value_heads=HEADS,
        linear_key_head_dim=HEAD_DIM,
        linear_value_head_dim=HEAD_DIM,
    )
    return [modeling.Qwen3NextGatedDeltaNet(config, 0)]


def mamba2():
    from transformers.models.mamba2 import modeling_mamba2 as modeling

    sizes = {"num_heads": 2 * HEADS, "head_dim": HEAD_DIM, "state_size": 64, "n_groups": 1}
    return [
        modeling.Mamba2Mixer(modeling.Mamba2Config(hidden_size=DIM, **sizes, **chunks), 0)
        for chunks in ({}, {"chunk_size": 64})
    ]


def rg_lru():
    """The nearest to `min_gru`. With one head and an output projection, it has the same matmuls."""
    from transformers.models.recurrent_gemma import modeling_recurrent_gemma as modeling

    def call(x, unit, output):
        unit.recurrent_states = None
        return output(unit(x, torch.arange(x.size(1))[None]))

    config = modeling.RecurrentGemmaConfig(hidden_size=DIM, lru_width=DIM, num_attention_heads=1)
    unit = modeling.RecurrentGemmaRglru(config)
    for weight in unit.parameters():
        nn.init.normal_(weight, std=DIM**-0.5)
    return [Layer(call, unit, nn.Linear(DIM, DIM, bias=False))]


PEERS = {
    "linear_attention": lightning_attention,
    "gated_deltanet": gated_deltanet,
    "mamba2": mamba2,
    "min_gru": rg_lru,
}


def lap(layer, x):
    """Return the CPU milliseconds of one forward and backward pass."""
    layer.zero_grad()
    x = x.detach().requires_grad_()
    began = time.process_time()
    layer(x).backward(x.detach())
    return 1000 * (time.process_time() - began)


def compare(name, lengths, laps):
    """Return Plait's median time and transformers', by length."""
    torch.manual_seed(0)
    layers = [plait_layer(name), *PEERS[name]()]
    inputs = {length: torch.randn(1, length, DIM) for length in lengths}
    times = {(length, layer): [] for length in lengths for layer in layers}
    for number in range(1 + laps):
        for length, layer in list(times)[:: -1 if number % 2 else 1]:
            times[length, layer].append(lap(layer, inputs[length]))
    medians = {key: statistics.median(each[1:]) for key, each in times.items()}
    return {
        length: (medians[length, layers[0]], min(medians[length, peer] for peer in layers[1:]))
        for length in lengths
    }


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("mixers", nargs="*", metavar="MIXER", help=", ".join(PEERS))
    parser.add_argument("--lengths", nargs="+", type=int, default=[512, 1024, 2048, 4096])
    parser.add_argument("--laps", type=int, default=7)
    options = parser.parse_args()
    if unknown := set(options.mixers) - set(PEERS):
        parser.error(f"unknown mixer {min(unknown)!r}. Choose from {', '.join(PEERS)}.")
    if min(options.laps, *options.lengths) < 1:
        parser.error("--laps and --lengths must be at least 1.")
    torch.set_num_threads(1)
    reuse_freed_memory()  # as the `plait` command does; here it serves every contender
    lengths, missed = sorted(set(options.lengths)), False
    print(f"{machine.describe()}\n\nMilliseconds, Plait / transformers (speed-up):\n")
    print(f"| Mixer | {' | '.join(f'{length:,} tokens' for length in lengths)} | Growth |")
    print("|---" + "|---:" * (len(lengths) + 1) + "|")
    for name in options.mixers or PEERS:
        times = compare(name, lengths, options.laps)
        growth = (times[lengths[-1]][0] / lengths[-1]) / (times[lengths[0]][0] / lengths[0])
        cells = [
            f"{ours:,.0f} / {theirs:,.0f} ({theirs / ours:.2f} ×)" + ", missed" * (ours > theirs)
            for ours, theirs in times.values()
        ]
        cells.append(f"{growth:.2f}" + ", missed" * (growth > MAX_GROWTH))
        missed |= any(cell.endswith("missed") for cell in cells)
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
