"""What the exporters share."""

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
"""By name: bytes, or else JSON."""

NOTES = "plait.json"
"""What a program needs to know besides the model and the tokenizer."""


def require(extra: str, *libraries: str) -> None:
    for library in libraries:
        try:
            import_module(library)
        except ImportError as error:
            raise PlaitError(
                f"exporting to {extra} needs the {library} library ({explain(error)}). "
                f"Run `pip install 'plait-nlp[{extra}]'`."
            ) from error


def refuse_run(run: RunContext, runtime: str, tasks: tuple[str, ...]) -> None:
    """Refuse a task that is not among `tasks`, and a run whose answers need other runs."""
    if run.task.name not in tasks:
        raise PlaitError(
            f"the task {run.task.name} cannot be exported to {runtime}, which serves "
            f"{', '.join(tasks)}. `plait list exporter` gives the other formats."
        )
    for section in ("combine", "features"):
        if getattr(run.recipe.options, section) is not None:
            raise PlaitError(
                f"this run's `{section}` draws on another run, and an export to {runtime} holds "
                "one model. Export a run that has none."
            )


@contextmanager
def on_cpu(run: RunContext) -> Iterator[None]:
    """Where the other runtimes are checked, and where arithmetic is plain float32."""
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


Frame = list[int | str]
"""The ids of control tokens, with "A" and "B" where the texts go."""

SENTENCEPIECE_PRIVATE = (
    "input",
    "model_prefix",
    "normalization_rule_tsv",
    "seed_sentencepieces_file",
    "self_test_data",
)


class Portable:
    """A tokenizer.json, a SentencePiece model, or else a vocabulary and the rule that splits text.

    Attributes:
        specification: the tokenizer.json, if there is one. It adds no control token.
        tokens: by id, all different, spelt as the tokenizer's own file spells them.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        if tokenizer.backward:
            raise PlaitError(
                "no other tool reverses tokens as `tokenizer.backward` does. Train without it."
            )
        self.tokenizer = tokenizer
        self.specification = _specification(tokenizer)
        size = tokenizer.vocabulary.size
        if self.specification is None:
            spelt = dict(enumerate(tokenizer.pieces(range(size))))
        else:
            spelt = _tokens(self.specification)
        # A table may have rows that no token uses. The control tokens have first claim to a name.
        ids: dict[str, int] = {}
        for id_ in [*sorted(tokenizer.vocabulary.control), *sorted(spelt)]:
            ids.setdefault(spelt[id_], id_)
        names = {id_: token for token, id_ in ids.items()}
        self.tokens = [names.get(id_, f"<unused {id_}>") for id_ in range(size)]
        if self.specification is not None:  # so that these decode, to nothing
            spare = [_special(id_, self.tokens[id_]) for id_ in range(max(spelt) + 1, size)]
            self.specification["added_tokens"] = [*self.specification["added_tokens"], *spare]

    def files(self, prefix: str = "") -> Files:
        if self.specification is not None:
            return {f"{prefix}tokenizer.json": self.specification}
        if hasattr(self.tokenizer, "as_sentencepiece"):
            return {f"{prefix}tokenizer.spm": _without_corpus(self.tokenizer.as_sentencepiece()[0])}
        notice(
            f"A tokenizer.json cannot express the `{self.tokenizer.name}` tokenizer, so the export "
            f"has its vocabulary, and its options in {NOTES}. Split text as it does."
        )
        return {}

    def notes(self) -> dict[str, Any]:
        """The tokenizer's type, and its options unless a file of its own says it all."""
        if self.specification is not None or hasattr(self.tokenizer, "as_sentencepiece"):
            return {"type": self.tokenizer.name}
        rules = getattr(self.tokenizer, "splitting_rules", dict)()
        return _without_files(self.tokenizer.options) | rules

    def frames(self) -> dict[str, Frame]:
        return {"single": self._frame([0]), "pair": self._frame([0], [0])}

    def frame_batches(self, longest: int | None) -> None:
        """Have the tokenizer.json add control tokens, pad, and cut to `longest` as Plait does."""
        if self.specification is None:
            return
        single, pair = self.frames().values()
        controls = {self.tokens[each]: each for each in pair if isinstance(each, int)}
        pad = self.tokenizer.vocabulary.pad
        side = self.tokenizer.truncation_side.capitalize()
        cut = {"direction": side, "max_length": longest, "strategy": "LongestFirst", "stride": 0}
        self.specification |= {
            "truncation": cut if longest else None,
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
                "single": [self._item(each, 0) for each in single],
                "pair": [self._item(each, int(n >= len(single))) for n, each in enumerate(pair)],
                "special_tokens": {
                    token: {"id": token, "ids": [id_], "tokens": [token]}
                    for token, id_ in controls.items()
                },
            },
        }

    def _frame(self, *texts: Sequence[int]) -> Frame:
        ids, owners = self.tokenizer.frame(*texts)
        return [id_ if text is None else "AB"[text] for id_, text in zip(ids, owners, strict=True)]

    def _item(self, item: int | str, segment: int) -> dict[str, Any]:
        if isinstance(item, str):
            return {"Sequence": {"id": item, "type_id": segment}}
        return {"SpecialToken": {"id": self.tokens[item], "type_id": segment}}


def _specification(tokenizer: Tokenizer) -> dict[str, Any] | None:
    if hasattr(tokenizer, "as_tokenizer_json"):
        with suppress(PlaitError):  # which says that the format cannot express it
            return {**tokenizer.as_tokenizer_json(), "post_processor": None}
    return None


def _without_files(options: Options) -> dict[str, Any]:
    """Return the options, less those that name files on this machine."""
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


def _without_corpus(serialized: bytes) -> bytes:
    """A SentencePiece model records its training files, and may keep sentences from them."""
    require("sentencepiece", "google.protobuf")
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    model = ModelProto.FromString(serialized)
    for message in (model, model.trainer_spec, model.normalizer_spec, model.denormalizer_spec):
        for field, _ in message.ListFields():
            if field.name in SENTENCEPIECE_PRIVATE:
                message.ClearField(field.name)
    model.DiscardUnknownFields()  # later versions of the library no longer name `self_test_data`
    return bytes(model.SerializeToString())


def _special(id_: int, token: str) -> dict[str, Any]:
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id_, "content": token, "special": True, **off}


def _tokens(specification: dict[str, Any]) -> dict[int, str]:
    vocabulary = specification["model"]["vocab"]
    if isinstance(vocabulary, dict):
        tokens = {id_: token for token, id_ in vocabulary.items()}
    else:  # a unigram model lists its tokens with their scores
        tokens = {id_: token for id_, (token, _) in enumerate(vocabulary)}
    return tokens | {each["id"]: each["content"] for each in specification["added_tokens"]}
