"""An objective that misbehaves on request, and a process that helps whoever leads."""

import json
import os
import signal
from pathlib import Path

import torch
from torch import nn

import plait
from plait.interfaces import Loss, Objective, option


class Trouble(Objective, name="trouble"):
    """It has a weight that nothing uses, and one that only a batch with a long target does."""

    class Options(Objective.Options):
        switch: str = option("", "Where `arm` writes. The recipe stays the same either way.")
        only_long: bool = option(False, "Give a constant loss for a batch with no long target.")

    def __init__(self, options, model):
        super().__init__(options, model)
        self.never, self.seldom = nn.Parameter(torch.ones(2, 2)), nn.Parameter(torch.ones(2, 2))
        self.calls = 0

    def count(self, batch):
        return len(batch["source"])

    def loss(self, outputs, batch):
        if self.options.only_long and batch["target.mask"].size(1) <= 15:
            return Loss(torch.zeros(()))
        loss = outputs.encoder.summary.square().sum() / 100
        loss = loss + sum(self.seldom.sum() for row in batch["target.mask"] if row.sum() > 15)
        self.calls += self.training
        if self.training and (switch := Path(self.options.switch)).is_file():
            what, step, leader = json.loads(switch.read_text())
            if self.calls == step and (os.getpid() != leader or what == "leader"):
                loss = loss * misbehave(what)
        return Loss(loss)


def arm(switch, what, step):
    """In that step, the processes other than this one misbehave."""
    switch.write_text(json.dumps([what, step, os.getpid()]))


def misbehave(what):
    if what in ("bug", "leader"):
        raise ZeroDivisionError("a part's own fault")
    if what == "memory":
        raise torch.OutOfMemoryError("CUDA out of memory.")
    attempt = os.environ.get("RANK"), os.environ.get("TORCHELASTIC_RESTART_COUNT")
    if what == "rank 1 dies once" and attempt == ("1", "0"):
        signal.raise_signal(signal.SIGKILL)
    if what.startswith("SIG"):
        signal.raise_signal(signal.Signals[what])
    return torch.nan if what == "nan" else 1


def fingerprint(run):
    return [float(each.detach().double().sum()) for each in run.model.parameters()]


if __name__ == "__main__":
    plait.register(Trouble)
    while input():
        try:
            run = plait.train("only process 0 reads the recipe")
            print(json.dumps([run.scores, fingerprint(run)]), flush=True)
        except (Exception, KeyboardInterrupt) as error:
            print(json.dumps([type(error).__name__, str(error)]), flush=True)
