"""A recipe's `model` section."""

from typing import Literal

from plait.interfaces import Decoder, Embedding, Encoder, Options, Predictor, option


class ModelOptions(Options):
    """The parts of the network."""

    dim: int = option(256, "Every part's default width.", ge=1)
    embedding: Embedding.Options = option("lookup", "Turns tokens into vectors.")
    target_embedding: Embedding.Options | None = option(
        None, "Another kind of embedding for a decoder that has an encoder."
    )
    encoder: Encoder.Options | None = option(None, "Reads the source.")
    decoder: Decoder.Options | None = option(None, "Writes the target.")
    predictor: Predictor.Options | None = option(
        None, "A language model that is no network. It stands alone."
    )
    tie: Literal["auto", "all", "output", "inputs", "none"] = option(
        "auto",
        "Who shares a table: all (both sides and the output layer), output (the target side and "
        "the output layer), inputs (the two sides), none, or auto (as many as can).",
    )
    output_bias: bool = option(True, "Give the output layer a bias for each token.")
