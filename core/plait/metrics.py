"""Sums of losses and metrics over batches, and the log that training writes them to."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import timedelta
from pathlib import Path

from torch import Tensor

from plait.errors import PlaitError
from plait.interfaces import Event, Loss
from plait.model import Model


class MetricAccumulator:
    """Adds up the objectives' losses and metrics, without synchronising with the device."""

    def __init__(self, model: Model) -> None:
        self.terms = model.terms
        self._added: dict[str, list[Tensor | int]] = defaultdict(list)

    def add(self, losses: Mapping[str, Loss], counts: Mapping[str, int]) -> None:
        for name, loss in losses.items():
            self._added[f"{name}/count"].append(counts[name])
            for key, value in {"loss": loss.total, **loss.metrics}.items():
                self._added[f"{name}/{key}"].append(value.detach())

    def totals(self) -> dict[str, float]:
        """Return the sums, keyed by "objective/metric"."""
        return {key: sum(map(float, values)) for key, values in self._added.items()}

    @staticmethod
    def sum(totals: Iterable[Mapping[str, float]]) -> dict[str, float]:
        """Add the `totals` of several batches or ranks."""
        result: defaultdict[str, float] = defaultdict(float)
        for each in totals:
            for key, value in each.items():
                result[key] += value
        return dict(result)

    def means(self, totals: Mapping[str, float] | None = None) -> dict[str, float]:
        """Return the weighted `loss` and each objective's metrics, from `totals` or its own.

        Auxiliary losses are given by name and are no part of `loss`, so that models compare by it.
        """
        totals = totals or self.totals()
        metrics = {"loss": 0.0}
        for name, term in self.terms.items():
            own = {k.split("/", 1)[1]: v for k, v in totals.items() if k.startswith(f"{name}/")}
            count = max(own.pop("count"), 1)
            means = {key: total / count for key, total in own.items()}
            loss = means.pop("loss")
            metrics["loss"] += term.options.weight * loss
            if len(self.terms) > 1:
                metrics[f"{name}.loss"] = loss
            metrics |= {self._label(name, key): value for key, value in term.report(means).items()}
        for key, total in totals.items():
            name, _, metric = key.partition("/")
            if name not in self.terms and metric == "unweighted":
                metrics[f"{name}.loss"] = total / max(totals[f"{name}/count"], 1)
        return metrics

    def directions(self) -> dict[str, bool]:
        """Return the names that `means` gives, each True if higher is better."""
        found = {"loss": False}
        for name, term in self.terms.items():
            if len(self.terms) > 1:
                found[f"{name}.loss"] = False
            found |= {self._label(name, key): higher for key, higher in term.metrics.items()}
        return found

    def ranges(self) -> dict[str, tuple[float, float]]:
        """Return the lowest and highest possible score of each metric that declares them."""
        return {
            self._label(name, key): limits
            for name, term in self.terms.items()
            for key, limits in term.metric_ranges.items()
        }

    def _label(self, objective: str, key: str) -> str:
        """Prefix a metric with its objective's name only if another objective has it too."""
        shared = sum(key in term.metrics for term in self.terms.values()) > 1
        return f"{objective}.{key}" if shared else key


class MetricsLog:
    """Appends to metrics.jsonl one JSON object for each training report and validation."""

    def __init__(self, file: Path, size: int) -> None:
        """Keep only the first `size` bytes, since the steps after a checkpoint run again."""
        self.file = file
        with file.open("ab") as opened:
            self.size = opened.truncate(min(size, opened.tell()))

    def write(self, event: Event) -> None:
        values = {
            name: value if math.isfinite(value) else None for name, value in event.values.items()
        }
        place = {
            "step": event.step,
            "epoch": round(event.epoch, 4),
            "seconds": round(event.seconds, 2),
        }
        try:
            with self.file.open("ab") as opened:
                self.size += opened.write(
                    f"{json.dumps({'event': event.name} | place | values)}\n".encode()
                )
        except OSError as error:
            raise PlaitError(
                f"could not be written ({error.strerror}). Free some space, then run the same "
                "command again.",
                file=self.file,
            ) from error


def format_score(value: float) -> str:
    """Format a score with two decimals, and an exponent if it is huge, as a perplexity may be."""
    return f"{value:.2f}" if abs(value) < 1e9 else f"{value:.2e}"


def describe_event(event: Event) -> str:
    """Return a `train` or a `valid` event as one line of text."""
    place = f"epoch {event.epoch:.2f}  step {event.step}"
    if event.name == "valid":
        metrics = "  ".join(f"{name} {format_score(value)}" for name, value in event.values.items())
        return f"{place}  validation: {metrics}"
    left = timedelta(seconds=round(event.seconds * (1 / event.progress - 1)))
    speed = event.values["tokens_per_second"]
    return f"{place}  loss {event.values['loss']:.3f}  {speed:,.0f} tokens/s  {left} left"
