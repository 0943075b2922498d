"""What a language model attended to in a text, and how likely it found each token."""

from typing import Any

import torch

from plait import Run
from plait.nn import record_attention


def explanation(run: Run, ids: list[int], window: int | None) -> dict[str, Any]:
    """`ids` are a prompt and its continuation. The first has no score, since none precedes it."""
    scorer, tokens = run.scorer(), run.tokenizers["target"].pieces(ids)
    row = torch.tensor([ids], device=run.device)
    real, state = torch.ones_like(row[:, :1], dtype=torch.bool), scorer.start({})

    def score_after(place: int) -> list[float]:
        log_probs = scorer.step(row[:, place : place + 1], real, state)[0]
        return [float(log_probs[id_]) for id_ in ids[place + 1 : place + 2]]

    # Only the first window's attention is shown, so no later one is kept in memory.
    shown = min(window or len(ids), len(ids))
    with record_attention(run.model) as recorded:
        scores = [each for place in range(shown) for each in score_after(place)]
    scores += [each for place in range(shown, len(ids)) for each in score_after(place)]
    maps = []
    for layer, (name, passes) in enumerate(recorded.items(), 1):
        weights = passes[0][0].cpu().double().round(decimals=5)
        read = tokens[: weights.size(1)]
        if weights.size(2) == len(read):
            place = {"kind": "decoder", "layer": layer, "module": name}
            maps.append(place | {"queries": read, "keys": read, "weights": weights.tolist()})
    return {"output_tokens": tokens[1:], "token_scores": scores, "attention": maps}
