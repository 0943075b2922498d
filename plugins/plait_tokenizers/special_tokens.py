"""The special tokens of a pretrained vocabulary, and the templates that add them to texts."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from plait import PlaitError
from plait.interfaces import Tokenizer, Vocabulary, option

COMMON_NAMES = {
    "pad": ("<pad>", "[PAD]", "<|pad|>", "<|padding|>"),
    "bos": ("<s>", "[CLS]", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("</s>", "[SEP]", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>"),
}
MASKS = ("<mask>", "[MASK]")

Overrides = Mapping[str, Any]
"""The options below that are set, plus `mask` if a checkpoint has a custom mask token."""


class SpecialTokenOptions(Tokenizer.Options):
    pad: int | str | None = option(
        None, "The padding token or its id. By default, found by name or added."
    )
    bos: int | str | None = option(
        None, "The start token or its id. By default, found by name or added."
    )
    eos: int | str | None = option(
        None, "The end token or its id. By default, found by name or added."
    )
    stop: list[int] | None = option(
        None, "The ids of the tokens that end generation. By default, only `eos`.", min_length=1
    )
    size: int | None = option(
        None, "Pad the vocabulary to this size, to match a model's embedding matrix.", ge=1
    )

    def overrides(self) -> Overrides:
        names = (*COMMON_NAMES, "stop", "size", "prefix")
        return {name: value for name, value in self if name in names and value is not None}


def build_vocabulary(
    ids: Mapping[str, int], special: Collection[str], unk: int | None, overrides: Overrides
) -> tuple[Vocabulary, dict[int, str]]:
    """Return the vocabulary and the token of each id. A missing special token gets a new id."""
    tokens = {id_: token for token, id_ in ids.items()}
    roles: dict[str, int] = {}
    for role in (role for role in COMMON_NAMES if role in overrides):
        token = overrides[role]
        id_ = ids.get(token, -1) if isinstance(token, str) else token
        if id_ not in tokens or id_ == unk:
            problem = "is already the unknown token" if id_ == unk else "is not in the vocabulary"
            raise PlaitError(
                f"the {role} token {token!r} {problem}. Name another, or leave `{role}` out."
            )
        roles[role] = id_
    for role in (role for role in COMMON_NAMES if role not in roles):
        found = [ids[token] for token in COMMON_NAMES[role] if token in (special or ids)]
        unused = [id_ for id_ in found if id_ != unk and id_ not in roles.values()]
        roles[role] = unused[0] if unused else max(tokens) + 1
        tokens.setdefault(roles[role], COMMON_NAMES[role][0])
    mask = next(
        (ids[token] for token in (overrides.get("mask", ""), *MASKS) if token in special), None
    )
    needed = max(tokens) + 1
    if overrides.get("size") == mask == needed - 1:  # bart-large-cnn has no embedding for it
        needed, mask = needed - 1, None
    size = int(overrides.get("size", needed))
    if size < needed:
        raise PlaitError(
            f"has {needed:,} tokens, more than the vocabulary size of {size:,}. Use the tokenizer "
            "that belongs to the model, or raise `size`."
        )
    stop = tuple(overrides.get("stop", ()))
    if invalid := [id_ for id_ in stop if not 0 <= id_ < size]:
        raise PlaitError(f"the stop token {invalid[0]} is not in the vocabulary. Remove it.")
    if (prefix := overrides.get("prefix")) is not None and prefix not in tokens:
        raise PlaitError(f"the prefix token {prefix} is not in the vocabulary. Remove `prefix`.")
    return Vocabulary(size, **roles, unk=unk, mask=mask, stop=stop, prefix=prefix), tokens


Template = list[int | str]
"""The ids of special tokens, with "A" and "B" where the texts go."""


def parse_templates(processor: dict[str, Any]) -> tuple[Template, Template]:
    """Return the templates for one text and for a pair, from tokenizer.json's `post_processor`."""
    match processor:
        case {"type": "Sequence", "processors": steps}:
            return max(
                map(parse_templates, steps),
                key=lambda both: len(both[1]),
                default=parse_templates({}),
            )
        case {"type": "BertProcessing", "cls": [_, cls], "sep": [_, sep]}:
            return [cls, "A", sep], [cls, "A", sep, "B", sep]
        case {"type": "RobertaProcessing", "cls": [_, cls], "sep": [_, sep]}:
            return [cls, "A", sep], [cls, "A", sep, sep, "B", sep]
        case {"type": "TemplateProcessing", "single": single, "pair": pair}:
            tokens = processor.get("special_tokens", {})
            return _parse_template(single, tokens), _parse_template(pair, tokens)
    return ["A"], ["A", "B"]


def fill_template(template: Template, *texts: Sequence[int]) -> tuple[list[int], list[int | None]]:
    """Return the ids, and for each the index of its text, or None for a special token."""
    ids: list[int] = []
    sequence_ids: list[int | None] = []
    for item in template:
        sequence_id = None if isinstance(item, int) else "AB".index(item)
        part = [int(item)] if sequence_id is None else texts[sequence_id]
        ids += part
        sequence_ids += [sequence_id] * len(part)
    return ids, sequence_ids


def _parse_template(items: list[dict[str, Any]], tokens: dict[str, Any]) -> Template:
    template: Template = []
    for item in items:
        match item:  # The second pattern in each case is for version 2 of the file format.
            case {"Sequence": {"id": text}} | {"seq": text}:
                template.append(text)
            case {"SpecialToken": {"id": token}}:
                template += tokens[token]["ids"]
            case _:
                template += item["ids"]
    return template
