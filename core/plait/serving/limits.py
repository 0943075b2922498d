"""How much a server accepts."""

from dataclasses import dataclass

from plait.errors import PlaitError


@dataclass(frozen=True)
class Limits:
    """The limits of a server. Each is the option of `plait serve` that has the same name.

    Attributes:
        max_body_bytes: the size of a request's body.
        max_inputs: the inputs of one request, or its prompts times `n`.
        max_characters: the length of one input, prompt or conversation.
        max_tokens: the tokens that a completion or a chat answer may have.
        max_queue: the requests that are accepted and not yet answered.
        batch_size: the inputs that the model is given at once.
    """

    max_body_bytes: int = 8 * 2**20
    max_inputs: int = 2048
    max_characters: int = 100_000
    max_tokens: int = 4096
    max_queue: int = 256
    batch_size: int = 32

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise PlaitError(f"the limit {name} is {value}. Make it at least 1.")
