"""Fits a classifier's output layer to sentence vectors by logistic regression, as SetFit does."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from plait_classify.calibration import Flags, fit_sigmoids, fit_temperature
from plait_classify.label_sets import MultiLabelHead
from plait_classify.targets import Array, LabelHead

INVERSE_PENALTY = 100.0
"""scikit-learn's C, for vectors of length 1."""
NEVER = -30.0
"""The logit of a class that no example has."""
FOLDS = 5


@dataclass(frozen=True)
class HeadFit:
    """The vectors [N, D] of some training texts, and which of the head's classes each has."""

    head: LabelHead
    vectors: Array
    gold: Flags

    @classmethod
    def of(cls, head: LabelHead, parts: Iterable[tuple[Tensor, Tensor]]) -> "HeadFit":
        vectors, gold = (torch.cat(each).cpu() for each in zip(*parts, strict=True))
        return cls(head, vectors.double().numpy(), gold.numpy())

    def fit(self, scale: Array | float = 1.0, offset: Array | float = 0.0) -> None:
        """Set the head's weights, with its logits multiplied by `scale` and moved by `offset`."""
        weight, bias = self._solve(np.ones(len(self.gold), bool))
        self.head.weight.copy_(torch.from_numpy((weight.T * scale).T))
        self.head.bias.copy_(torch.from_numpy(bias * scale + offset))

    def cross_validate(self) -> tuple[Array | float, Array | float]:
        """Return the scale and the offset that calibrate the logits of texts that were left out."""
        folds = np.empty(len(self.gold), int)
        folds[self.gold.argmax(1).argsort(kind="stable")] = np.arange(len(folds)) % FOLDS
        logits = np.zeros(self.gold.shape)
        for fold in np.unique(folds):
            weight, bias = self._solve(folds != fold)
            logits[folds == fold] = self.vectors[folds == fold] @ weight.T + bias
        # A class that was missing from the other folds says nothing of the logits' scale.
        known = (logits != NEVER).all(0) & (logits != -NEVER).all(0)
        if isinstance(self.head, MultiLabelHead):
            scale, offset = np.ones(len(known)), np.zeros(len(known))
            scale[known], offset[known] = fit_sigmoids(logits[:, known], self.gold[:, known])
            return scale, offset
        if known.sum() < 2:
            return 1.0, 0.0
        own = np.ix_(self.gold[:, known].any(1), known)
        return 1 / fit_temperature(logits[own], self.gold[own].argmax(1), fewest=1), 0.0

    def _solve(self, rows: Flags) -> tuple[Array, Array]:
        """Return the weight [classes, D] and the bias that fit these rows."""
        length = np.sqrt((self.vectors**2).sum(1).mean()) or 1.0
        vectors, gold = self.vectors[rows] / length, self.gold[rows]
        given = self.head.class_weights
        weights = np.ones(gold.shape[1]) if given is None else given.double().cpu().numpy()
        weight, bias = np.zeros((gold.shape[1], vectors.shape[1])), np.full(gold.shape[1], NEVER)
        present = np.flatnonzero(gold.any(0))
        if isinstance(self.head, MultiLabelHead):
            bias[gold.all(0)] = -NEVER
            for label in np.setdiff1d(present, np.flatnonzero(gold.all(0))):
                own = gold[:, label]
                found = _logistic(vectors, own.astype(float), np.where(own, weights[label], 1))
                weight[label], bias[label] = found[0][0], found[1][0]
        elif len(present) < 2:
            bias[present] = 0
        else:
            labels = gold.argmax(1)
            found = _logistic(vectors, labels.astype(float), weights[labels])
            if len(present) == 2:  # scikit-learn then gives one logit, the difference of the two
                found = np.concatenate([-found[0], found[0]]) / 2, np.r_[-found[1], found[1]] / 2
            weight[present], bias[present] = found
        return weight / length, bias


def _logistic(vectors: Array, labels: Array, weights: Array) -> tuple[Array, Array]:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        fitted = LogisticRegression(C=INVERSE_PENALTY, max_iter=300).fit(vectors, labels, weights)
    return fitted.coef_, fitted.intercept_
