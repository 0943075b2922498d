"""Constraints on generation: special tokens, length limits, banned tokens and repetition."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeInt
from torch import Tensor

from plait import PlaitError
from plait.interfaces import Options, Vocabulary, option

FLOOR = -1e9
"""Replaces log 0 at the end token, so that a model can always be forced to stop."""


class BanOptions(Options):
    min_tokens: int = option(0, "The minimum number of new tokens.", ge=0)
    banned: list[Annotated[list[NonNegativeInt], Field(min_length=1)]] = option(
        [], "Sequences of token ids that are never generated, such as [[7], [12, 40]]."
    )
    first_token: int | None = option(
        None, "The id of a token that every output must start with, as BART's <s>.", ge=0
    )


def suppress_control_tokens(log_probs: Tensor, vocabulary: Vocabulary, at_limit: Tensor) -> Tensor:
    """Ban special tokens in log_probs [N, V], and force the end token in rows at_limit [N]."""
    ending = log_probs[:, vocabulary.eos].nan_to_num(FLOOR, neginf=FLOOR)
    log_probs = log_probs.nan_to_num(-torch.inf, neginf=-torch.inf)
    log_probs[:, sorted(vocabulary.control.difference(vocabulary.stop))] = -torch.inf
    log_probs.index_fill_(0, at_limit.nonzero().squeeze(1), -torch.inf)
    log_probs[:, vocabulary.eos] = ending
    return log_probs


def apply_bans(
    scores: Tensor,
    past: Tensor,
    step: int,
    at_limit: Tensor,
    vocabulary: Vocabulary,
    options: BanOptions,
) -> Tensor:
    """Apply `first_token`, `min_tokens` and `banned` to scores [N, V], given the past [N, L]."""
    if step == 0 and options.first_token is not None:
        return _force(options.first_token, scores, at_limit, vocabulary)
    if step >= options.min_tokens and not options.banned:
        return scores
    if (largest := max(map(max, options.banned), default=0)) >= scores.size(1):
        raise PlaitError(
            f"`search.banned` lists the id {largest}, but the model has only {scores.size(1):,} "
            "tokens. Remove it."
        )
    always_banned = [sequence[0] for sequence in options.banned if len(sequence) == 1]
    restricted = scores.clone()
    restricted[:, [*always_banned, *vocabulary.ends * (step < options.min_tokens)]] = -torch.inf
    for *prefix, last in options.banned:
        if 0 < len(prefix) <= past.size(1):
            matches = (past[:, -len(prefix) :] == past.new_tensor(prefix)).all(1)
            restricted[:, last].masked_fill_(matches, -torch.inf)
    # A row must still be able to end at its length limit, or when every other token is banned.
    eos = vocabulary.eos
    restricted[:, eos] = torch.where(at_limit, scores[:, eos], restricted[:, eos].clamp(min=FLOOR))
    return restricted


def _force(token: int, scores: Tensor, at_limit: Tensor, vocabulary: Vocabulary) -> Tensor:
    """Give `token` all the probability in scores [N, V], except in the rows that must end."""
    if token >= scores.size(1) or token in vocabulary.control:
        raise PlaitError(
            f"`search.first_token` is {token}, which is a special token or not one of the model's "
            f"{scores.size(1):,} tokens. Choose another id, or remove it."
        )
    forced = torch.full_like(scores, -torch.inf)
    forced[:, token] = 0
    return torch.where(at_limit.unsqueeze(1), scores, forced)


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
        1.0, "Multiplies the log-probability of a token that already occurs in the text.", ge=1
    )
    no_repeat: int = option(0, "No n-gram of this size may occur twice. 0 turns this off.", ge=0)
    penalize_end: bool = option(
        False,
        "Apply `repetition_penalty` to the end token too, as transformers does if a decoder starts "
        "with that token, like BART's.",
    )


def prompt_history(prompt: Tensor, mask: Tensor, vocabulary: Vocabulary) -> Tensor:
    """Return each prompt's text tokens, left-padded so that new tokens can be appended."""
    text = mask & (prompt != vocabulary.bos) & (prompt != vocabulary.eos)
    order = text.int().argsort(dim=1, stable=True)
    return prompt.masked_fill(~text, NO_TOKEN).gather(1, order)


def penalize_repetition(
    log_probs: Tensor, past: Tensor, vocabulary: Vocabulary, options: RepetitionOptions
) -> Tensor:
    """Lower log_probs [N, V] where they would repeat each row's past [N, L]."""
    if options.repetition_penalty > 1:  # Keskar et al. 2019
        seen = _token_mask(past, log_probs.size(1))
        seen[:, vocabulary.eos] |= options.penalize_end
        penalty = options.repetition_penalty  # a logit can be positive, and is then divided
        log_probs = torch.where(seen, (log_probs * penalty).minimum(log_probs / penalty), log_probs)
    if 0 < options.no_repeat <= past.size(1):  # Paulus et al. 2018
        ngrams = past.unfold(1, options.no_repeat, 1)
        latest = past[:, None, past.size(1) - options.no_repeat + 1 :]
        matches = (ngrams[..., :-1] == latest).all(-1) & (ngrams[..., 0] != NO_TOKEN)
        banned = _token_mask(ngrams[..., -1].masked_fill(~matches, NO_TOKEN), log_probs.size(1))
        log_probs = log_probs.masked_fill(banned, -torch.inf)
    return log_probs


def _token_mask(tokens: Tensor, size: int) -> Tensor:
    """Return a mask [N, size] that is True at each row's tokens."""
    found = torch.zeros(len(tokens), size + 1, dtype=torch.bool, device=tokens.device)
    return found.scatter_(1, tokens - NO_TOKEN, True)[:, 1:]
