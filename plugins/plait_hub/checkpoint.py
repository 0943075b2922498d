"""A checkpoint's files, in a folder or on the Hugging Face Hub."""

import json
from functools import cache, cached_property
from pathlib import Path, PureWindowsPath
from typing import Any

from plait import PlaitError
from plait.errors import explain

SCHEME = "hf:"
CONFIG = "config.json"
GIVE_A_FOLDER = (
    "Or download its config.json, tokenizer and weights elsewhere, and give their folder: "
    "hf:path/to/folder."
)

Config = dict[str, Any]


class NotCached(PlaitError):
    """Offline, the cache neither has a file nor knows that the checkpoint lacks it."""


class Checkpoint:
    """`source` is a folder, or `hf:` and a folder or a name. A name may end in `@revision`.

    Attributes:
        unknown_fields: by file, the fields read so far whose meaning Plait does not know.
    """

    def __init__(self, source: str) -> None:
        self.source, self.name = source, source.removeprefix(SCHEME)
        home = self.name.startswith("~/")
        self._path = Path(self.name).expanduser() if home else Path(self.name)
        self._local = bool(self.name) and self._path.is_dir()
        self.unknown_fields: dict[str, list[str]] = {}

    @cached_property
    def folder(self) -> Path:
        """Where the files are. Those of the Hub arrive in it as they are asked for."""
        if self._local:
            return self._path.absolute()
        repository, _, revision = self.name.partition("@")
        if not repository or repository[0] in "./~" or repository.count("/") > 1:
            raise self.error("no such folder. Name a checkpoint's folder, or hf:OWNER/MODEL.")
        if (config := _fetch(repository, revision or "main", CONFIG)) is None:
            raise self.error(f"has no {CONFIG}, so it is no model of the transformers library.")
        return config.parent

    @cached_property
    def config(self) -> Config:
        config = self.json(CONFIG)
        if not isinstance(config, dict):
            raise self.error(f"has no {CONFIG}. Name a folder that `save_pretrained` wrote.")
        return config

    def find(self, name: str) -> Path | None:
        """A file, if the checkpoint has it. The name may come from another of its files."""
        path = PureWindowsPath(name)  # which knows both kinds of slash
        if path.anchor or ".." in path.parts:
            raise self.error(f"names {name!r}, which lies outside it. Choose another checkpoint.")
        if self._local:
            return self.folder / name if (self.folder / name).is_file() else None
        # The folder is named for its commit, so all files come from the same one.
        return _fetch(self.name.partition("@")[0], self.folder.name, name)

    def find_alternative(self, name: str) -> Path | None:
        """Like `find`, for a file that another can replace. Offline, it need not be cached."""
        try:
            return self.find(name)
        except NotCached:
            return None

    def need(self, name: str) -> Path:
        if (file := self.find(name)) is None:
            raise self.error(f"has no {name}. Add it to the checkpoint, or choose another.")
        return file

    def json(self, name: str) -> Any:
        """A file's content, or None if there is no such file."""
        if (file := self.find(name)) is None:
            return None
        try:
            return json.loads(file.read_bytes())
        except (OSError, ValueError, RecursionError) as error:
            raise damaged(file, error) from error

    def fields(self, name: str) -> Config:
        """The content of a file that holds a JSON object. Empty if there is no such file."""
        content = self.json(name)
        if not isinstance(content, dict | None):
            raise damaged(self.need(name), ValueError("it holds no JSON object"))
        return content or {}

    def error(self, message: str) -> PlaitError:
        return PlaitError(message, file=self.source)


def damaged(file: Path, error: Exception) -> PlaitError:
    return PlaitError(
        f"is damaged, or only a Git LFS pointer ({explain(error):.200}). Download it again.",
        file=file,
    )


@cache
def _fetch(repository: str, revision: str, name: str) -> Path | None:
    """The network is used only for a file that the cache neither has nor knows to be absent."""
    import huggingface_hub as hub

    known = None
    try:
        known = hub.try_to_load_from_cache(repository, name, revision=revision)
        if known is None:
            known = hub.hf_hub_download(repository, name, revision=revision)
    except Exception as error:  # The kinds differ with the library's version and its HTTP client.
        cause = error.__cause__ or error
        absent = getattr(getattr(cause, "response", None), "status_code", None) == 404
        if name == CONFIG or not (absent or hub.constants.HF_HUB_OFFLINE):
            raise PlaitError(
                f"is no folder, and its {name} cannot be downloaded ({explain(cause):.200}). Check "
                f"the name and the network, and log in if the model is private. {GIVE_A_FOLDER}",
                file=SCHEME + repository,
            ) from error
        if not absent:
            raise NotCached(
                f"the Hub is offline (HF_HUB_OFFLINE), and the cache does not say whether this "
                f"checkpoint has a {name}. Open it once with the network on. If the cache holds "
                "all of its files, give the folder of its snapshot there: hf:path/to/folder.",
                file=SCHEME + repository,
            ) from error
    return Path(known) if isinstance(known, str) else None
