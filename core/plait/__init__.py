"""Plait builds neural text models from interchangeable parts."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from plait.analysis.study.api import ablate, tune
    from plait.analysis.study.results import StudyResult
    from plait.analysis.study.suite import SuiteResult
    from plait.analysis.study.tuned_recipe import TuningResult
    from plait.api import build, load, train
    from plait.errors import PlaitError
    from plait.messages import notice
    from plait.model import Model
    from plait.registry.catalog import register
    from plait.registry.hooks import hookimpl
    from plait.run import Recipe, Run

__all__ = [
    "Model",
    "PlaitError",
    "Recipe",
    "Run",
    "StudyResult",
    "SuiteResult",
    "TuningResult",
    "ablate",
    "build",
    "hookimpl",
    "load",
    "notice",
    "register",
    "train",
    "tune",
]

# Each name is imported on first use, so that `plait --help` does not wait for torch.
_HOMES = {
    "Model": "plait.model",
    "PlaitError": "plait.errors",
    "Recipe": "plait.run",
    "Run": "plait.run",
    "StudyResult": "plait.analysis.study.results",
    "SuiteResult": "plait.analysis.study.suite",
    "TuningResult": "plait.analysis.study.tuned_recipe",
    "ablate": "plait.analysis.study.api",
    "build": "plait.api",
    "hookimpl": "plait.registry.hooks",
    "load": "plait.api",
    "notice": "plait.messages",
    "register": "plait.registry.catalog",
    "train": "plait.api",
    "tune": "plait.analysis.study.api",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("plait-nlp")
        if name not in _HOMES:
            raise AttributeError(f"module 'plait' has no attribute {name!r}")
        return getattr(import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return __all__
