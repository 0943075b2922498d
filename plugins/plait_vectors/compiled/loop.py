"""The epochs of `hogwild`."""

import json
import math
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict, replace

import numpy as np
import torch

from plait import Run, notice
from plait.errors import DivergedError
from plait.interfaces import Event, Trainer
from plait_vectors.compiled.descent import Descent
from plait_vectors.compiled.glove_descent import GloveDescent
from plait_vectors.compiled.options import HogwildOptions
from plait_vectors.compiled.window_descent import WindowDescent
from plait_vectors.objectives.glove import Glove
from plait_vectors.objectives.windowed import Windowed

USUAL_EPOCHS = 5
SECONDS_BETWEEN_CHECKPOINTS = 30


class Loop:
    def __init__(self, run: Run, options: HogwildOptions, trainer: Trainer) -> None:
        self.subject, self.options, self.trainer = run, options, trainer
        [objective] = run.model.terms.values()
        assert isinstance(objective, Glove | Windowed)
        self.descent: Descent = (
            GloveDescent(run.model, objective)
            if isinstance(objective, Glove)
            else WindowDescent(run.model, objective)
        )
        self.first_rate = options.lr or objective.usual_rate
        self.threads = options.threads or torch.get_num_threads()
        self.tensors = run.model.state_dict() | self.descent.state
        self.events = [Event("start", 0, 0, 0, 0, {})]
        self._resume()
        last = self.events[-1]
        self.step, self.epoch, self.began = last.step, last.epoch, time.monotonic() - last.seconds

    def run(self) -> None:
        for event in self.events:
            self.trainer.record(self.subject, event)
        saved, data = self.seconds, self.subject.recipe.options.data
        while self.progress < 1:
            if self.seconds - saved >= SECONDS_BETWEEN_CHECKPOINTS:
                self._save()
                saved = self.seconds
            self._emit(event := self._train_epoch())
            if data.valid or data.split.valid:
                self._emit(replace(event, name="valid", values={"loss": self._held_out_loss()}))

    def _save(self) -> None:
        notes = {"events": json.dumps(list(map(asdict, self.events)))}
        self.trainer.save_checkpoint(self.subject, self.step, self.tensors, notes)

    def _resume(self) -> None:
        if (saved := self.trainer.load_checkpoint(self.subject)) is None:
            return
        tensors, notes = saved
        for name, tensor in self.tensors.items():
            tensor.copy_(tensors[name])
        self.events = [Event(**each) for each in json.loads(notes["events"])]
        notice(f"Resuming {self.subject.folder} after epoch {self.events[-1].epoch:.0f}.")

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.began

    @property
    def progress(self) -> float:
        options = self.options
        if options.steps:
            return self.step / options.steps
        if options.minutes:  # however short the time, one batch is learned
            return min(self.seconds / 60 / options.minutes, 1) if self.step else 0
        return self.epoch / (options.epochs or USUAL_EPOCHS)

    def _train_epoch(self) -> Event:
        start, began, rate = self.epoch, self.seconds, self._rate()
        self.descent.begin()
        try:
            with ThreadPoolExecutor(self.threads) as pool:
                loss, count = np.sum(list(self._results(pool)), axis=0).tolist()
        finally:
            self.descent.end()
        if not math.isfinite(loss):
            raise DivergedError(
                f"training diverged in epoch {math.ceil(self.epoch)}: the loss is NaN or infinite. "
                f"In a new folder, try a `train.lr` below {self.first_rate:g}."
            )
        speed = (self.epoch - start) * self.descent.words / (self.seconds - began)
        values = {"loss": loss / max(count, 1), "lr": rate, "tokens_per_second": speed}
        return Event("train", self.step, self.epoch, self.progress, self.seconds, values)

    def _results(self, pool: ThreadPoolExecutor) -> Iterator[tuple[float, float]]:
        """Keeps the threads fed, with only a few batches in memory."""
        options, epoch = self.options, round(self.epoch)
        seed = int(np.random.SeedSequence([options.seed, epoch]).generate_state(1)[0])
        pending: deque[Future[tuple[float, float]]] = deque()
        for words, job in self.descent.jobs(self.subject, options.batch_tokens, seed):
            if pending and self.progress >= 1:
                break
            pending.append(pool.submit(job, self._rate(), np.random.default_rng([seed, self.step])))
            self.step += 1
            self.epoch += words / self.descent.words
            if len(pending) > 2 * self.threads:
                yield pending.popleft().result()
        else:
            self.epoch = epoch + 1
        yield from (each.result() for each in pending)

    def _rate(self) -> float:
        return self.descent.rate(self.first_rate, self.progress)

    @torch.no_grad()
    def _held_out_loss(self) -> float:
        model, total, count = self.subject.model, 0.0, 0
        generator = torch.Generator().manual_seed(0)
        tokens = self.subject.task.options.batch_tokens
        for text in self.subject.batches("valid", tokens=tokens, prepared=False):
            batch = model.prepare(text, generator)
            total += sum(float(loss.total) for loss in model(batch).values())
            count += sum(model.counts(batch).values())
        return total / max(count, 1)

    def _emit(self, event: Event) -> None:
        self.events.append(event)
        self.trainer.record(self.subject, event)
