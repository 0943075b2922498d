"""The embeddings against their definitions."""

import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from plait.interfaces import Embedding, Vocabulary

IDS = torch.tensor([[4, 6, 4], [5, 0, 0]])


def build(**options):
    return Embedding.build(Embedding.Options.model_validate(options), Vocabulary(7), 4)


def test_one_hot_marks_the_id_and_learns_nothing():
    embedding = build(type="one_hot")
    assert_close(embedding({"source": IDS}, "source"), functional.one_hot(IDS, 7).float())
    assert (embedding.output_dim, embedding.table, list(embedding.parameters())) == (7, None, [])


@pytest.mark.parametrize(("options", "factor"), [({}, 2), ({"dim": 9}, 3), ({"scale": False}, 1)])
def test_a_lookup_is_one_hot_times_its_table(options, factor):
    embedding = build(type="lookup", **options)
    expected = functional.one_hot(IDS, 7).float() @ embedding.table * factor
    assert_close(embedding({"source": IDS}, "source"), expected)


@pytest.mark.parametrize(("segments", "rows"), [(2, [[0, 1, 1], [0, 0, 1]]), (1, [[0] * 3] * 2)])
def test_a_segment_adds_its_vector_and_the_first_is_the_default(segments, rows):
    embedding = build(type="segmented", segments=segments)
    marks, given = embedding.segments.weight, torch.tensor([[0, 1, 1], [0, 0, 1]])
    found = embedding({"source": IDS, "source.segments": given}, "source")
    assert_close(found, 2 * (embedding.table[IDS] + marks[torch.tensor(rows)]))
    assert_close(embedding({"source": IDS}, "source"), 2 * (embedding.table[IDS] + marks[0]))
