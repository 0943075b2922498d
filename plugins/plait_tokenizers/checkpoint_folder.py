"""Reads the tokenizer files of a transformers checkpoint into one tokenizer.json.

Older checkpoints have only BERT's vocab.txt, or GPT-2's vocab.json and merges.txt.
"""

import json
from pathlib import Path
from typing import Any, Literal

from plait import PlaitError
from plait.interfaces import ChatTemplate
from plait_tokenizers import decoder_classes
from plait_tokenizers.base import added_token
from plait_tokenizers.special_tokens import COMMON_NAMES, MASKS, parse_templates

Json = dict[str, Any]
FILES = ("tokenizer.json", "vocab.txt", "merges.txt")
"""A folder with any one of these files holds a Hugging Face tokenizer."""
VOCAB_ONLY_CLASSES = (
    "Bart",
    "Bert",
    "DistilBert",
    "Electra",
    "GPT2",
    "GPTNeoX",
    "Qwen2",
    "MPNet",
    "Roberta",
)
"""The tokenizer classes that their vocabulary files describe completely."""
GENERIC_CLASSES = ("PreTrained", "TokenizersBackend")
"""The classes that run a tokenizer.json as it is, whatever tokenizer_config.json says."""
POST_PROCESSORS = {
    **dict.fromkeys(["Bert", "DistilBert", "Electra"], "BertProcessing"),
    **dict.fromkeys(["Bart", "MPNet", "Roberta", "XLMRoberta"], "RobertaProcessing"),
}
"""The classes that put the configured `cls_token` and `sep_token` around a text."""
ROLES = {
    "pad": ("pad_token",),
    "bos": ("cls_token", "bos_token"),
    "eos": ("sep_token", "eos_token"),
    "mask": ("mask_token",),
}
SPECIAL_TOKEN_FIELDS = ("unk_token", *(field for fields in ROLES.values() for field in fields))
SPECIAL = {"[UNK]", "<unk>", *MASKS}.union(*COMMON_NAMES.values())
BERT_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read(folder: Path) -> tuple[Json, Json]:
    """Return a tokenizer.json that is equivalent to the folder's files, and their settings."""
    config, model = _read_json(folder / "tokenizer_config.json"), _read_json(folder / "config.json")
    if "added_tokens_decoder" not in config:  # That key replaces the two legacy files.
        config |= _read_json(folder / "special_tokens_map.json")
    named_class = config.get("tokenizer_class") or model.get("tokenizer_class") or ""
    kind = named_class.removesuffix("Fast").removesuffix("Tokenizer")
    if kind == "MPNet" or (not kind and model.get("model_type") == "mpnet"):
        kind, config = "MPNet", {"cls_token": "<s>", "sep_token": "</s>"} | config
    tokenizer_json = _read_json(folder / "tokenizer.json")
    if not tokenizer_json and kind and kind not in VOCAB_ONLY_CLASSES:
        raise PlaitError(
            f"has no tokenizer.json, and its {named_class} splits text with custom code, which "
            "Plait does not support. Choose a checkpoint that has a tokenizer.json."
        )
    tokenizer_json = tokenizer_json or _from_vocabulary(folder, config, kind)
    model_type = str(model.get("model_type"))
    if model_type in decoder_classes.MODEL_TYPES:
        kind = decoder_classes.choose(model_type, kind, tokenizer_json)
        decoder_classes.apply(kind, tokenizer_json, config)
    _add_tokens(tokenizer_json, config, _read_json(folder / "added_tokens.json"))
    if kind not in GENERIC_CLASSES:
        _apply_config(tokenizer_json, config, kind)
    adds_no_tokens = kind in GENERIC_CLASSES or model_type in ("gpt2", *decoder_classes.MODEL_TYPES)
    if model and adds_no_tokens and not tokenizer_json.get("post_processor"):
        tokenizer_json["post_processor"] = {"type": "Sequence", "processors": []}
    if _read_json(folder / "sentence_bert_config.json").get("do_lower_case"):
        _add_lowercasing(tokenizer_json)
    return tokenizer_json, config


def custom_special_tokens(tokenizer_json: Json, config: Json) -> dict[str, str]:
    """Return, by role, the configured special tokens that do not have a common name."""
    ids = _token_ids(tokenizer_json)
    named = {
        role: next(filter(None, (_token_text(config.get(field)) for field in fields)), "")
        for role, fields in ROLES.items()
    }
    common = {*SPECIAL, _token_text(config.get("unk_token"))}
    return {role: token for role, token in named.items() if token in ids and token not in common}


