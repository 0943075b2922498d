"""The CRF, the tree decoder and the windows, against brute force."""

from itertools import pairwise, product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import plait
from plait_structure.encoding import windows
from plait_structure.objectives import Biaffine
from plait_structure.parse import best_tree

QUICK = settings(derandomize=True, deadline=None, max_examples=60)


def test_the_crf_agrees_with_enumeration(toy):
    crf = plait.build(toy("tag", "conll", {"objectives": ["crf"]})).model.objectives["crf"]
    torch.manual_seed(0)
    for parameter in crf.requires_grad_(False).parameters():
        parameter.normal_(std=2)
    lengths, scores = [4, 1, 3, 2], torch.randn(4, 4, 4)
    mask = torch.arange(4) < torch.tensor(lengths)[:, None]
    tags, shares = crf.decode(scores, mask)
    for row, length in enumerate(lengths):
        paths = list(product(range(4), repeat=length))
        totals = torch.stack(
            [
                crf.start[path[0]]
                + scores[row, range(length), path].sum()
                + sum(crf.transitions[step] for step in pairwise(path))
                + crf.end[path[-1]]
                for path in paths
            ]
        )
        best = paths[totals.argmax()]
        assert tuple(tags[row, :length].tolist()) == best
        marginals = totals.softmax(0) @ (torch.tensor(paths) == torch.tensor(best)).float()
        torch.testing.assert_close(shares[row, :length], marginals)
        torch.testing.assert_close(crf.path_score(scores, tags, mask)[row], totals.max())
        torch.testing.assert_close(crf.log_partition(scores, mask)[row], totals.logsumexp(0))


def is_tree(heads):
    reached = {0}
    for _ in heads:
        reached |= {word for word, head in enumerate(heads, 1) if head in reached}
    return len(reached) == len(heads) + 1 and heads.count(0) == 1


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5])
def test_the_maximum_spanning_tree_agrees_with_enumeration(count):
    trees = np.array([each for each in product(range(count + 1), repeat=count) if is_tree(each)])
    assert len(trees) == count ** (count - 1)  # Cayley's formula
    chance, words = np.random.default_rng(count), np.arange(count)
    for trial in range(60):
        scores = chance.normal(size=(count, count + 1)).round(trial % 3)  # rounding makes ties
        scores[:, 0] += 3 * (trial % 2)  # every word would like to be the root
        found = best_tree(scores)
        assert is_tree(found)
        assert scores[words, found].sum() == pytest.approx(scores[words, trees].sum(1).max())


@pytest.mark.parametrize("fill", [0, np.nan])
def test_a_long_sentence_has_a_tree_whatever_its_scores(fill):
    assert is_tree(best_tree(np.full((200, 201), fill, float)))


def test_biaffine_scores_follow_their_equations():
    torch.manual_seed(0)
    head, words = Biaffine(6, 4, 9, 3, dropout=0), torch.randn(1, 3, 6)
    dependent, governor = words[0, 0], words[0, 2]
    arc = head.arc(head.arc_dependent(dependent)) @ head.arc_head(governor) / 2
    torch.testing.assert_close(head.arcs(words, torch.ones(1, 3, dtype=torch.bool))[0, 0, 3], arc)
    forms = torch.cat([head.relation.weight, head.relation.bias[:, None]], 1).view(3, 10, 10)
    left = torch.cat([head.relation_dependent(dependent), torch.ones(1)])
    right = torch.cat([head.relation_head(governor) / 3, torch.ones(1)])
    found = head.relations(words, torch.tensor([[3, 0, 2]]))[0, 0]
    torch.testing.assert_close(found, forms @ left @ right)


@QUICK
@given(st.integers(0, 40), st.integers(1, 12), st.integers(0, 20))
def test_sliding_windows_cover_every_token(length, room, overlap):
    found = windows(length, room, overlap)
    assert {place for window in found for place in window} == set(range(length))
    assert all(len(window) <= room for window in found)
    assert all(a.stop - b.start == min(overlap, room // 2) for a, b in pairwise(found))
    assert (len(found) == 1) == (length <= room)
