"""The interfaces for opening another tool's model, and for writing one."""

from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from plait.interfaces.context import RunContext
from plait.registry.part import Part


class Importer(Part, kind="importer"):
    """Turns `source`, a file or a name such as `hf:NAME`, into a recipe and its weights."""

    def __init__(self, options: Part.Options, source: str) -> None:
        super().__init__(options)
        self.source = source

    @classmethod
    @abstractmethod
    def accepts(cls, source: str) -> bool:
        """Whether `source` is of this importer's format. It may read the start of a file."""

    @abstractmethod
    def recipe(self) -> dict[str, Any]:
        """The sections of a recipe with no `data`. Validation calls this, so it should be quick."""

    def prepare(self, run: RunContext) -> None:
        """Make the run's tokenizers ready. By default they read the files that they name."""
        for tokenizer in dict.fromkeys(run.tokenizers.values()):
            tokenizer.fit(())

    @abstractmethod
    def weights(self, run: RunContext) -> Mapping[str, Tensor]:
        """Every tensor of `run.model.state_dict()`. A tied one comes once, by its first name."""

    def body(self, run: RunContext) -> Mapping[str, Tensor]:
        """`weights`, for `init` and `features`. It may drop the model's heads that it lacks."""
        return self.weights(run)

    def stored_bytes(self) -> int | None:
        """The size of the weights' files, if known. A recipe that claims far more is refused."""
        return None


class Exporter(Part, kind="exporter"):
    """What `plait export --to` names."""

    @abstractmethod
    def write(self, run: RunContext, path: Path) -> None:
        """Create the file or folder `path`, or refuse, by name, what the format cannot express.

        `path` is temporary and has the final name. A file is compressed afterwards if that ends in
        .gz, .bz2 or .xz.
        """
