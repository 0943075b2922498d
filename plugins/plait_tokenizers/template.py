"""The control tokens that a tokenizer.json puts round one text or a pair."""

from collections.abc import Sequence
from typing import Any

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
