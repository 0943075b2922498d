"""Tagging, dependency parsing and extractive question answering."""

from plait import hookimpl
from plait.interfaces import Part
from plait_structure.answer import Answer
from plait_structure.formats import Conll, Conllu, Squad
from plait_structure.objectives import Crf, Span, Tags, Tree
from plait_structure.parse import Parse
from plait_structure.tag import Tag

__all__ = ["Answer", "Conll", "Conllu", "Crf", "Parse", "Span", "Squad", "Tag", "Tags", "Tree"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Tag, Parse, Answer, Tags, Crf, Tree, Span, Conll, Conllu, Squad]
