"""The distributed memory model of paragraph vectors (Le and Mikolov 2014)."""

from plait_vectors.objectives.cbow import Cbow
from plait_vectors.objectives.paragraph import Paragraph


class PvDm(Paragraph, Cbow, name="pv_dm"):
    """doc2vec's PV-DM: a document and a window together predict its centre (Le and Mikolov 2014).

    loss = −Σₜ log p(wₜ | mean of D[document] and each E[w_c] in the window of t)
    """
