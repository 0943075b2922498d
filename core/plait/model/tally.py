"""Adds up losses and metrics over batches, without waiting for the device."""

from collections import defaultdict
from collections.abc import Mapping

from torch import Tensor

from plait.interfaces import Loss
from plait.model.model import Model


class Tally:
    def __init__(self, model: Model) -> None:
        self.terms = model.terms
        self._added: dict[str, list[Tensor | int]] = defaultdict(list)

    def add(self, losses: Mapping[str, Loss], counts: Mapping[str, int]) -> None:
        for name, loss in losses.items():
            self._added[f"{name}/count"].append(counts[name])
            for key, value in {"loss": loss.total, **loss.metrics}.items():
                self._added[f"{name}/{key}"].append(value.detach())

    def totals(self) -> dict[str, float]:
        """Sums by "objective/figure". Those of several tallies can be added."""
        return {key: sum(map(float, values)) for key, values in self._added.items()}

    def means(self, totals: Mapping[str, float] | None = None) -> dict[str, float]:
        """The weighted `loss` and each objective's own figures, from these totals or its own."""
        totals = totals or self.totals()
        figures = {"loss": 0.0}
        for name, term in self.terms.items():
            own = {k.split("/", 1)[1]: v for k, v in totals.items() if k.startswith(f"{name}/")}
            count = max(own.pop("count"), 1)
            means = {key: total / count for key, total in own.items()}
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
