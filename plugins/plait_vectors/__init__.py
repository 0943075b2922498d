"""Word and document vectors: word2vec, fastText, GloVe, doc2vec and tf-idf."""

from plait import hookimpl
from plait.interfaces import Part
from plait_vectors.embeddings import FastText, LinearScores, TfIdf
from plait_vectors.files import VectorsImporter, Word2VecExporter
from plait_vectors.glove import Glove
from plait_vectors.tasks import DocumentVectors, WordVectors
from plait_vectors.trainer import Hogwild
from plait_vectors.word2vec import Cbow, PvDbow, PvDm, SkipGram

__all__ = [
    "Cbow",
    "DocumentVectors",
    "FastText",
    "Glove",
    "Hogwild",
    "LinearScores",
    "PvDbow",
    "PvDm",
    "SkipGram",
    "TfIdf",
    "WordVectors",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    objectives: list[type[Part]] = [SkipGram, Cbow, Glove, PvDm, PvDbow]
    files: list[type[Part]] = [VectorsImporter, Word2VecExporter]
    return [
        WordVectors,
        DocumentVectors,
        *objectives,
        FastText,
        TfIdf,
        LinearScores,
        Hogwild,
        *files,
    ]
