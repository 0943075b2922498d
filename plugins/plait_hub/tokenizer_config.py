"""The fields of a checkpoint's tokenizer_config.json. The `file` tokenizer follows most of them."""

from typing import Any

from plait_hub.checkpoint import Checkpoint, Config, Fields, cannot_follow, names, unsupported

FILE = "tokenizer_config.json"
FOLLOWED = names(
    """tokenizer_class added_tokens_decoder additional_special_tokens extra_special_tokens
    split_special_tokens do_lower_case strip_accents tokenize_chinese_chars add_prefix_space
    model_max_length max_len truncation_side model_input_names clean_up_tokenization_spaces
    separate_vocabs"""
)
HARMLESS = names(
    """name_or_path special_tokens_map_file tokenizer_file vocab_file merges_file target_vocab_file
    full_tokenizer_file source_spm target_spm source_lang target_lang init_inputs backend is_local
    local_files_only files_loaded processor_class use_fast from_slow legacy verbose errors
    trim_offsets extra_ids model_specific_special_tokens do_basic_tokenize never_split
    max_length stride truncation_strategy padding_side pad_to_multiple_of pad_token_type_id
    padding truncation chat_template response_template response_schema"""
)
"""Paths and provenance; what transformers no longer reads; and defaults for padding, truncating
and chat, which apply only to a caller who asks for those."""
FIXED = {
    "auto_map": None,
    "fix_mistral_regex": False,
    "sanitize_control_tokens": False,
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": False,
    "sp_model_kwargs": None,
}
CLASSES = names(
    """PreTrained TokenizersBackend Albert Bart Bert Camembert Deberta DebertaV2 DistilBert Electra
    GPT2 GPTNeoX Herbert Llama Longformer Marian MobileBert MPNet MT5 Roberta T5 XLMRoberta"""
)
"""The tokenizer classes whose files describe them fully, as does any whose name ends in Fast."""


def read(checkpoint: Checkpoint) -> Config:
    """The file's fields. Refuses those that Plait cannot follow."""
    config = checkpoint.fields(FILE)
    tokens = {name for name in config if name.endswith("_token")}
    problems = Fields(FOLLOWED | HARMLESS | tokens, FIXED).check(checkpoint, FILE, config)
    named = _class_name(checkpoint)
    if named and not named.endswith("Fast") and kind(checkpoint) not in CLASSES:
        problems.append(unsupported("tokenizer_class", named, "one that needs no code of its own"))
    if problems:
        raise checkpoint.error(f"{cannot_follow(FILE, problems)} Choose another checkpoint.")
    return config


def kind(checkpoint: Checkpoint) -> str:
    """The tokenizer's class without its suffix, such as Bert. Empty for the family's own."""
    return _class_name(checkpoint).removesuffix("Fast").removesuffix("Tokenizer")


def max_length(checkpoint: Checkpoint) -> int | None:
    config = read(checkpoint)
    length = config.get("model_max_length", config.get("max_len"))
    return length if type(length) is int else None


def post_processor(checkpoint: Checkpoint) -> dict[str, Any]:
    """The step of tokenizer.json that adds control tokens. Empty if there is none."""
    processor = checkpoint.fields("tokenizer.json").get("post_processor") or {}
    steps = processor.get("processors", [processor])
    return next((step for step in steps if step.get("type") != "ByteLevel"), {})


def gives_token_types(checkpoint: Checkpoint) -> bool:
    """Whether the tokenizer marks the second text of a pair as the second segment."""
    inputs, own = read(checkpoint).get("model_input_names"), kind(checkpoint)
    if inputs is not None and "token_type_ids" not in inputs:
        return False
    if own == "PreTrained" or (own == "TokenizersBackend" and inputs):
        processor = post_processor(checkpoint)
        items = [each for item in processor.get("pair", []) for each in item.values()]
        types = [each.get("type_id") for each in items if isinstance(each, dict)]
        return processor.get("type") != "RobertaProcessing" and set(types) != {0}
    if not own:
        return bool(checkpoint.config.get("model_type") not in ("roberta", "xlm-roberta"))
    return own not in ("TokenizersBackend", "DistilBert", "Roberta", "XLMRoberta", "Camembert")


def _class_name(checkpoint: Checkpoint) -> str:
    named = checkpoint.fields(FILE).get("tokenizer_class")
    return str(named or checkpoint.config.get("tokenizer_class") or "")
