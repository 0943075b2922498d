"""Feed-forward stacks: a bag of embeddings, and networks over a window of tokens."""

from plait import hookimpl
from plait.interfaces import Part
from plait_mlp.stacks import BagEncoder, MlpDecoder, MlpEncoder

__all__ = ["BagEncoder", "MlpDecoder", "MlpEncoder"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [BagEncoder, MlpEncoder, MlpDecoder]
