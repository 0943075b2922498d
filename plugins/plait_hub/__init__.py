"""Checkpoints of the transformers library, as runs of Plait's own parts and back."""

from plait import hookimpl
from plait.interfaces import Part
from plait_hub.converter import Converter, Head
from plait_hub.exporter import HubExporter
from plait_hub.families.bert import Bert
from plait_hub.families.distilbert import DistilBert
from plait_hub.families.gpt2 import Gpt2
from plait_hub.families.marian import Marian
from plait_hub.families.roberta import Roberta, XlmRoberta
from plait_hub.families.t5 import T5
from plait_hub.importer import HubImporter
from plait_hub.links import Link
from plait_hub.settings import Choice, Number

__all__ = ["Bert", "Choice", "Converter", "Head", "Link", "Number"]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [HubImporter, HubExporter, Bert, DistilBert, Roberta, XlmRoberta, Gpt2, T5, Marian]
