"""The distributed bag of words model of paragraph vectors (Le and Mikolov 2014)."""

from plait.interfaces import option
from plait_vectors.objectives.paragraph import Paragraph
from plait_vectors.objectives.skipgram import SkipGram


class PvDbow(Paragraph, SkipGram, name="pv_dbow"):
    """doc2vec's PV-DBOW: a document predicts each of its words (Le and Mikolov 2014).

    loss = −Σₜ log p(wₜ | D[document]) + skip-gram's loss

    The second term puts words in the documents' space (Dai et al. 2015).
    """

    class Options(Paragraph.Options):
        window: int = option(5, "Skip-gram's reach. 0 trains the documents alone.", ge=0)
