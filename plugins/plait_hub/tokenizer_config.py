"""Validates a checkpoint's tokenizer_config.json. The `file` tokenizer applies most of it."""

from typing import Any

from plait import PlaitError, notice
from plait_hub.checkpoint import Checkpoint, Config, Fields, names, unsupported, unsupported_message

FILE = "tokenizer_config.json"
CHAT_TEMPLATE = "chat_template.jinja"
SUPPORTED = names(
    """tokenizer_class added_tokens_decoder additional_special_tokens extra_special_tokens
    split_special_tokens do_lower_case strip_accents tokenize_chinese_chars add_prefix_space
    model_max_length max_len truncation_side model_input_names clean_up_tokenization_spaces
    separate_vocabs legacy chat_template"""
)
IGNORED = names(
    """name_or_path special_tokens_map_file tokenizer_file vocab_file merges_file target_vocab_file
    full_tokenizer_file source_spm target_spm source_lang target_lang init_inputs backend is_local
    local_files_only files_loaded processor_class use_fast from_slow verbose errors
    trim_offsets extra_ids model_specific_special_tokens do_basic_tokenize never_split
    max_length stride truncation_strategy padding_side pad_to_multiple_of pad_token_type_id
    padding truncation response_template response_schema vocab_size
    use_default_system_prompt spaces_between_special_tokens"""
)
"""Paths and metadata, fields that transformers no longer reads, and opt-in call defaults."""
FIXED = {
    "auto_map": None,
    "fix_mistral_regex": False,
    "sanitize_control_tokens": False,
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": False,
    "sp_model_kwargs": None,
}
CLASSES = names(
    """PreTrained TokenizersBackend Albert Bart Bert Camembert Deberta DebertaV2 DistilBert Electra
    GPT2 GPTNeoX Herbert Llama Longformer Marian MobileBert MPNet MT5 Qwen2 Roberta T5 XLMRoberta"""
)
"""The tokenizer classes that their files describe completely, as do all that end in Fast."""


def read(checkpoint: Checkpoint) -> Config:
    """Return the file's fields. Raise an error if any is unsupported."""
    config = checkpoint.fields(FILE)
    tokens = {name for name in config if name.endswith("_token")}
    problems = Fields(SUPPORTED | IGNORED | tokens, FIXED).check(checkpoint, FILE, config)
    named = _class_name(checkpoint)
    if named and not named.endswith("Fast") and class_stem(checkpoint) not in CLASSES:
        problems.append(unsupported("tokenizer_class", named, "a class without custom code"))
    if problems:
        raise checkpoint.error(f"{unsupported_message(FILE, problems)} Choose another checkpoint.")
    return config


def class_stem(checkpoint: Checkpoint) -> str:
    """Return the tokenizer's class without its suffix, such as Bert, or "" if none is named."""
    return _class_name(checkpoint).removesuffix("Fast").removesuffix("Tokenizer")


def has_chat_template(checkpoint: Checkpoint) -> bool:
    """Return whether there is a chat template, and fetch its file for the tokenizer to read."""
    try:
        file = checkpoint.find_alternative(CHAT_TEMPLATE)
    except PlaitError:  # A checkpoint whose other files are cached must open with no network.
        notice(f"The Hub cannot be reached, so any {CHAT_TEMPLATE} there is not used.")
        file = None
    return bool(file or checkpoint.fields(FILE).get("chat_template"))


def max_length(checkpoint: Checkpoint) -> int | None:
    config = read(checkpoint)
    length = config.get("model_max_length", config.get("max_len"))
    return length if type(length) is int else None


def post_processor(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the step of tokenizer.json that adds special tokens, or an empty dict."""
    processor = checkpoint.fields("tokenizer.json").get("post_processor") or {}
    steps = processor.get("processors", [processor])
    return next((step for step in steps if step.get("type") != "ByteLevel"), {})


def gives_token_types(checkpoint: Checkpoint) -> bool:
    """Return whether the tokenizer gives the second text of a pair the token type id 1."""
    inputs, own = read(checkpoint).get("model_input_names"), class_stem(checkpoint)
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
