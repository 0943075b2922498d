"""One pass of stochastic gradient descent over `Windows`, for word2vec, fastText and doc2vec."""

import math
from typing import Any

import numpy as np

from plait_vectors.compiled.jit import helper, kernel, prefetch

AHEAD = 2
"""Rows are fetched this many words before they are needed."""


@kernel
def descend(tables: Any, windows: Any, room: Any, averaged: bool, rates: Any) -> float:
    """Update `tables` word by word, and return the loss that each prediction met.

    A word's vector is put together once, when the window reaches it. It is updated in a ring of
    such copies, and what it learned is added to the rows that it came from when the window leaves.
    As in word2vec and fastText, every member of a mean takes the mean's whole step.
    """
    size, slots = len(windows.words), len(room.ring)
    wrap, reach, loss = slots - 1, slots // 2 - 1, 0.0
    for centre in range(-reach, size + slots - reach):
        entering = centre + reach
        slot = entering & wrap
        if entering >= slots and rates.words:
            _write_back(
                tables, windows.words[entering - slots], room.ring[slot], room.entered[slot]
            )
        if entering < size:
            _read(tables, windows.words[entering], room.ring[slot], room.entered[slot])
        if entering + AHEAD < size:
            prefetch(tables.words[windows.words[entering + AHEAD]])
        if 0 <= centre + AHEAD < size:
            for k, target in enumerate(windows.targets[centre + AHEAD]):
                if windows.signs[centre + AHEAD, k]:
                    prefetch(tables.outputs[target])
        if 0 <= centre < size:
            loss += _learn(tables, windows, centre, room, averaged, rates)
    return loss


@helper
def _learn(tables: Any, windows: Any, centre: int, room: Any, averaged: bool, rates: Any) -> float:
    """The document stands at the centre's own place in its window."""
    targets, signs, mean, step = (
        windows.targets[centre],
        windows.signs[centre],
        room.mean,
        room.step,
    )
    start, stop, wrap = windows.starts[centre], windows.stops[centre], len(room.ring) - 1
    owner, with_document = windows.documents[centre], len(tables.documents) > 0
    members, loss = stop - start - 1 + with_document, 0.0
    if averaged and members:
        _clear(mean)
        for place in range(start, stop):
            if place != centre:
                _add(mean, room.ring[place & wrap], 1 / members)
        if with_document:
            _add(mean, tables.documents[owner], 1 / members)
        loss += _predict(mean, tables.outputs, targets, signs, rates.outputs, room.errors, step)
    for place in range(start, stop):
        if place != centre or with_document:
            vector = tables.documents[owner] if place == centre else room.ring[place & wrap]
            if not averaged:
                loss += _predict(
                    vector, tables.outputs, targets, signs, rates.outputs, room.errors, step
                )
            _add(vector, step, rates.documents if place == centre else rates.words)
    return loss


@helper
def _predict(
    h: Any, outputs: Any, targets: Any, signs: Any, rate: float, errors: Any, step: Any
) -> float:
    """Update the outputs, leave the negated gradient of h in `step`, and return the loss."""
    for k in range(len(targets)):
        if signs[k]:
            row, score = outputs[targets[k]], np.float32(0)
            for d in range(len(h)):
                score += h[d] * row[d]
            errors[k] = score

    # −log σ(s) = max(−s, 0) + log(1 + e^−|s|), and one logarithm serves all the rows.
    loss, product = 0.0, 1.0
    for k in range(len(targets)):
        if signs[k]:
            score = errors[k] * np.float32(signs[k])
            small = math.exp(-abs(score))
            loss += max(-score, 0)
            product *= 1 + small
            errors[k] = signs[k] * (small if score > 0 else 1) / (1 + small)

    _clear(step)
    for k in range(len(targets)):
        if signs[k]:
            row, error, pull = outputs[targets[k]], errors[k], np.float32(errors[k] * rate)
            for d in range(len(h)):
                old = row[d]
                step[d] += error * old
                row[d] = old + pull * h[d]
    return loss + math.log(product)


@helper
def _read(tables: Any, word: int, vector: Any, copy: Any) -> None:
    row, buckets = (
        tables.words[word],
        tables.members[tables.offsets[word] : tables.offsets[word + 1]],
    )
    share = np.float32(1 / (1 + len(buckets)))
    for bucket in buckets:
        prefetch(tables.ngrams[bucket])
    for d in range(len(vector)):
        vector[d] = share * row[d]
    for bucket in buckets:
        _add(vector, tables.ngrams[bucket], share)
    for d in range(len(vector)):
        copy[d] = vector[d]


@helper
def _write_back(tables: Any, word: int, vector: Any, copy: Any) -> None:
    _add(vector, copy, -1.0)
    _add(tables.words[word], vector, 1.0)
    for bucket in tables.members[tables.offsets[word] : tables.offsets[word + 1]]:
        _add(tables.ngrams[bucket], vector, 1.0)


@helper
def _clear(vector: Any) -> None:
    for d in range(len(vector)):  # assigning to a slice takes much longer to compile
        vector[d] = 0


@helper
def _add(total: Any, vector: Any, factor: Any) -> None:
    scale = np.float32(factor)
    for d in range(len(total)):
        total[d] += scale * vector[d]
