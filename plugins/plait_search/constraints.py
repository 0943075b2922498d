"""Constraints on generation: control tokens, length limits, banned tokens and repetition."""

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


NO_TOKEN = -1


class RepetitionOptions(Options):
    repetition_penalty: float = option(
        1.0, "Multiplies the log-probability of a token that the text holds already.", ge=1
    )
    no_repeat: int = option(0, "No run of this many tokens occurs twice. 0 allows all.", ge=0)


def history(prompt: Tensor, mask: Tensor, vocabulary: Vocabulary) -> Tensor:
    """Each row's tokens of text, moved to the right so that new ones can follow them."""
    text = mask & (prompt != vocabulary.bos) & (prompt != vocabulary.eos)
    order = text.int().argsort(dim=1, stable=True)
    return prompt.masked_fill(~text, NO_TOKEN).gather(1, order)


def discourage(log_probs: Tensor, past: Tensor, options: RepetitionOptions) -> Tensor:
    """Lower log_probs [N, V] where they would repeat each row's past [N, L]."""
    if options.repetition_penalty > 1:  # Keskar et al. 2019
        seen = _among(past, log_probs.size(1))
        penalty = options.repetition_penalty  # a logit can be positive, and is then divided
        log_probs = torch.where(seen, (log_probs * penalty).minimum(log_probs / penalty), log_probs)
    if 0 < options.no_repeat <= past.size(1):  # Paulus et al. 2018
        runs = past.unfold(1, options.no_repeat, 1)
        latest = past[:, None, past.size(1) - options.no_repeat + 1 :]
        begun = (runs[..., :-1] == latest).all(-1) & (runs[..., 0] != NO_TOKEN)
        banned = _among(runs[..., -1].masked_fill(~begun, NO_TOKEN), log_probs.size(1))
        log_probs = log_probs.masked_fill(banned, -torch.inf)
    return log_probs


def _among(tokens: Tensor, size: int) -> Tensor:
    """[N, size], True at each row's tokens."""
    found = torch.zeros(len(tokens), size + 1, dtype=torch.bool, device=tokens.device)
    return found.scatter_(1, tokens - NO_TOKEN, True)[:, 1:]
