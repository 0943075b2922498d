"""Finds the files of shipped corpora: in $PLAIT_DATA, in the cache, or by download."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from plait.data.cache import locked
from plait.data.lines import COMPRESSION_SUFFIXES, open_decompressed
from plait.errors import PlaitError, explain, suggest
from plait.files import atomic, cache_folder
from plait.messages import notice

PREFIX = "corpus:"
TIMEOUT = 30
"""Seconds without a response after which a download fails."""


def locate(file: str | os.PathLike[str]) -> Path:
    """Return the path of `file`. A name such as `corpus:multi30k/train.de` is found or fetched."""
    if not (isinstance(file, str) and file.startswith(PREFIX)):
        return Path(file)
    shipped = ShippedFile.named(file)
    return shipped.provided() or shipped.fetched()


@dataclass(frozen=True)
class ShippedFile:
    """One file of a shipped corpus."""

    corpus: str
    name: str
    urls: tuple[str, ...]
    """Downloads that are concatenated to make the file. With none, users must provide it."""
    sha256: str
    """The hash of the uncompressed bytes, so that a compressed copy is accepted too."""

    @classmethod
    def named(cls, reference: str) -> "ShippedFile":
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        from plait.registry.catalog import registry

        corpus, _, name = reference.removeprefix(PREFIX).rpartition("/")
        corpora = registry().corpora()
        if corpus not in corpora:
            raise PlaitError(f"no corpus is named {corpus!r}. {suggest(corpus, corpora)}")
        try:
            files = YAML(typ="base").load(corpora[corpus])["files"]
            if name not in files:
                raise PlaitError(f"the corpus {corpus} has no {name!r}. {suggest(name, files)}")
            url = files[name].get("url") or []
            urls = (url,) if isinstance(url, str) else tuple(url)
            return cls(corpus, name, urls, files[name]["sha256"].lower())
        except (YAMLError, AttributeError, KeyError, TypeError) as error:
            raise PlaitError(
                f"must list its `files`, each with a `url` and a `sha256` ({explain(error)}).",
                file=corpora[corpus],
            ) from error

    def provided(self) -> Path | None:
        """Return the copy in $PLAIT_DATA, if any. Raise if it differs from the published file."""
        if not (folder := os.environ.get("PLAIT_DATA")):
            return None
        plain = Path(folder).expanduser() / self.corpus / self.name
        copies = (Path(f"{plain}{suffix}") for suffix in ("", *COMPRESSION_SUFFIXES))
        path = next(filter(Path.is_file, copies), None)
        if path and (found := _checksum(path)) != self.sha256:
            raise PlaitError(
                f"is not the {self.name} of {self.corpus}: its SHA-256 is {found}, not "
                f"{self.sha256}. Replace it with {self._source()}, or name it by its "
                "path in `data` to use it as a corpus of your own.",
                file=path,
            )
        return path

    def fetched(self) -> Path:
        """Return the cached copy, after downloading it if it is missing or damaged."""
        path = cache_folder() / "downloads" / self.corpus / self.name
        with locked(path):
            if not self._is_at(path):
                if not self.urls:
                    raise PlaitError(
                        f"{self.name} of {self.corpus} has no download. Use other text "
                        "(`data.train.path=FILE`, or `data=NAME` from `plait list corpora`), or "
                        f"save a copy as {self._place()}."
                    )
                notice(f"Downloading {self.name} of {self.corpus} from {self._source()}")
                with atomic(path) as partial:
                    self._download(partial)
        return path

    def _is_at(self, path: Path) -> bool:
        try:
            return _checksum(path) == self.sha256
        except PlaitError:
            return False

    def _download(self, path: Path) -> None:
        from pooch import HTTPDownloader

        # `pooch.retrieve` would hash the bytes as served, but `sha256` is of the uncompressed ones.
        download = HTTPDownloader(timeout=TIMEOUT, chunk_size=1 << 16)
        with path.open("wb") as copy:
            try:
                for url in self.urls:
                    download(url, copy, None)
            except (OSError, ValueError) as error:
                raise self._failure(explain(error)) from error
        if not self._is_at(path):
            raise self._failure("the download is incomplete, or has the wrong SHA-256")

    def _failure(self, cause: str) -> PlaitError:
        return PlaitError(
            f"{self.name} of {self.corpus} could not be downloaded ({cause}). "
            f"Try again, or save {self._source()} as {self._place()}."
        )

    def _source(self) -> str:
        if len(self.urls) > 1:
            return f"the {len(self.urls)} files {self.urls[0]} to {self.urls[-1]} (joined)"
        return self.urls[0] if self.urls else "the original"

    def _place(self) -> str:
        """Say where the user can put a copy of the file."""
        folder = os.environ.get("PLAIT_DATA")
        place = Path(folder or "FOLDER") / self.corpus / self.name
        return str(place) if folder else f"{place} and set PLAIT_DATA=FOLDER"


def _checksum(path: Path) -> str:
    with open_decompressed(path) as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
