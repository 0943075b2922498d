"""Exporters to other runtimes: CTranslate2 and ONNX."""

from plait import hookimpl
from plait.interfaces import Part
from plait_export.to_ctranslate2 import CTranslate2Exporter
from plait_export.to_onnx import OnnxExporter

__all__: list[str] = []


@hookimpl
def plait_parts() -> list[type[Part]]:
    return [CTranslate2Exporter, OnnxExporter]
