"""What the exporters share: checks on the run, file writing, and exporting the tokenizer."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from plait import PlaitError, notice
from plait.errors import explain
from plait.interfaces import File, Options, RunContext, Tokenizer

Files = dict[str, object]
"""File contents by name: bytes, or a value to write as JSON."""

METADATA_FILE = "plait.json"
"""The file with what a program needs to know besides the model and the tokenizer."""


def require(extra: str, *libraries: str) -> None:
    for library in libraries:
        try:
            import_module(library)
        except ImportError as error:
            raise PlaitError(
                f"exporting to {extra} needs the {library} library ({explain(error)}). "
                f"Run `pip install 'plait-nlp[{extra}]'`."
            ) from error


def check_exportable(run: RunContext, runtime: str, tasks: tuple[str, ...]) -> None:
    """Raise an error if the task is not among `tasks`, or if the run depends on other runs."""
    if run.task.exported_as not in tasks:
        raise PlaitError(
            f"the task {run.task.name} cannot be exported to {runtime}, which supports "
            f"{', '.join(tasks)}. `plait list exporter` shows the other formats."
        )
    for section in ("combine", "features"):
        if getattr(run.recipe.options, section) is not None:
            raise PlaitError(
                f"this run's `{section}` uses another run, but an export to {runtime} holds one "
                f"model. Export a run without `{section}`."
            )


@contextmanager
def on_cpu(run: RunContext) -> Iterator[None]:
    """Move the model to the CPU for the duration, where exports are checked in plain float32."""
    try:
        run.model.cpu()
        yield
    finally:
        run.model.to(run.device)


def as_json(content: object) -> str:
    return json.dumps(content, ensure_ascii=False, indent=2) + "\n"


def write_files(folder: Path, files: Mapping[str, object]) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(
            content if isinstance(content, bytes) else as_json(content).encode()
        )


Template = list[int | str]
"""The ids of special tokens, with "A" and "B" where the texts go."""


class TokenizerExport:
    """A tokenizer as a tokenizer.json, a SentencePiece model, or a vocabulary with splitting rules.

    Attributes:
        tokenizer_json: the tokenizer.json, if there is one. It adds no special tokens.
        tokens: a unique string for each id, as the tokenizer's own file writes it.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        if tokenizer.backward:
            raise PlaitError(
                "`tokenizer.backward` cannot be exported, as other tools do not reverse tokens. "
                "Train without it."
            )
        self.tokenizer = tokenizer
        self.tokenizer_json = _tokenizer_json(tokenizer)
        size = tokenizer.vocabulary.size
        if self.tokenizer_json is None:
            by_id = dict(enumerate(tokenizer.pieces(range(size))))
        else:
            by_id = _tokens_by_id(self.tokenizer_json)
        # The embedding matrix can have unused rows. Special tokens win any clash of names.
        ids: dict[str, int] = {}
        for id_ in [*sorted(tokenizer.vocabulary.control), *sorted(by_id)]:
            ids.setdefault(by_id[id_], id_)
        names = {id_: token for token, id_ in ids.items()}
        self.tokens = [names.get(id_, f"<unused {id_}>") for id_ in range(size)]
        if self.tokenizer_json is not None:  # Make the unused ids decode to nothing.
            unused = [_special_token(id_, self.tokens[id_]) for id_ in range(max(by_id) + 1, size)]
            self.tokenizer_json["added_tokens"] = [*self.tokenizer_json["added_tokens"], *unused]

    def files(self, prefix: str = "") -> Files:
        if self.tokenizer_json is not None:
            return {f"{prefix}tokenizer.json": self.tokenizer_json}
        if hasattr(self.tokenizer, "as_sentencepiece"):
            return {f"{prefix}tokenizer.spm": self.tokenizer.as_sentencepiece()[0]}
        notice(
            f"A tokenizer.json cannot express the `{self.tokenizer.name}` tokenizer, so the "
            f"export has its vocabulary, and its options in {METADATA_FILE}. Your program must "
            "split text in the same way."
        )
        return {}

    def metadata(self) -> dict[str, Any]:
        """Return the tokenizer's type, and its options unless it has a file of its own."""
        if self.tokenizer_json is not None or hasattr(self.tokenizer, "as_sentencepiece"):
            return {"type": self.tokenizer.name}
        rules: dict[str, Any] = getattr(self.tokenizer, "splitting_rules", dict)()
        return _without_files(self.tokenizer.options) | rules

    def templates(self) -> dict[str, Template]:
        return {"single": self._template([0]), "pair": self._template([0], [0])}

    def configure_batching(self, max_length: int | None) -> None:
        """Make the tokenizer.json add special tokens, pad and truncate as Plait does."""
        if self.tokenizer_json is None:
            return
        single, pair = self.templates().values()
        special = {self.tokens[each]: each for each in pair if isinstance(each, int)}
        pad = self.tokenizer.vocabulary.pad
        side = self.tokenizer.truncation_side.capitalize()
        truncation = {
            "direction": side,
            "max_length": max_length,
            "strategy": "LongestFirst",
            "stride": 0,
        }
        self.tokenizer_json |= {
            "truncation": truncation if max_length else None,
            "padding": {
                "strategy": "BatchLongest",
                "direction": "Right",
                "pad_to_multiple_of": None,
                "pad_id": pad,
                "pad_type_id": 0,
                "pad_token": self.tokens[pad],
            },
            "post_processor": {
                "type": "TemplateProcessing",
                "single": [self._template_item(each, 0) for each in single],
                "pair": [
                    self._template_item(each, int(n >= len(single))) for n, each in enumerate(pair)
                ],
                "special_tokens": {
                    token: {"id": token, "ids": [id_], "tokens": [token]}
                    for token, id_ in special.items()
                },
            },
        }

    def _template(self, *texts: Sequence[int]) -> Template:
        ids, sequence_ids = self.tokenizer.frame(*texts)
        return [
            id_ if text is None else "AB"[text] for id_, text in zip(ids, sequence_ids, strict=True)
        ]

    def _template_item(self, item: int | str, segment: int) -> dict[str, Any]:
        if isinstance(item, str):
            return {"Sequence": {"id": item, "type_id": segment}}
        return {"SpecialToken": {"id": self.tokens[item], "type_id": segment}}


