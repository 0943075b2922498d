"""What a language model attended to in a text, and how likely it found each token."""

from typing import Any

import torch

from plait import Run
from plait.nn import record_attention


def explanation(run: Run, ids: list[int]) -> dict[str, Any]:
    """`ids` are a prompt and its continuation. The first has no score, since none precedes it."""
    scorer, tokens = run.scorer(), run.tokenizers["target"].pieces(ids)
    row = torch.tensor([ids], device=run.device)
    real, state = torch.ones_like(row[:, :1], dtype=torch.bool), scorer.start({})
    with record_attention(run.model) as recorded:
        steps = [scorer.step(token, real, state)[0] for token in row.split(1, dim=1)]
    maps = []
    for layer, (name, passes) in enumerate(recorded.items(), 1):
        weights = passes[0][0].cpu().double().round(decimals=5)  # of the first window
        read = tokens[: weights.size(1)]
        if weights.size(2) == len(read):
            place = {"kind": "decoder", "layer": layer, "module": name}
            maps.append(place | {"queries": read, "keys": read, "weights": weights.tolist()})
    scores = [float(step[id_]) for step, id_ in zip(steps, ids[1:], strict=False)]
    return {"output_tokens": tokens[1:], "token_scores": scores, "attention": maps}
