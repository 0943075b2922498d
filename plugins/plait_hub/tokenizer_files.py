"""A run's tokenizers as the files that transformers reads."""

from collections.abc import Sequence
from typing import Any

from plait import PlaitError, Run
from plait.interfaces import Tokenizer
from plait_hub.checkpoint import Config

Files = dict[str, Any]
"""By name: bytes, or else JSON."""


def model_type(run: Run) -> str:
    """That of the tokenizer.json, if there will be one."""
    return "" if _marian(run) else str(_specification(run)["model"].get("type", ""))


def files(run: Run, config: Config) -> Files:
    if _marian(run) and config["model_type"] == "marian":
        return _marian_files(run)
    specification, tokenizer = _specification(run), run.tokenizers["source"]
    if _cleans_up(run) and specification["model"].get("type") == "BPE":
        raise PlaitError(
            "transformers does not apply `task.clean_up_spaces` to a BPE tokenizer. Export with "
            "`--set task.clean_up_spaces=false`."
        )
    names = {token["id"]: token["content"] for token in specification["added_tokens"]}
    ids = {role: config[f"{role}_token_id"] for role in ("pad", "bos", "eos")}
    ids |= {"unk": tokenizer.vocabulary.unk, "mask": tokenizer.vocabulary.mask}
    segmented = config.get("type_vocab_size", 1) > 1
    stack = run.model.encoder or run.model.decoder
    truncates = run.task.name in ("classify", "embed", "fill")
    own = run.task.options.dump()["max_length"] if truncates else None
    limits = [each for each in (own, stack.limit if stack else None) if each]
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", *["token_type_ids"] * segmented, "attention_mask"],
        "clean_up_tokenization_spaces": _cleans_up(run),
        "truncation_side": tokenizer.truncation_side,
        **{f"{role}_token": names[id_] for role, id_ in ids.items() if id_ is not None},
        **({"model_max_length": min(limits)} if limits else {}),
    }
    single: list[int | str]
    if run.model.decoder is None:
        single, pair = _template(tokenizer, [0]), _template(tokenizer, [0], [0])
    else:
        begun = run.task.options.dump().get("begin_prompts")
        single = ["A", ids["eos"]] if run.model.encoder else [*[ids["bos"]] * bool(begun), "A"]
        pair = [*single, *("B" if each == "A" else each for each in single)]
        settings |= {"add_bos_token": True} if begun else {}
    second = len(single) if segmented else len(pair)
    specification["post_processor"] = {
        "type": "TemplateProcessing",
        "single": [_item(each, 0, names) for each in single],
        "pair": [_item(each, int(place >= second), names) for place, each in enumerate(pair)],
        "special_tokens": {
            names[id_]: {"id": names[id_], "ids": [id_], "tokens": [names[id_]]}
            for id_ in pair
            if isinstance(id_, int)
        },
    }
    return {"tokenizer.json": specification, "tokenizer_config.json": settings}


def _cleans_up(run: Run) -> bool:
    return bool(run.task.options.dump().get("clean_up_spaces"))


def _specification(run: Run) -> dict[str, Any]:
    tokenizer = run.tokenizers["source"]
    if run.tokenizers["target"] is not tokenizer:
        raise PlaitError(
            "a tokenizer.json serves both sides, so it cannot express `target_tokenizer`. "
            "Train with one `tokenizer`."
        )
    if not hasattr(tokenizer, "as_tokenizer_json"):
        raise PlaitError(
            f"a tokenizer.json cannot express the `{tokenizer.name}` tokenizer. "
            "Train with `bpe` or `wordpiece`."
        )
    return dict(tokenizer.as_tokenizer_json())


def _template(tokenizer: Tokenizer, *texts: Sequence[int]) -> list[int | str]:
    ids, owners = tokenizer.frame(*texts)
    return [id_ if owner is None else "AB"[owner] for id_, owner in zip(ids, owners, strict=True)]


def _item(item: int | str, segment: int, names: dict[int, str]) -> dict[str, Any]:
    if isinstance(item, str):
        return {"Sequence": {"id": item, "type_id": segment}}
    return {"SpecialToken": {"id": names[item], "type_id": segment}}


def _marian(run: Run) -> bool:
    return all(hasattr(each, "as_sentencepiece") for each in run.tokenizers.values())


def _marian_files(run: Run) -> Files:
    tokenizers: Any = run.tokenizers
    source, source_ids = tokenizers["source"].as_sentencepiece()
    target, target_ids = tokenizers["target"].as_sentencepiece()
    separate = source_ids != target_ids
    return {
        "source.spm": source,
        "target.spm": target,
        "vocab.json": source_ids,
        **({"target_vocab.json": target_ids} if separate else {}),
        "tokenizer_config.json": {
            "tokenizer_class": "MarianTokenizer",
            "separate_vocabs": separate,
            "clean_up_tokenization_spaces": _cleans_up(run),
        },
    }
