"""Tasks that find structure in a text: tags, trees and answers."""

from plait import hookimpl
from plait.interfaces import Part
from plait_structure.formats.conll import Conll
from plait_structure.formats.conllu import Conllu
from plait_structure.formats.squad import Squad
from plait_structure.objectives.crf import Crf
from plait_structure.objectives.span import Span
from plait_structure.objectives.tags import Tags
from plait_structure.objectives.tree import Tree
from plait_structure.tasks.answer import Answer
from plait_structure.tasks.parse import Parse
from plait_structure.tasks.tag import Tag

__all__ = ["Answer", "Conll", "Conllu", "Crf", "Parse", "Span", "Squad", "Tag", "Tags", "Tree"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [Tag, Parse, Answer, Tags, Crf, Tree, Span, Conll, Conllu, Squad]
