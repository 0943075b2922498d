"""All that a process other than 0 does."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from plait.distributed import handover
from plait.distributed.member import Member
from plait.distributed.team import Team
from plait.errors import PlaitError
from plait.messages import log
from plait.ops.hardware import has_bf16
from plait.runs import preparing, weights
from plait.runs.feed import Feed
from plait.runs.run import Run
from plait.training.gradient import GradientTrainer
from plait.training.signals import StopRequests


def follow(team: Team, local_rank: int) -> Run | None:
    """Help to train each run that process 0 sends. Gives the one that it sends to keep, if any."""
    with _silent():
        while True:
            message, files = team.listen()
            if message is None:
                return None
            if message["device"] == "cuda" and local_rank < torch.cuda.device_count():
                torch.cuda.set_device(local_rank)  # or pinned memory would take room on GPU 0
            run = handover.unpack(message, files, local_rank)
            if message["purpose"] == "keep":
                return run
            _refuse_differences(run, message["training_type"], message["has_bf16"])
            _train(run, team)
            del run  # before a pipeline's next stage needs the memory


def _train(run: Run, team: Team) -> None:
    given = {
        name: each.to("cpu", copy=True) for name, each in weights.weights_of(run.model).items()
    }
    preparing.survey(run)  # for what parts keep of it beside their weights
    weights.fill(run.model, given, run.folder)
    del given
    assert isinstance(run._trainer, GradientTrainer)
    feed = Feed(run, run._split("train"), training=True)
    with StopRequests() as stop:
        member = Member(run, run._trainer, feed, team, stop)
        with member.training():
            member.obey()


def _refuse_differences(run: Run, training_type: str, bf16: bool) -> None:
    if run._split("train").fingerprint != run._trained_on["train"]:
        raise PlaitError(
            "the training data on this machine is not what process 0 read. Give every machine "
            "the same files, at the same paths."
        )
    if has_bf16(run.device) != bf16:  # an optimizer may choose by it, whatever the `precision`
        raise PlaitError(
            "only some of the machines have bf16 hardware, so their weights would drift apart. "
            "Use machines of one kind."
        )
    run._placement.resume_in(training_type)
    if (own := run._placement.training_precision) != training_type:
        raise PlaitError(
            f"this machine would train in {own}, and process 0 in {training_type}. Set a "
            "`precision` that all of them have."
        )


@contextmanager
def _silent() -> Iterator[None]:
    """Process 0 gives the same notices."""
    before, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = before
