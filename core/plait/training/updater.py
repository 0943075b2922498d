"""One update of the weights."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from plait.errors import PlaitError
from plait.model.carry import Carry
from plait.runs import weights
from plait.runs.feed import Feed
from plait.runs.memory import short_of_memory
from plait.runs.tf32 import tf32
from plait.training.frozen_encoder import FrozenEncoder
from plait.training.gradient import GradientTrainer
from plait.training.layer_rates import Thaw, decay_by_layer
from plait.training.meter import Meter, Reading
from plait.training.pieces import Piece, Pieces
from plait.training.wrapping import wrapped_layers

if TYPE_CHECKING:
    from plait.runs.run import Run


class Updater:
    """It works alone. `plait.distributed` has those that share the work, as `rank` of several."""

    def __init__(
        self, run: "Run", trainer: GradientTrainer, feed: Feed, rank: int = 0, processes: int = 1
    ) -> None:
        self.model, self.placement, self.feed = run.model, run._placement, feed
        self.options = options = trainer.options
        self.processes = processes
        self.pieces = Pieces(self.model, feed, options, rank, processes)
        self.parameters = [each for each in self.model.parameters() if each.requires_grad]
        self.optimizer = trainer.optimizer.create(self.model)
        if options.layer_decay < 1:
            decay_by_layer(self.optimizer, self.model, options.layer_decay)
        self.rates = [group["lr"] for group in self.optimizer.param_groups]
        self.thaw: Thaw | None = None
        if options.unfreeze_every:
            self.thaw = Thaw(self.model, options.unfreeze_every * self.pieces.steps_per_epoch)
        half = self.placement.training_type == torch.float16
        self.scaler = torch.amp.GradScaler(run.device.type, enabled=half)
        self.scaler.scale(self._zero())  # which sets it up, for a process that gets no examples
        self.frozen = FrozenEncoder(run, feed) if FrozenEncoder.apply_to(run) else None
        self.carry = Carry(feed.in_lanes)
        self.meter = Meter(self.model)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Updates are made in here. The caller's generators and settings are then put back."""
        device = self.placement.device
        if any(each.is_inference() for each in self.parameters):
            raise PlaitError(
                "some weights were created under `torch.inference_mode`, so they cannot be "
                "trained. Build the part outside it."
            )
        self.model.train().zero_grad()
        try:
            with (
                torch.random.fork_rng([device] if device.type == "cuda" else []),
                tf32(device, allowed=True),
                wrapped_layers(self.model, self.options),
            ):
                yield
        finally:
            if self.thaw:
                self.thaw.reach(math.inf)

    def update(self, step: int, rate_factor: float) -> None:
        """Make update number `step`, counted from 1. It never waits for a GPU."""
        began = time.monotonic()
        if (step - 1) % self.pieces.steps_per_epoch == 0:
            self.carry.tensors.clear()
        if self.thaw:
            self.thaw.reach(step - 1)
        with short_of_memory("training", self._to_save_memory()):
            loss = self._differentiate(self.pieces.of(step))
            norm = self._descend(rate_factor)
        tokens = int(self.feed.sizes[self.pieces.examples(step)].sum())
        self.meter.add(step, loss, norm, tokens, time.monotonic() - began)

    def report(self) -> dict[str, float]:
        """Figures for the updates since the last report. It refuses a loss that is NaN."""
        reading = self.read()
        reading.refuse_divergence(scaled=self.scaler.is_enabled())
        return self.meter.tally.means(reading.totals) | {
            "gradient_norm": reading.mean_norm,
            "lr": self.optimizer.param_groups[0]["lr"],
            "tokens_per_second": reading.tokens_per_second,
        }

    def read(self) -> Reading:
        meter, self.meter = self.meter, Meter(self.model)
        return meter.read()

    def carried(self) -> dict[str, Tensor]:
        """The decoder's state in every lane."""
        return self.carry.tensors

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """All that the next update depends on, as tensors and JSON."""
        tensors = {f"model/{name}": each for name, each in weights.weights_of(self.model).items()}
        tensors |= {f"carry/{path}": each for path, each in self.carried().items()}
        optimizer = self.optimizer.state_dict()
        plain: dict[str, Any] = {}
        for index, entries in optimizer["state"].items():
            for name, value in entries.items():
                home = tensors if isinstance(value, Tensor) else plain
                home[f"optimizer/{index}/{name}"] = value
        groups, scaler = optimizer["param_groups"], self.scaler.state_dict()
        return tensors, {"plain": plain, "groups": groups, "scaler": scaler}

    def restore(self, tensors: dict[str, Tensor], notes: dict[str, Any], file: str) -> None:
        """Go back to a `state`, which any number of processes may have reached."""
        model: dict[str, Tensor] = {}
        optimizer: dict[int, dict[str, Any]] = {}
        for key, value in (tensors | notes["plain"]).items():
            owner, name = key.split("/", 1)
            if owner == "model":
                model[name] = value
            elif owner == "carry":
                self.carry.tensors[name] = value[self.pieces.lanes].to(self.placement.device)
            else:
                index, name = name.split("/", 1)
                optimizer.setdefault(int(index), {})[name] = value
        weights.fill(self.model, model, file)
        self.optimizer.load_state_dict({"state": optimizer, "param_groups": notes["groups"]})
        if notes["scaler"] and self.scaler.is_enabled():
            self.scaler.load_state_dict(notes["scaler"])

    def _differentiate(self, pieces: list[Piece]) -> Tensor:
        """Leave the update's gradient on the weights, and give these pieces' part of its loss."""
        counts = self.model.counts(*(piece.prepared for piece in pieces))
        return sum((self._backward(piece, counts) for piece in pieces), self._zero())

    def _backward(self, piece: Piece, counts: dict[str, int]) -> Tensor:
        """`counts` are the whole update's, so that the pieces' gradients add up to its own."""
        encoded = self.frozen and self.frozen.of(piece.examples, piece.raw, piece.prepared)
        batch = self.placement.move(piece.prepared)
        _seed(self.placement.device, piece.dropout_seed)
        with (
            self.placement.autocast(training=True),
            self.carry.through(self.model, batch, piece.lane) as state,
        ):
            losses = self.model(batch, state, encoded)
        loss = self.model.weigh(losses, counts)
        if loss.requires_grad:  # a tied head may not have thawed yet
            self.scaler.scale(loss).backward()
        self.meter.tally.add(losses, self.model.counts(piece.prepared))
        return loss.detach()

    def _descend(self, rate_factor: float) -> Tensor:
        """Follow the gradient, and give the norm that it had before clipping."""
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * rate_factor
        if not (learning := [each for each in self.parameters if each.grad is not None]):
            return self._zero()
        self.scaler.unscale_(self.optimizer)
        gradients: list[Any] = [each.grad for each in learning]
        norm = torch.nn.utils.get_total_norm(gradients)
        if self.options.clip:
            torch.nn.utils.clip_grads_with_norm_(learning, self.options.clip, norm)
        self.scaler.step(self.optimizer)
        self.scaler.update()
        for each in learning:
            each.grad = None
        return norm

    def _zero(self) -> Tensor:
        return torch.zeros((), device=self.placement.device)

    def _to_save_memory(self) -> str:
        recompute = "" if self.options.recompute else " or set `train.recompute=true`"
        return (
            f"Raise `train.accumulate` from {self.options.accumulate}{recompute}, and training "
            "goes on with the same gradients. Or lower `train.batch_tokens`, in a new folder."
        )


def _seed(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` would do, but it visits every device of every kind."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)
