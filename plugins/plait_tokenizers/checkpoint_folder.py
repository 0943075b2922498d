"""The tokenizer in a folder that the transformers library wrote, as a tokenizer.json's content.

Older checkpoints have only BERT's vocab.txt, or GPT-2's vocab.json and merges.txt.
"""

import json
from pathlib import Path
from typing import Any, Literal

from plait import PlaitError
from plait_tokenizers.base import added_token
from plait_tokenizers.special_tokens import MASKS, USUAL_NAMES, templates

Json = dict[str, Any]
FILES = ("tokenizer.json", "vocab.txt", "merges.txt")
"""Any one of these shows such a folder."""
PLAIN = ("Bert", "DistilBert", "Electra", "GPT2", "Roberta")
"""The tokenizer classes that do nothing to text but what their vocabulary files say."""
GENERIC = ("PreTrained", "TokenizersBackend")
"""The classes that run a tokenizer.json as it is, whatever tokenizer_config.json says."""
FRAMINGS = {
    **dict.fromkeys(["Bert", "DistilBert", "Electra"], "BertProcessing"),
    **dict.fromkeys(["Roberta", "XLMRoberta"], "RobertaProcessing"),
}
"""The classes that put the configured `cls_token` and `sep_token` around a text."""
ROLES = {
    "pad": ("pad_token",),
    "bos": ("cls_token", "bos_token"),
    "eos": ("sep_token", "eos_token"),
    "mask": ("mask_token",),
}
CONTROL_FIELDS = ("unk_token", *(field for fields in ROLES.values() for field in fields))
SPECIAL = {"[UNK]", "<unk>", *MASKS}.union(*USUAL_NAMES.values())
BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read(folder: Path) -> tuple[Json, Json]:
    """The content of a tokenizer.json that acts as the folder's files do, and their settings."""
    config, model = _json(folder / "tokenizer_config.json"), _json(folder / "config.json")
    if "added_tokens_decoder" not in config:  # which replaces the two older files
        config |= _json(folder / "special_tokens_map.json")
    named_class = config.get("tokenizer_class") or model.get("tokenizer_class") or ""
    kind = named_class.removesuffix("Fast").removesuffix("Tokenizer")
    specification = _json(folder / "tokenizer.json")
    if not specification and kind and kind not in PLAIN:
        raise PlaitError(
            f"has no tokenizer.json, and its {named_class} splits text by code of its own, which "
            "Plait lacks. Choose a checkpoint that has a tokenizer.json."
        )
    specification = specification or _from_vocabulary(folder, config)
    _add_tokens(specification, config, _json(folder / "added_tokens.json"))
    if kind not in GENERIC:
        _configure(specification, config, kind)
    unframed = kind in GENERIC or model.get("model_type") == "gpt2"
    if model and unframed and not specification.get("post_processor"):
        specification["post_processor"] = {"type": "Sequence", "processors": []}
    if _json(folder / "sentence_bert_config.json").get("do_lower_case"):
        _lowercase(specification)
    return specification, config


def unusual_roles(specification: Json, config: Json) -> dict[str, str]:
    """By role, the control tokens that the settings name and that their spelling does not show."""
    ids = _ids(specification)
    named = {
        role: next(filter(None, (_content(config.get(field)) for field in fields)), "")
        for role, fields in ROLES.items()
    }
    usual = {*SPECIAL, _content(config.get("unk_token"))}
    return {role: token for role, token in named.items() if token in ids and token not in usual}


def markers(specification: Json, config: Json) -> list[str]:
    """The special tokens that have no role as control tokens, and so are there to be typed."""
    if config.get("split_special_tokens"):
        return []
    control = SPECIAL | {_content(config.get(field)) for field in CONTROL_FIELDS}
    _, pair = templates(specification.get("post_processor") or {})
    return [
        token["content"]
        for token in specification.get("added_tokens") or []
        if token.get("special") and token["content"] not in control and token["id"] not in pair
    ]


def truncation_side(specification: Json, config: Json) -> Literal["right", "left"]:
    stored = (specification.get("truncation") or {}).get("direction", "right").lower()
    side = config.get("truncation_side", stored)
    if side not in ("right", "left"):
        raise PlaitError(f"its `truncation_side` is {side!r}. Change it to right or left.")
    return "left" if side == "left" else "right"