def markers(tokenizer_json: Json, config: Json) -> list[str]:
    """Return the special tokens that have no role, such as [E1], which users are meant to type."""
    if config.get("split_special_tokens"):
        return []
    standard = SPECIAL | {_token_text(config.get(field)) for field in SPECIAL_TOKEN_FIELDS}
    _, pair = parse_templates(tokenizer_json.get("post_processor") or {})
    return [
        token["content"]
        for token in tokenizer_json.get("added_tokens") or []
        if token.get("special") and token["content"] not in standard and token["id"] not in pair
    ]


def chat_template(folder: Path, config: Json, defaults: dict[str, str]) -> ChatTemplate | None:
    """Return the folder's chat template, if any. `defaults` are for tokens that `config` omits."""
    file, source = folder / "tokenizer_config.json", config.get("chat_template")
    files = {each.stem: each for each in sorted(folder.glob("additional_chat_templates/*.jinja"))}
    if (default := folder / "chat_template.jinja").is_file():
        files = {"default": default} | files
    if files:  # They replace the templates in tokenizer_config.json.
        file = next(iter(files.values()))
        source = [{"name": name, "template": _read_text(each)} for name, each in files.items()]
    named = {key: _token_text(token) for key, token in config.items() if key.endswith("_token")}
    tokens = {key: token for key, token in (defaults | named).items() if token}
    return ChatTemplate(source, tokens, file) if source else None


def truncation_side(tokenizer_json: Json, config: Json) -> Literal["right", "left"]:
    stored = (tokenizer_json.get("truncation") or {}).get("direction", "right").lower()
    side = config.get("truncation_side", stored)
    if side not in ("right", "left"):
        raise PlaitError(f"its `truncation_side` is {side!r}. Change it to right or left.")
    return "left" if side == "left" else "right"


def _apply_config(tokenizer_json: Json, config: Json, kind: str) -> None:
    """Apply tokenizer_config.json, which transformers prefers where tokenizer.json disagrees."""
    normalizer, splitter = (
        tokenizer_json.get(key) or {} for key in ("normalizer", "pre_tokenizer")
    )
    if normalizer.get("type") == "BertNormalizer":
        normalizer |= {
            option: config[key] for key, option in BERT_SETTINGS.items() if key in config
        }
    # T5 never makes a token of a space alone.
    if kind == "T5" and splitter.get("type") == "Metaspace":
        steps = [{"type": "WhitespaceSplit"}, splitter]
        tokenizer_json["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    if (prefix_space := config.get("add_prefix_space")) is not None:
        if splitter.get("type") == "ByteLevel":
            splitter["add_prefix_space"] = prefix_space
        for step in splitter.get("pretokenizers", [splitter]):
            if kind == "XLMRoberta" and step.get("type") == "Metaspace" and not prefix_space:
                step.pop("add_prefix_space", None)
                step["prepend_scheme"] = "never"
    ids = _token_ids(tokenizer_json)
    unk, start, end = (_token_text(config.get(f"{role}_token")) for role in ("unk", "cls", "sep"))
    if POST_PROCESSORS.get(kind) == "BertProcessing" and unk in ids:
        tokenizer_json["model"]["unk_token"] = unk
    single, _ = parse_templates(tokenizer_json.get("post_processor") or {})
    if (
        kind in POST_PROCESSORS
        and {start, end} <= ids.keys()
        and single != [ids[start], "A", ids[end]]
    ):
        tokenizer_json["post_processor"] = _post_processor(POST_PROCESSORS[kind], start, end, ids)


def _add_lowercasing(tokenizer_json: Json) -> None:
    normalizer = tokenizer_json.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer] if normalizer else [])
    if not any(step.get("lowercase") or step["type"] == "Lowercase" for step in steps):
        steps = [{"type": "Lowercase"}, *steps]
        tokenizer_json["normalizer"] = {"type": "Sequence", "normalizers": steps}


