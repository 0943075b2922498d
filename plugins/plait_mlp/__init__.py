"""Feed-forward stacks: a bag of embeddings, and networks over a window of tokens."""

from plait import hookimpl
from plait.interfaces import Part
from plait_mlp.bag import BagEncoder
from plait_mlp.decoder import MlpDecoder
from plait_mlp.encoder import MlpEncoder

__all__ = ["BagEncoder", "MlpDecoder", "MlpEncoder"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [BagEncoder, MlpEncoder, MlpDecoder]
