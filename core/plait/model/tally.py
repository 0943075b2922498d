"""Adds up losses and metrics over batches, without waiting for the device."""

from collections import Counter
from collections.abc import Mapping

from torch import Tensor

from plait.interfaces import Loss
from plait.model.model import Model


class Tally:
    def __init__(self, model: Model) -> None:
        self.terms = model.terms
        self.counts: Counter[str] = Counter()
        self.sums: dict[str, dict[str, list[Tensor]]] = {name: {} for name in self.terms}

    def add(self, losses: Mapping[str, Loss], counts: Mapping[str, int]) -> None:
        self.counts.update(counts)
        for name, loss in losses.items():
            for key, value in {"loss": loss.total, **loss.metrics}.items():
                self.sums[name].setdefault(key, []).append(value.detach())

    def means(self) -> dict[str, float]:
        """The weighted `loss`, and each objective's own figures."""
        figures = {"loss": 0.0}
        for name, term in self.terms.items():
            count = max(self.counts[name], 1)
            means = {key: sum(map(float, each)) / count for key, each in self.sums[name].items()}
            loss = means.pop("loss")
            figures["loss"] += term.options.weight * loss
            if len(self.terms) > 1:
                figures[f"{name}.loss"] = loss
            figures |= {self._label(name, key): value for key, value in term.report(means).items()}
        return figures

    def directions(self) -> dict[str, bool]:
        """The figures that `means` gives, each True if higher is better."""
        found = {"loss": False}
        for name, term in self.terms.items():
            if len(self.terms) > 1:
                found[f"{name}.loss"] = False
            found |= {self._label(name, key): higher for key, higher in term.metrics.items()}
        return found

    def _label(self, objective: str, key: str) -> str:
        """A figure takes its objective's name only if another objective gives one like it."""
        shared = sum(key in term.metrics for term in self.terms.values()) > 1
        return f"{objective}.{key}" if shared else key
