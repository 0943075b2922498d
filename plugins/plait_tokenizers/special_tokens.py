"""Which tokens of another tool's vocabulary serve as Plait's control tokens."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from plait import PlaitError
from plait.interfaces import Tokenizer, Vocabulary, option

USUAL_NAMES = {
    "pad": ("<pad>", "[PAD]", "<|pad|>", "<|padding|>"),
    "bos": ("<s>", "[CLS]", "<bos>", "[BOS]", "<|begin_of_text|>", "<|startoftext|>"),
    "eos": ("</s>", "[SEP]", "<eos>", "[EOS]", "<|end_of_text|>", "<|endoftext|>"),
}
MASKS = ("<mask>", "[MASK]")

Named = Mapping[str, Any]
"""The options below that are set, and `mask` if a checkpoint names an unusual mask token."""


class RoleOptions(Tokenizer.Options):
    pad: int | str | None = option(None, "The padding token or its id. Found or added if not set.")
    bos: int | str | None = option(None, "The start token or its id. Found or added if not set.")
    eos: int | str | None = option(None, "The end token or its id. Found or added if not set.")
    stop: list[int] | None = option(
        None, "The ids of the tokens that end generation. Only `eos` if not set.", min_length=1
    )
    size: int | None = option(None, "Add unused ids up to this many, to fit a model's table.", ge=1)

    def named(self) -> Named:
        names = (*USUAL_NAMES, "stop", "size")
        return {name: value for name, value in self if name in names and value is not None}


def assign(
    ids: Mapping[str, int], special: Collection[str], unk: int | None, named: Named
) -> tuple[Vocabulary, dict[int, str]]:
    """The vocabulary, and each id's token. A control token that is missing gets a new id."""
    tokens = {id_: token for token, id_ in ids.items()}
    control: dict[str, int] = {}
    for role in (role for role in USUAL_NAMES if role in named):
        token = named[role]
        id_ = ids.get(token, -1) if isinstance(token, str) else token
        if id_ not in tokens or id_ == unk:
            fault = "already has another role" if id_ == unk else "is not in the vocabulary"
            raise PlaitError(
                f"the {role} token {token!r} {fault}. Name another, or leave `{role}` out."
            )
        control[role] = id_
    for role in (role for role in USUAL_NAMES if role not in control):
        found = [ids[token] for token in USUAL_NAMES[role] if token in (special or ids)]
        unused = [id_ for id_ in found if id_ != unk and id_ not in control.values()]
        control[role] = unused[0] if unused else max(tokens) + 1
        tokens.setdefault(control[role], USUAL_NAMES[role][0])
    needed = max(tokens) + 1
    size = int(named.get("size", needed))
    if size < needed:
        raise PlaitError(
            f"has {needed:,} tokens, which a table of {size:,} has no room for. "
            "Use the tokenizer that belongs with the model, or raise `size`."
        )
    stop = tuple(named.get("stop", ()))
    if strangers := [id_ for id_ in stop if not 0 <= id_ < size]:
        raise PlaitError(f"the stop token {strangers[0]} is not in the vocabulary. Remove it.")
    mask = next((ids[token] for token in (named.get("mask", ""), *MASKS) if token in special), None)
    return Vocabulary(size, **control, unk=unk, mask=mask, stop=stop), tokens


Template = list[int | str]
"""The ids of control tokens, with "A" and "B" where the texts go."""


def templates(processor: dict[str, Any]) -> tuple[Template, Template]:
    """For one text and for a pair, from the file's `post_processor`."""
    match processor:
        case {"type": "Sequence", "processors": steps}:
            return max(map(templates, steps), key=lambda both: len(both[1]), default=templates({}))
        case {"type": "BertProcessing", "cls": [_, cls], "sep": [_, sep]}:
            return [cls, "A", sep], [cls, "A", sep, "B", sep]
        case {"type": "RobertaProcessing", "cls": [_, cls], "sep": [_, sep]}:
            return [cls, "A", sep], [cls, "A", sep, sep, "B", sep]
        case {"type": "TemplateProcessing", "single": single, "pair": pair}:
            tokens = processor.get("special_tokens", {})
            return _spelt_out(single, tokens), _spelt_out(pair, tokens)
    return ["A"], ["A", "B"]


def filled(template: Template, *texts: Sequence[int]) -> tuple[list[int], list[int | None]]:
    ids: list[int] = []
    owners: list[int | None] = []
    for item in template:
        owner = None if isinstance(item, int) else "AB".index(item)
        part = [int(item)] if owner is None else texts[owner]
        ids += part
        owners += [owner] * len(part)
    return ids, owners


def _spelt_out(items: list[dict[str, Any]], tokens: dict[str, Any]) -> Template:
    template: Template = []
    for item in items:
        match item:  # the second spelling of each is that of the file format's version 2
            case {"Sequence": {"id": text}} | {"seq": text}:
                template.append(text)
            case {"SpecialToken": {"id": token}}:
                template += tokens[token]["ids"]
            case _:
                template += item["ids"]
    return template
