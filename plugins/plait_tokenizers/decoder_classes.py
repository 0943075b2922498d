"""The splitting rules of the transformers tokenizer classes that today's language models use.

Such a class takes only the vocabulary and merges from a tokenizer.json, and sets the rest itself.
"""

from typing import Any

Json = dict[str, Any]
GENERIC = "TokenizersBackend"
DEFAULT_CLASSES = {"llama": GENERIC, "qwen3": "Qwen2", "mamba2": "GPTNeoX"}
"""By `model_type`, the class of a checkpoint that names none."""
FORCED_CLASSES = {"qwen2": "Qwen2", **dict.fromkeys(["mistral", "ministral", "mixtral"], GENERIC)}
"""By `model_type`, the class that is used whatever the checkpoint names."""
MODEL_TYPES = {*DEFAULT_CLASSES, *FORCED_CLASSES}
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def choose(model_type: str, named: str, tokenizer_json: Json) -> str:
    """Return the class that `AutoTokenizer` uses. `named` is the checkpoint's, or empty."""
    byte_level = "ByteLevel" in str([tokenizer_json.get(k) for k in ("pre_tokenizer", "decoder")])
    if model_type in FORCED_CLASSES:
        return FORCED_CLASSES[model_type]
    return GENERIC if named == "Llama" and byte_level else named or DEFAULT_CLASSES[model_type]


def apply(kind: str, tokenizer_json: Json, config: Json) -> None:
    """Give `tokenizer_json` the steps of the class `kind`, if it is one of those described here."""
    prefix_space = config.get("add_prefix_space")
    if kind == "Llama":
        tokenizer_json |= _llama(prefix_space is not False, bool(config.get("legacy")))
    elif kind in ("GPT2", "GPTNeoX", "Qwen2"):
        tokenizer_json |= _byte_level(kind, bool(prefix_space))
    else:
        return
    spaces = kind == "Llama"
    tokenizer_json["model"] |= {"byte_fallback": spaces, "fuse_unk": spaces, "ignore_merges": False}
    if kind == "GPTNeoX":
        tokenizer_json["post_processor"] = None


def _llama(prefix_space: bool, legacy: bool) -> Json:
    scheme = "never" if not prefix_space else "always" if legacy else "first"
    decoders = [
        {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
        {"type": "ByteFallback"},
        {"type": "Fuse"},
        *[{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * prefix_space,
    ]
    splitter = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False}
    return {
        "normalizer": None,
        "pre_tokenizer": splitter,
        "decoder": {"type": "Sequence", "decoders": decoders},
    }


def _byte_level(kind: str, prefix_space: bool) -> Json:
    decoder = {"type": "ByteLevel", "add_prefix_space": prefix_space, "trim_offsets": True}
    splitter = decoder | {"use_regex": kind != "Qwen2"}
    if kind == "Qwen2":
        words = {"type": "Split", "pattern": {"Regex": QWEN2_WORDS}, "behavior": "Isolated"}
        splitter = {"type": "Sequence", "pretokenizers": [words | {"invert": False}, splitter]}
    normalizer = None if kind == "GPT2" else {"type": "NFC"}
    return {"normalizer": normalizer, "pre_tokenizer": splitter, "decoder": decoder}
