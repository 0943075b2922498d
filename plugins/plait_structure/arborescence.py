"""The best dependency tree."""

import numpy as np
from numpy.typing import NDArray


def best_tree(scores: NDArray[np.float64]) -> list[int]:
    """Each word's head in the highest-scoring tree where exactly one word hangs from the root.

    `scores[d, h]` is for word d + 1 taking head h, and 0 is the root. This is the algorithm of Chu,
    Liu and Edmonds in Tarjan's form, which takes O(n²): follow best heads until they close a
    cycle, contract that to one node, and go on. No arc from the root is taken until one node is
    left, so only one is.
    """
    count = len(scores)
    # For each node and each head: the best arc's gain, and the word in the node that it enters.
    gains = list(scores.copy())
    entered = [np.full(count + 1, word) for word in range(count)]
    node_of = np.arange(count)
    arcs: dict[int, tuple[int, int]] = {}
    parents: dict[int, int] = {}
    path = [0]
    while len(outside := np.flatnonzero(node_of != (node := path[-1]))):
        head = int(outside[gains[node][outside + 1].argmax()]) + 1
        arcs[node] = int(entered[node][head]), head
        gains[node] -= gains[node][head]
        if (reached := int(node_of[head - 1])) not in path:
            path.append(reached)
            continue
        cycle = path[path.index(reached) :]
        best = np.argmax([gains[each] for each in cycle], axis=0), np.arange(count + 1)
        parents |= dict.fromkeys(cycle, len(gains))
        node_of[np.isin(node_of, cycle)] = len(gains)
        path[-len(cycle) :] = [len(gains)]
        for table in (gains, entered):
            table.append(np.stack([table[each] for each in cycle])[best])
    arcs[node] = int(entered[node][0]), 0
    return _expand(arcs, parents, count)


def _expand(arcs: dict[int, tuple[int, int]], parents: dict[int, int], count: int) -> list[int]:
    """From the outermost node in, an arc replaces those of the nodes that it passes through."""
    heads = [0] * count
    replaced = set()
    for node in sorted(arcs, reverse=True):
        if node not in replaced:
            inner, head = arcs[node]
            heads[inner] = head
            while inner != node:
                replaced.add(inner)
                inner = parents[inner]
    return heads
