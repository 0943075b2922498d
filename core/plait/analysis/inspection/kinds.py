"""The places where a model attends, as figures and reports name them."""

from typing import NamedTuple


class Kind(NamedTuple):
    title: str
    queries: str
    keys: str


KINDS = {
    "cross": Kind("Attention to the input", "token written", "input token read"),
    "encoder": Kind("Encoder self-attention", "token reading", "token read"),
    "decoder": Kind("Decoder self-attention", "token reading", "token read"),
}
