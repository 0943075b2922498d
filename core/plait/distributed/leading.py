"""Decides how many processes train a run, and brings them together."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from plait.config.recipe import Recipe
from plait.distributed import handover, local_parts, torchrun
from plait.distributed.launching import launched
from plait.distributed.member import Member
from plait.messages import notice
from plait.runs.feed import Feed
from plait.runs.run import Run
from plait.training.gradient import GradientTrainer
from plait.training.signals import StopRequests
from plait.training.updater import Updater


@contextmanager
def updater_of(run: Run, trainer: GradientTrainer, stop: StopRequests) -> Iterator[Updater]:
    """One that works alone, or else one that leads the other processes."""
    feed = Feed(run, run._split("train"), training=True)  # the others then find it in the cache
    if (size := processes(run)) == 1:
        yield Updater(run, trainer, feed)
        return
    started = torchrun.team()
    if started and run.device.type == "cpu":
        _mention_idle_cores()
    with nullcontext(started) if started else launched(run, size) as team:
        handover.send(team, run, "train")
        yield Member(run, trainer, feed, team, stop)


def processes(run: Run) -> int:
    """How many are to train it. Refuses a number that cannot be had."""
    options, team = run.recipe.options, torchrun.team()
    if not isinstance(train := options.train, GradientTrainer.Options):
        return 1
    size = team.size if team else train.processes or 1
    with run.recipe._locating():
        if train.processes not in (None, size):
            raise train.refuse("processes", f"torchrun started {size}. Remove this, or match it.")
        if size == 1:
            return 1
        if run.device.type == "mps":
            raise options.refuse("device", "mps serves one process. Use cpu, or one process.")
        if options.device.startswith("cuda:"):
            raise options.refuse(
                "device",
                "each process takes a GPU of its own. Use cuda, and choose the GPUs with "
                "CUDA_VISIBLE_DEVICES.",
            )
        here = _processes_here() if team else size
        if run.device.type == "cuda" and here > (gpus := torch.cuda.device_count()):
            raise train.refuse(
                "processes", f"{here} processes need a GPU each, and this machine has {gpus}."
            )
        if not team:
            local_parts.described(run)
    return size


def refuse_idle_team(recipe: Recipe) -> None:
    """Only gradient descent is shared. In a pipeline, process 0 does any other stage alone."""
    stages = [each for each in recipe._stages.values() if isinstance(each, Recipe)] or [recipe]
    trainers = [each.options.train for each in stages]
    if not any(isinstance(each, GradientTrainer.Options) for each in trainers):
        with stages[-1]._locating():
            raise trainers[-1].refuse(
                None,
                f"the trainer {trainers[-1].dump()['type']} works in one process. "
                "Start it without torchrun.",
            )


def _processes_here() -> int:
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def _mention_idle_cores() -> None:
    """torchrun sets one thread a process, in a way that cannot be told from the user's choice."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if torch.get_num_threads() == 1 and (share := (cores or 1) // _processes_here()) > 1:
        notice(f"Each process has one thread. To use every core, set OMP_NUM_THREADS={share}.")
