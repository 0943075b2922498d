"""What a classifier attended to."""

from typing import Any

from plait.nn import record_attention
from plait_classify.poolings.attention import AttentionPooling
from plait_classify.reader import Framed, Reader


def explanation(reader: Reader, framed: Framed | None) -> dict[str, Any]:
    """The tokens, the stack's attention maps, and the tokens' weights if the pooling attends."""
    if framed is None:
        return {"input_tokens": [], "attention": []}
    model, tokens = reader.run.model, reader.tokenizer.pieces(framed.ids)
    with record_attention(model) as recorded:
        [(_, memory)] = reader.memories({0: framed})
    square = [
        (name, each[0].cpu().double().round(decimals=5).tolist())
        for name, passes in recorded.items()
        for each in passes
        if each.shape[2:] == (len(tokens), len(tokens))
    ]
    axes = {"kind": reader.stack.kind, "queries": tokens, "keys": tokens}
    maps = [
        axes | {"layer": layer, "module": name, "weights": weights}
        for layer, (name, weights) in enumerate(square, 1)
    ]
    found: dict[str, Any] = {"input_tokens": tokens, "attention": maps}
    pooling = model.heads["pooling"]
    if isinstance(pooling, AttentionPooling) and memory.mask.size(1) == len(tokens):
        found["token_weights"] = pooling.weights(memory)[0].tolist()
    return found