def _add_tokens(tokenizer_json: Json, config: Json, legacy_tokens: Json) -> None:
    """Add the tokens from the settings, or from added_tokens.json, that tokenizer.json lacks."""
    extra = config.get("extra_special_tokens") or config.get("additional_special_tokens") or []
    extra = [*(extra.values() if isinstance(extra, dict) else extra)]
    extra += [
        token
        for field, token in config.items()
        if field.endswith("_token") and field not in SPECIAL_TOKEN_FIELDS and _token_text(token)
    ]
    standard = [config[field] for field in SPECIAL_TOKEN_FIELDS if config.get(field)]
    special = SPECIAL | set(map(_token_text, [*extra, *standard]))
    added = {token["id"]: token for token in tokenizer_json.get("added_tokens") or []}
    before = dict(added)
    if "added_tokens_decoder" in config:
        listed = {int(id_): token for id_, token in config["added_tokens_decoder"].items()}
        for id_, token in listed.items():
            added[id_] = added.get(id_, {}) | _added_token_entry(id_, token)
    else:
        for token, id_ in legacy_tokens.items():
            flags = {"special": token in special, "normalized": token not in special}
            added.setdefault(id_, added_token(id_, token, **flags))
    ids = _token_ids(tokenizer_json) | {token["content"]: id_ for id_, token in added.items()}
    for token in [*(each for each in standard if _token_text(each) in ids), *extra]:
        if _token_text(token) not in ids:
            ids[_token_text(token)] = max(ids.values()) + 1
        id_ = ids[_token_text(token)]
        added.setdefault(id_, _added_token_entry(id_, token) | {"special": True})
    if added != before:
        tokenizer_json["added_tokens"] = [added[id_] for id_ in sorted(added)]


def _added_token_entry(id_: int, token: str | Json) -> Json:
    if isinstance(token, str):
        return added_token(id_, token)
    return added_token(id_, **{key: value for key, value in token.items() if key != "__type"})


def _token_text(token: object) -> str:
    """Return the text of a token that is given as a string or a dict, or else an empty string."""
    content = token.get("content") if isinstance(token, dict) else token
    return content if isinstance(content, str) else ""


def _token_ids(tokenizer_json: Json) -> dict[str, int]:
    vocab = tokenizer_json["model"]["vocab"]
    ids = vocab if isinstance(vocab, dict) else {token: n for n, (token, _) in enumerate(vocab)}
    return ids | {each["content"]: each["id"] for each in tokenizer_json.get("added_tokens") or []}


def _from_vocabulary(folder: Path, config: Json, kind: str) -> Json:
    if (folder / "vocab.txt").is_file():
        tokenizer_json = _read_wordpiece(
            folder, config, POST_PROCESSORS.get(kind, "BertProcessing")
        )
    else:
        tokenizer_json = _read_bpe(folder)
    ids = tokenizer_json["model"]["vocab"]
    added = [added_token(ids[token], token) for token in sorted(SPECIAL & ids.keys(), key=ids.get)]
    return {"version": "1.0", "added_tokens": added} | tokenizer_json


def _read_wordpiece(folder: Path, config: Json, processor: str) -> Json:
    ids = {token: id_ for id_, token in enumerate(_read_lines(folder / "vocab.txt"))}
    unk, start, end = (
        _token_text(config.get(f"{role}_token")) or f"[{role.upper()}]"
        for role in ("unk", "cls", "sep")
    )
    steps = {"clean_text": True, "handle_chinese_chars": True, "lowercase": True}
    return {
        "normalizer": {"type": "BertNormalizer", "strip_accents": None, **steps},
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": _post_processor(processor, start, end, ids),
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "vocab": ids,
            "unk_token": unk,
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
        },
    }


def _read_bpe(folder: Path) -> Json:
    ids = json.loads((folder / "vocab.json").read_bytes())
    merges = [
        line for line in _read_lines(folder / "merges.txt") if not line.startswith("#version")
    ]
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    processor = _post_processor("RobertaProcessing", "<s>", "</s>", ids) if "<mask>" in ids else {}
    return {
        "pre_tokenizer": dict(byte_level),
        "post_processor": byte_level | processor,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": ids, "merges": merges},
    }


def _post_processor(kind: str, start: str, end: str, ids: dict[str, int]) -> Json:
    return {"type": kind, "cls": [start, ids[start]], "sep": [end, ids[end]]}


def _read_lines(file: Path) -> list[str]:
    # Not `splitlines`: Chinese BERT has U+2028 as a token.
    return file.read_text("utf-8-sig").removesuffix("\n").split("\n")


def _read_text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise PlaitError(f"its {file.name} is not UTF-8. Save it in that encoding.") from error


def _read_json(file: Path) -> Json:
    return dict(json.loads(file.read_bytes())) if file.is_file() else {}
