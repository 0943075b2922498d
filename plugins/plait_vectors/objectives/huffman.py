"""Hierarchical softmax (Morin and Bengio 2005) over a Huffman tree (Mikolov et al. 2013)."""

import heapq

import numpy as np
from numpy.typing import NDArray


class HierarchicalSoftmax:
    """A word is the turns that lead to it from the root. Common words have short paths."""

    def __init__(self, counts: NDArray[np.int64]) -> None:
        size = len(counts)  # words are the nodes below this number, and forks those from it up
        parents, turns = np.full(2 * size, -1), np.zeros(2 * size, np.int8)
        trees = [(count, word) for word, count in enumerate(counts.tolist()) if count]
        heapq.heapify(trees)
        for fork in range(size, size + len(trees) - 1):
            (first, left), (second, right) = heapq.heappop(trees), heapq.heappop(trees)
            parents[left] = parents[right] = fork
            turns[left], turns[right] = 1, -1
            heapq.heappush(trees, (first + second, fork))

        nodes, forks = np.arange(size), []
        signs: list[NDArray[np.int8]] = []
        while not signs or turns[nodes].any():
            signs.append(turns[nodes])
            nodes = parents[nodes]  # past the root is -1, a spare node that leads to itself
            forks.append(np.maximum(nodes - size, 0).astype(np.int32))
        self.forks, self.signs = np.stack(forks, 1), np.stack(signs, 1)

    def decisions(
        self, words: NDArray[np.int64], rng: np.random.Generator
    ) -> tuple[NDArray[np.int32], NDArray[np.int8]]:
        """For each word, the forks above it [N, K] and its turns there: ±1, and 0 past the root."""
        return self.forks[words], self.signs[words]