def _configure(specification: Json, config: Json, kind: str) -> None:
    """Where tokenizer_config.json and tokenizer.json disagree, transformers follows the first."""
    normalizer, splitter = (specification.get(key) or {} for key in ("normalizer", "pre_tokenizer"))
    if normalizer.get("type") == "BertNormalizer":
        normalizer |= {ours: config[key] for key, ours in BERT_SETTINGS.items() if key in config}
    if kind == "T5" and splitter.get("type") == "Metaspace":  # a space alone is never a token
        steps = [{"type": "WhitespaceSplit"}, splitter]
        specification["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    if (prefix_space := config.get("add_prefix_space")) is not None:
        if splitter.get("type") == "ByteLevel":
            splitter["add_prefix_space"] = prefix_space
        for step in splitter.get("pretokenizers", [splitter]):
            if kind == "XLMRoberta" and step.get("type") == "Metaspace" and not prefix_space:
                step.pop("add_prefix_space", None)
                step["prepend_scheme"] = "never"
    ids = _ids(specification)
    unk, start, end = (_content(config.get(f"{role}_token")) for role in ("unk", "cls", "sep"))
    if FRAMINGS.get(kind) == "BertProcessing" and unk in ids:
        specification["model"]["unk_token"] = unk
    single, _ = templates(specification.get("post_processor") or {})
    if kind in FRAMINGS and {start, end} <= ids.keys() and single != [ids[start], "A", ids[end]]:
        specification["post_processor"] = _framing(FRAMINGS[kind], start, end, ids)


def _lowercase(specification: Json) -> None:
    normalizer = specification.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer] if normalizer else [])
    if not any(step.get("lowercase") or step["type"] == "Lowercase" for step in steps):
        steps = [{"type": "Lowercase"}, *steps]
        specification["normalizer"] = {"type": "Sequence", "normalizers": steps}


def _add_tokens(specification: Json, config: Json, older: Json) -> None:
    """Add the tokens that the settings, or `older` (added_tokens.json), list and the file lacks."""
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    extra = [*(extra.values() if isinstance(extra, dict) else extra)]
    extra += [
        token
        for field, token in config.items()
        if field.endswith("_token") and field not in CONTROL_FIELDS and _content(token)
    ]
    control = [config[field] for field in CONTROL_FIELDS if config.get(field)]
    special = SPECIAL | set(map(_content, [*extra, *control]))
    added = {token["id"]: token for token in specification.get("added_tokens") or []}
    before = dict(added)
    if "added_tokens_decoder" in config:
        listed = {int(id_): token for id_, token in config["added_tokens_decoder"].items()}
        for id_, token in listed.items():
            added[id_] = added.get(id_, {}) | _entry(id_, token)
    else:
        for token, id_ in older.items():
            flags = {"special": token in special, "normalized": token not in special}
            added.setdefault(id_, added_token(id_, token, **flags))
    ids = _ids(specification) | {token["content"]: id_ for id_, token in added.items()}
    for token in [*(each for each in control if _content(each) in ids), *extra]:
        if _content(token) not in ids:
            ids[_content(token)] = max(ids.values()) + 1
        id_ = ids[_content(token)]
        added.setdefault(id_, _entry(id_, token) | {"special": True})
    if added != before:
        specification["added_tokens"] = [added[id_] for id_ in sorted(added)]


def _entry(id_: int, token: str | Json) -> Json:
    if isinstance(token, str):
        return added_token(id_, token)
    return added_token(id_, **{key: value for key, value in token.items() if key != "__type"})


def _content(token: object) -> str:
    """A token's text, which the settings give alone or in a mapping. Empty for anything else."""
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else ""


def _ids(specification: Json) -> dict[str, int]:
    vocab = specification["model"]["vocab"]
    ids = vocab if isinstance(vocab, dict) else {token: n for n, (token, _) in enumerate(vocab)}
    return ids | {each["content"]: each["id"] for each in specification.get("added_tokens") or []}


def _from_vocabulary(folder: Path, config: Json) -> Json:
    if (folder / "vocab.txt").is_file():
        specification = _word_pieces(folder, config)
    else:
        specification = _byte_pairs(folder)
    ids = specification["model"]["vocab"]
    added = [added_token(ids[token], token) for token in sorted(SPECIAL & ids.keys(), key=ids.get)]
    return {"version": "1.0", "added_tokens": added} | specification


def _word_pieces(folder: Path, config: Json) -> Json:
    ids = {token: id_ for id_, token in enumerate(_lines(folder / "vocab.txt"))}
    unk, start, end = (
        _content(config.get(f"{role}_token")) or f"[{role.upper()}]"
        for role in ("unk", "cls", "sep")
    )
    steps = {"clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    return {
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **steps},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _framing("BertProcessing", start, end, ids),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": unk,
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
