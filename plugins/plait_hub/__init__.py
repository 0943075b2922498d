"""Import and export of checkpoints in the format of the transformers library."""

from plait import hookimpl
from plait.interfaces import Part
from plait_hub.bart import Bart
from plait_hub.bert import Bert, DistilBert, Roberta, XlmRoberta
from plait_hub.converter import Converter, GenerativeConverter, Head
from plait_hub.exporter import HubExporter
from plait_hub.gpt2 import Gpt2
from plait_hub.importer import HubImporter
from plait_hub.language_model import LanguageModelConverter
from plait_hub.llama import Llama, Ministral, Mistral, Qwen2, Qwen3
from plait_hub.mamba2 import Mamba2
from plait_hub.mappings import Choice, Link, Number, Setting, Transposed
from plait_hub.marian import Marian
from plait_hub.mixtral import Mixtral
from plait_hub.modernbert import ModernBert
from plait_hub.mpnet import MPNet
from plait_hub.t5 import T5

__all__ = [
    "Bert",
    "Choice",
    "Converter",
    "GenerativeConverter",
    "Head",
    "LanguageModelConverter",
    "Link",
    "Llama",
    "Number",
    "Setting",
    "Transposed",
]


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [
        HubImporter,
        HubExporter,
        Bert,
        DistilBert,
        Roberta,
        XlmRoberta,
        Gpt2,
        Llama,
        Mistral,
        Ministral,
        Mixtral,
        Qwen2,
        Qwen3,
        Mamba2,
        T5,
        Marian,
        Bart,
        MPNet,
        ModernBert,
    ]
