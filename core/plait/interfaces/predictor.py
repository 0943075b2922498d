"""A language model that is no network, such as a table of counts."""

from torch import nn

from plait.interfaces.part import Part
from plait.interfaces.search import Scorer
from plait.interfaces.vocabulary import Vocabulary


class Predictor(Part, nn.Module, Scorer, kind="predictor"):
    """A scorer that stands in a model in place of embeddings and stacks.

    What it learns must be in buffers or parameters. A buffer that is built empty takes the size
    of the stored one when a run is loaded.
    """

    def __init__(self, options: Part.Options, vocabulary: Vocabulary) -> None:
        super().__init__(options)
        self.vocabulary = vocabulary
