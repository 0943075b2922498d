"""Finds the vector of a document that training never saw."""

import numpy as np
from numpy.typing import NDArray

from plait import Run
from plait.interfaces import collate
from plait_vectors.compiled.window_descent import Rates, WindowDescent
from plait_vectors.objectives.cbow import Cbow
from plait_vectors.objectives.paragraph import Paragraph


class Inference:
    """Descends on one new vector, from zero, with every other weight fixed (Le and Mikolov 2014).

    The same text always gets the same vector.
    """

    def __init__(self, run: Run, passes: int) -> None:
        self.objective = next(t for t in run.model.terms.values() if isinstance(t, Paragraph))
        self.descent, self.passes = WindowDescent(run.model, self.objective), passes

    def __call__(self, pieces: list[list[int]]) -> NDArray[np.float32]:
        objective, rng = self.objective, np.random.default_rng(0)
        vector = np.zeros(objective.dim, np.float32)
        tables = self.descent.tables._replace(documents=vector[None])
        batch = collate({"source": pieces})
        for done in range(self.passes):
            windows = objective.draw(batch, rng)
            if not isinstance(objective, Cbow):  # then words tell the document nothing
                centres = np.arange(len(windows.words))
                windows = windows._replace(starts=centres, stops=centres + 1)
            rate = self.descent.rate(objective.usual_rate, done / self.passes)
            self.descent.descend(tables, windows, Rates(0.0, rate, 0.0))
        return vector
