"""Keeps a search from repeating itself."""

import torch
from torch import Tensor

from plait.interfaces import Options, Vocabulary, option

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
