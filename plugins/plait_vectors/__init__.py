"""Word and document vectors: word2vec, fastText, GloVe, doc2vec and tf-idf."""

from plait import hookimpl
from plait.interfaces import Part
from plait_vectors.compiled.trainer import Hogwild
from plait_vectors.embeddings.fasttext import FastText
from plait_vectors.embeddings.tfidf import TfIdf
from plait_vectors.files.exporter import Word2VecExporter
from plait_vectors.files.importer import VectorsImporter
from plait_vectors.objectives.cbow import Cbow
from plait_vectors.objectives.glove import Glove
from plait_vectors.objectives.pv_dbow import PvDbow
from plait_vectors.objectives.pv_dm import PvDm
from plait_vectors.objectives.skipgram import SkipGram
from plait_vectors.tasks.documents import DocumentVectors
from plait_vectors.tasks.words import WordVectors

__all__ = [
    "Cbow",
    "DocumentVectors",
    "FastText",
    "Glove",
    "Hogwild",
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
    return [WordVectors, DocumentVectors, *objectives, FastText, TfIdf, Hogwild, *files]
