"""A run's record of what it was made from."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from plait.errors import PlaitError
from plait.files import write_text
from plait.registry.catalog import registry
from plait.runs.formats import FORMAT, upgraded

PLAIT = "plait-nlp"


class Manifest(BaseModel):
    format: int = FORMAT
    status: Literal["training", "finished"]
    versions: dict[str, str]
    """Of Plait and torch, when training began."""
    resumed_with: list[dict[str, str]] = []
    """Any other versions that training went on with."""
    precision: list[str] = []
    """Each number type that gradient descent ran in, by its name in a recipe, in order of use."""
    parts: dict[Annotated[str, Field(pattern="/")], dict[str, Any]]
    """The package, version and source hash behind each "kind/name"."""
    data: dict[str, str] = {}
    """A hash of each split's content."""
    files: dict[str, str] = {}
    """A hash of what each other file option names, such as `init.from`."""
    tokenizers: str | None = None
    """A hash of the tokens that training began with."""
    start: str | None = None
    """A hash of the first weights, if they were handed over instead of drawn from the seed."""

    initial_loss: float | None = None
    """The loss of the first weights on a few training batches, by which divergence is judged."""
    checksums: dict[str, str] = {}
    """A hash of each of the run's own files that has no checksum inside, by its relative path."""

    @field_validator("parts")
    @classmethod
    def _whole(cls, parts: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        return {key: dict(_Origin.model_validate(each)) for key, each in parts.items()}

    @classmethod
    def read(cls, file: Path) -> "Manifest":
        try:
            return cls.model_validate(upgraded("run", json.loads(file.read_bytes()), file))
        except (OSError, ValueError, RecursionError) as error:
            raise PlaitError(
                "is damaged, or is not a Plait run's manifest. Restore it, or use another folder.",
                file=file,
            ) from error

    def write(self, file: Path) -> None:
        write_text(file, self.model_dump_json(indent=2) + "\n")

    @property
    def owners(self) -> dict[str, str]:
        return {key: part["package"] for key, part in self.parts.items()}

    def require_plugins(self, file: Path) -> None:
        for key, used in self.parts.items():
            kind, name = key.split("/", 1)
            try:
                # Local code may come back under another file's name, or as a package.
                local = used["version"] == "local"
                registry().find(
                    kind, name if local else f"{used['package']}:{name}", prefer=used["package"]
                )
            except PlaitError as error:
                raise PlaitError(_missing(kind, name, used), file=file) from error


class _Origin(BaseModel):
    package: str
    version: str
    source: str | None


def _missing(kind: str, name: str, used: dict[str, Any]) -> str:
    package, needs = used["package"], f"this run needs the {kind} {name!r}"
    if used["version"] == "local":
        file = "FILE" if package == "local" else package
        return f"{needs}, which came from local code. Add --plugin {file}.py, or plait.register it."
    causes = [failure.cause for failure in registry().failures if failure.owner == package]
    state = f"failed to load ({causes[0]}). Mend it" if causes else "is not installed. Install it"
    return f"{needs} from the package {package} {used['version']}, which {state} and try again."
