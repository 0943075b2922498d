"""The `tokenizers` library, before and after the change of API in its version 1."""

import json
from collections.abc import Sequence
from typing import Any


class Engine:
    """Runs the content of a tokenizer.json."""

    def __init__(self, specification: dict[str, Any]) -> None:
        import tokenizers

        loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(specification))
        self.tokenizer = loaded.compile() if hasattr(loaded, "compile") else loaded

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch(list(texts), add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.tokenizer.decode(ids, skip_special_tokens=False))

    def ids(self) -> dict[str, int]:
        return dict(self.tokenizer.get_vocab())


def added_token(id_: int, content: str, **flags: object) -> dict[str, Any]:
    """An entry of a tokenizer.json's `added_tokens`. It is special unless `flags` say otherwise."""
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": id_, "content": content, "special": True, **off, **flags}
