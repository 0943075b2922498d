"""Estimates the threads, memory and time that a run needs, from its model's shapes.

The threads depend on the run alone, and not on what runs beside it. Their number decides the order
in which floats are summed, and so the last digits of every weight.
"""

import math

from torch import nn

from plait import loading
from plait.components import Components
from plait.interfaces import Resources
from plait.training.gradient import GradientTrainer
from plait.training.sizing import DEFAULT_EPOCHS

WORK_PER_THREAD = 10**10
"""The weights × tokens of one update that each of several threads must have. With less, a core
does more by running another job."""
PROCESS_BYTES = 600 * 2**20
BYTES_PER_WEIGHT = 24
"""A weight, its gradient, the optimizer's two moments, and copies while a checkpoint is saved."""
BYTES_PER_ACTIVATION = 12
TOKENS_PER_RECORD = 50
SECONDS_PER_RUN, SECONDS_PER_UPDATE, WORK_PER_SECOND = 0.3, 0.01, 5e9


def estimate_resources(run: Components, *, alone: bool = False) -> Resources:
    """Return what a run with fitted tokenizers needs. One that is `alone` takes more threads."""
    options, train = run.recipe.options, run.recipe.options.train
    model = loading.build_on_meta(run.recipe, run).model
    memory = PROCESS_BYTES + BYTES_PER_WEIGHT * sum(each.numel() for each in model.parameters())
    device = "cpu" if options.precision == "int8" else options.device
    corpus = TOKENS_PER_RECORD * len(run.split("train"))
    if not isinstance(train, GradientTrainer.Options):
        return Resources(1, memory, device, 1, SECONDS_PER_RUN + corpus / 1e5)

    # A table that is only looked up costs no arithmetic. A decoder's may be its output layer too.
    lookups = nn.Embedding | nn.EmbeddingBag
    tables = {each.weight for each in model.modules() if isinstance(each, lookups)}
    matrices = [
        each
        for each in model.parameters()
        if each.dim() > 1 and (model.decoder is not None or each not in tables)
    ]
    tokens = train.batch_size * TOKENS_PER_RECORD if train.batch_size else train.batch_tokens
    processes = train.processes or 1
    work = tokens * sum(each.numel() for each in matrices)
    activations = tokens // train.accumulate * sum(len(each) for each in matrices)
    shares = max(1, work * (10 if alone else 1) // WORK_PER_THREAD)
    updates = train.steps or (train.epochs or DEFAULT_EPOCHS) * math.ceil(corpus / tokens)
    seconds = updates * (SECONDS_PER_UPDATE + work / WORK_PER_SECOND)
    return Resources(
        threads=max(processes, 2 ** int(math.log2(shares))),
        memory=memory * processes + BYTES_PER_ACTIVATION * activations,
        device=device,
        processes=processes,
        seconds=SECONDS_PER_RUN + (train.minutes * 60 if train.minutes else seconds),
    )
