"""The tokens that a search may not write."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from plait import PlaitError
from plait.interfaces import Options, Vocabulary, option

FLOOR = -1e9
"""Stands in for log 0 at the end token, so that a model that never ends can be made to."""


class RuleOptions(Options):
    min_tokens: int = option(0, "A text may not end before it has this many new tokens.", ge=0)
    banned: list[Annotated[list[NonNegativeInt], Field(min_length=1)]] = option(
        [], "Sequences of token ids that are never written, such as [[7], [12, 40]]."
    )


def allowed(log_probs: Tensor, vocabulary: Vocabulary, at_cap: Tensor) -> Tensor:
    """Rule out control tokens in log_probs [N, V], and all but the end in rows at_cap [N]."""
    ending = log_probs[:, vocabulary.eos].nan_to_num(FLOOR, neginf=FLOOR)
    log_probs = log_probs.nan_to_num(-torch.inf, neginf=-torch.inf)
    log_probs[:, sorted(vocabulary.control.difference(vocabulary.stop))] = -torch.inf
    log_probs.index_fill_(0, at_cap.nonzero().squeeze(1), -torch.inf)
    log_probs[:, vocabulary.eos] = ending
    return log_probs


def restrict(
    scores: Tensor,
    past: Tensor,
    step: int,
    at_cap: Tensor,
    vocabulary: Vocabulary,
    options: RuleOptions,
) -> Tensor:
    """Apply `min_tokens` and `banned` to scores [N, V], given each row's past [N, L]."""
    if step >= options.min_tokens and not options.banned:
        return scores
    if (largest := max(map(max, options.banned), default=0)) >= scores.size(1):
        raise PlaitError(
            f"`search.banned` lists the id {largest}, but the model has only {scores.size(1):,} "
            "tokens. Remove it."
        )
    never = [sequence[0] for sequence in options.banned if len(sequence) == 1]
    restricted = scores.clone()
    restricted[:, [*never, *vocabulary.ends * (step < options.min_tokens)]] = -torch.inf
    for *prefix, last in options.banned:
        if 0 < len(prefix) <= past.size(1):
            begun = (past[:, -len(prefix) :] == past.new_tensor(prefix)).all(1)
            restricted[:, last].masked_fill_(begun, -torch.inf)
    # A row must still be able to end at its cap, or when nothing else is left.
    eos = vocabulary.eos
    restricted[:, eos] = torch.where(at_cap, scores[:, eos], restricted[:, eos].clamp(min=FLOOR))
    return restricted


def is_end(tokens: Tensor, vocabulary: Vocabulary) -> Tensor:
    if not vocabulary.stop:
        return tokens == vocabulary.eos
    return torch.isin(tokens, tokens.new_tensor(vocabulary.stop))


def without_end(tokens: list[int], vocabulary: Vocabulary) -> list[int]:
    """Drop the token that ended a hypothesis, unless it is text."""
    return tokens[:-1] if tokens[-1] in vocabulary.control else tokens
