"""The training loop."""

import math
import time
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, Literal

import torch

from plait.distributed.leading import updater_of
from plait.errors import explain
from plait.interfaces import Event
from plait.messages import notice
from plait.runs import weights
from plait.runs.feed import Feed
from plait.runs.folder import RunFolder
from plait.runs.manifest import Manifest
from plait.training import checkpoints, divergence
from plait.training.display import Display
from plait.training.gradient import GradientTrainer
from plait.training.journal import Journal
from plait.training.progress import Bounds, Progress
from plait.training.selection import Selection
from plait.training.signals import Interrupted, StopRequests
from plait.training.threads import threads
from plait.training.updater import Updater

if TYPE_CHECKING:
    from plait.runs.run import Run

FEW_UPDATES = 100


def fit(run: "Run", trainer: GradientTrainer) -> None:
    assert run.folder is not None
    if any(term.rearranges for term in run.model.terms.values()):
        for name in {"valid", "test"} & run._trained_on.keys():
            Feed(run, run._split(name), training=False)  # which may be refused: now, not later
    selection, stop = Selection(run, trainer, RunFolder(run.folder)), StopRequests()
    _record_precision(run, selection.folder)
    all_threads = torch.get_num_threads()
    with updater_of(run, trainer, stop) as updater:
        progress = Loop(trainer, updater, selection, stop, all_threads).run()
    divergence.check(run)  # the last weights, before the best ones take their place
    selection.finish(progress)


def _record_precision(run: "Run", folder: RunFolder) -> None:
    used = Manifest.read(folder.manifest_file).precision
    if used:
        run._placement.resume_in(used[-1])
    if (current := run._placement.training_precision) not in used[-1:]:
        folder.update_manifest(precision=[*used, current])


class Loop:
    """Where several processes train, it runs in process 0, which validates on `all_threads`."""

    def __init__(
        self,
        trainer: GradientTrainer,
        updater: Updater,
        selection: Selection,
        stop: StopRequests,
        all_threads: int,
    ) -> None:
        self.options, self.schedule = trainer.options, trainer.schedule
        self.updater, self.selection, self.all_threads = updater, selection, all_threads
        self.folder, self.stop = selection.folder, stop
        self.steps_per_epoch = updater.pieces.steps_per_epoch
        self.bounds = Bounds(self.options, self.steps_per_epoch)
        self.progress = Progress()
        if saved := checkpoints.load(self.folder.checkpoints):
            tensors, notes = saved
            updater.restore(tensors, notes, str(self.folder.checkpoints))
            self.progress = Progress(**notes["progress"])
        self.journal = Journal(self.folder.metrics_file, self.progress.logged_bytes)
        self.display = Display()
        self.listeners = list(trainer.listeners)
        self.began = time.monotonic() - self.progress.seconds

    def run(self) -> Progress:
        self._introduce()
        self._emit("start")
        try:
            with self.updater.training(), self.stop:
                try:
                    self._train()
                except Interrupted:
                    if self.stop.received:  # or else another process was stopped, and has gone
                        self._save_on_leaving()
                    raise
        finally:
            self._emit("stop")
        if self.bounds.out_of_patience(self.progress):
            notice(f"Stopped early: no new best in {self.options.patience} validations.")
        return self.progress

    def _train(self) -> None:
        options, progress = self.options, self.progress
        validate_every = options.validate_every or self.steps_per_epoch
        while True:
            # Validation comes first, so that one cut short by a signal is made on resuming.
            done = self.bounds.reached(progress)
            due = progress.step > 0 and progress.step % validate_every == 0
            if (due or done) and not progress.validated:
                self._validate()
            if progress.validated and self.bounds.reached(progress):
                return
            self.stop.check()

            total = self.bounds.total_steps(progress)
            factor = self.schedule.factor(progress.step + 1, total, progress.improved)
            self.updater.update(progress.step + 1, factor)
            progress.step += 1
            progress.seconds = time.monotonic() - self.began

            if progress.step % options.log_every == 0:
                self._report()
            if progress.step % options.checkpoint_every == 0:
                self._checkpoint()

    def _validate(self) -> None:
        self._checkpoint()  # decoding is where memory is likeliest to run out
        with threads(self.all_threads), self.stop.at_once():
            validation = self.selection.validate()
        self.selection.record(self.progress, validation)
        self._emit("valid", validation.scores)
        self._checkpoint()

    def _report(self) -> None:
        if self.updater.meter.updates:
            self._emit("train", self.updater.report())

    def _checkpoint(self) -> None:
        self._report()  # which also refuses to go on from a loss that is NaN
        self.progress.logged_bytes = self.journal.size
        tensors, notes = self.updater.state()
        model = (each for key, each in tensors.items() if key.startswith("model/"))
        if not all(each.isfinite().all() for each in model):
            raise divergence.not_finite(self.progress.step)
        notes = {"progress": asdict(self.progress), **notes}
        checkpoints.save(self.folder.checkpoints, self.progress.step, tensors, notes)

    def _save_on_leaving(self) -> None:
        self._checkpoint()
        if self.progress.best is None:
            weights.write(self.folder.weights_file, weights.weights_of(self.updater.model))
        notice(f"Saved at step {self.progress.step}. Run the same command to go on.")

    def _emit(
        self, name: Literal["start", "train", "valid", "stop"], values: dict[str, Any] | None = None
    ) -> None:
        progress = self.progress
        progress.seconds = time.monotonic() - self.began
        figures = {key: value for key, value in (values or {}).items() if isinstance(value, float)}
        epoch, share = progress.step / self.steps_per_epoch, self.bounds.share(progress)
        event = Event(name, progress.step, epoch, share, progress.seconds, figures)
        if figures:
            self.journal.write(event)
        self.display.show(event)
        for listener in list(self.listeners):
            try:
                listener.on_event(event, self.folder.path)
            except Exception as error:
                notice(f"The listener {listener.name} failed and is dropped: {explain(error)}")
                self.listeners.remove(listener)

    def _introduce(self) -> None:
        updater, device = self.updater, self.updater.placement.device
        size = sum(each.numel() for each in updater.parameters)
        precision = str(updater.placement.training_type).removeprefix("torch.")
        place = f"{device.type} × {updater.processes}" if updater.processes > 1 else device
        self.display.console.print(
            f"Training {size:,} parameters on {place} in {precision}: "
            f"{len(updater.feed.sizes):,} examples, {self.steps_per_epoch:,} steps an epoch."
        )
        if math.isfinite(last := self.bounds.steps):
            before, after = (self.schedule.factor(int(n), int(last), []) for n in (last, last + 1))
            if after > before:
                notice("Training ends before the rate peaks. Shorten `train.schedule.warmup`.")
        if last < FEW_UPDATES and not self.options.steps:
            notice(
                f"This run makes only {last:.0f} update(s), which is few to learn from. "
                "Lower `train.batch_tokens`, or raise `train.epochs`."
            )
        if updater.thaw and max(updater.thaw.frozen_for.values(), default=0) >= last:
            notice("Training ends before the lowest layer thaws. Lower `train.unfreeze_every`.")
        if self.progress.step:
            notice(f"Resuming {self.folder.path} from step {self.progress.step}.")
