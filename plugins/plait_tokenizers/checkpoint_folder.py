"""The tokenizer in a folder that the transformers library wrote, as a tokenizer.json's content.

Older checkpoints have only BERT's vocab.txt, or GPT-2's vocab.json and merges.txt.
"""

import json
from pathlib import Path
from typing import Any

from plait import PlaitError
from plait_tokenizers.engine import added_token
from plait_tokenizers.roles import MASKS, USUAL_NAMES

Json = dict[str, Any]
FILES = ("tokenizer.json", "vocab.txt", "merges.txt")
"""Any one of these shows such a folder."""
PLAIN = ("Bert", "DistilBert", "Electra", "GPT2", "Roberta")
"""The tokenizer classes that do nothing to text but what their vocabulary files say."""
SPECIAL = {"[UNK]", "<unk>", *MASKS}.union(*USUAL_NAMES.values())
BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read(folder: Path) -> Json:
    config = _json(folder / "tokenizer_config.json")
    specification = _json(folder / "tokenizer.json") or _from_vocabulary(folder, config)
    # Where the two files disagree, transformers follows the configuration.
    normalizer, splitter = (specification.get(key) or {} for key in ("normalizer", "pre_tokenizer"))
    if normalizer.get("type") == "BertNormalizer":
        normalizer |= {ours: config[key] for key, ours in BERT_SETTINGS.items() if key in config}
    if splitter.get("type") == "ByteLevel" and config.get("add_prefix_space") is not None:
        splitter["add_prefix_space"] = config["add_prefix_space"]
    return specification


def _from_vocabulary(folder: Path, config: Json) -> Json:
    kind = config.get("tokenizer_class") or _json(folder / "config.json").get("tokenizer_class")
    if kind and kind.removesuffix("Fast").removesuffix("Tokenizer") not in PLAIN:
        raise PlaitError(
            f"has no tokenizer.json, and its {kind} splits text by code of its own, which Plait "
            "lacks. Choose a checkpoint that has a tokenizer.json."
        )
    specification = (_word_pieces if (folder / "vocab.txt").is_file() else _byte_pairs)(folder)
    ids = specification["model"]["vocab"]
    added = {
        id_: added_token(id_, token, special=token in SPECIAL)
        for token, id_ in _json(folder / "added_tokens.json").items()
    }
    added |= {ids[token]: added_token(ids[token], token) for token in SPECIAL & ids.keys()}
    for id_, token in config.get("added_tokens_decoder", {}).items():
        added[int(id_)] = added_token(int(id_), **token)
    return {"version": "1.0", "added_tokens": [added[id_] for id_ in sorted(added)]} | specification


def _word_pieces(folder: Path) -> Json:
    ids = {token: id_ for id_, token in enumerate(_lines(folder / "vocab.txt"))}
    steps = {"clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    return {
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **steps},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _framing("BertProcessing", "[CLS]", "[SEP]", ids),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }


def _byte_pairs(folder: Path) -> Json:
    ids = json.loads((folder / "vocab.json").read_bytes())
    merges = [line for line in _lines(folder / "merges.txt") if not line.startswith("#version")]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    framing = _framing("RobertaProcessing", "<s>", "</s>", ids) if "<mask>" in ids else {}
    return {
        "pre_tokenizer": dict(byte_level),
        "post_processor": byte_level | framing,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


def _framing(kind: str, start: str, end: str, ids: dict[str, int]) -> Json:
    return {"type": kind, "cls": [start, ids[start]], "sep": [end, ids[end]]}


def _lines(file: Path) -> list[str]:
    # Not `splitlines`: Chinese BERT has U+2028 as a token.
    return file.read_text("utf-8-sig").removesuffix("\n").split("\n")


def _json(file: Path) -> Json:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}