def _tokenizer_json(tokenizer: Tokenizer) -> dict[str, Any] | None:
    if hasattr(tokenizer, "as_tokenizer_json"):
        with suppress(PlaitError):  # Raised if the format cannot express the tokenizer.
            return {**tokenizer.as_tokenizer_json(), "post_processor": None}
    return None


def _without_files(options: Options) -> dict[str, Any]:
    """Return the options, except for those that hold local paths."""
    kept = options.dump()
    for name, value in options:
        field = type(options).model_fields.get(name)
        if field is not None and _is_file(field.rebuild_annotation()):
            del kept[name]
        elif isinstance(value, Options):
            kept[name] = _without_files(value)
        elif isinstance(value, list) and all(isinstance(each, Options) for each in value):
            kept[name] = list(map(_without_files, value))
    return kept


def _is_file(annotation: object) -> bool:
    return annotation == get_args(File)[1] or any(map(_is_file, get_args(annotation)))


def _special_token(id_: int, token: str) -> dict[str, Any]:
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id_, "content": token, "special": True, **off}


def _tokens_by_id(tokenizer_json: dict[str, Any]) -> dict[int, str]:
    vocabulary = tokenizer_json["model"]["vocab"]
    if isinstance(vocabulary, dict):
        tokens = {id_: token for token, id_ in vocabulary.items()}
    else:  # A unigram model lists its tokens with their scores.
        tokens = {id_: token for id_, (token, _) in enumerate(vocabulary)}
    return tokens | {each["id"]: each["content"] for each in tokenizer_json["added_tokens"]}
