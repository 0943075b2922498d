"""Reads the usual layouts of chats and instructions as a `prompt` and an `answer`.

A prompt of several turns becomes a JSON list of messages, each with a `role` and a `content`.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from plait.interfaces import Row
from plait_formats.annotations import MakeError

FIELDS = ("prompt", "answer")
CHAT_KEYS = ("messages", "conversations", "conversation")
PROMPT_KEYS = ("prompt", "instruction", "question", "input")
ANSWER_KEYS = ("answer", "completion", "response", "output")
ROLES = {"human": "user", "gpt": "assistant"}
"""ShareGPT's names for the roles."""

Message = dict[str, Any]


def read_exchange(record: object, named: Mapping[str, object], make_error: MakeError) -> Row | None:
    """Return a record's prompt and last answer, or None if it has no known layout.

    `named` has the values of the fields whose keys the recipe sets.
    """
    if not isinstance(record, dict):
        return None
    # In a table of mixed layouts, the keys of the others are present, but null.
    given = {key.casefold(): value for key, value in record.items() if value is not None}
    chat = next((given[key] for key in CHAT_KEYS if isinstance(given.get(key), list)), None)
    if chat is not None and not named:
        messages = _messages(chat, "user", make_error)
    else:
        prompt = named.get("prompt", _prompt(given))
        answer = named.get("answer", next((given[k] for k in ANSWER_KEYS if k in given), None))
        if not isinstance(prompt, str | list):
            return None
        messages = _messages(prompt, "user", make_error)
        if isinstance(answer, str) or (isinstance(answer, list) and _are_messages(answer)):
            messages += _messages(answer, "assistant", make_error)
        elif answer is not None or isinstance(prompt, str):
            return None
    system = given.get("system")
    if isinstance(system, str) and system.strip() and messages and messages[0]["role"] != "system":
        messages.insert(0, {"role": "system", "content": system})
    if messages and (tools := _tools(given.get("tools"), make_error)):
        messages[0]["tools"] = tools
    answers = [number for number, each in enumerate(messages) if _is_learned(each)]
    if not answers:
        return {"prompt": _as_text(messages, "user"), "answer": ""}
    last = {key: value for key, value in messages[answers[-1]].items() if key != "weight"}
    return {
        "prompt": _as_text(messages[: answers[-1]], "user"),
        "answer": _as_text([last], "assistant"),
    }


def _prompt(record: Mapping[str, Any]) -> object:
    """Return the prompt. Alpaca's `input` and Dolly's `context` follow their `instruction`."""
    key = next((key for key in PROMPT_KEYS if key in record), None)
    if key is None or not isinstance(record[key], str):
        return record.get(key or "")
    extras = [] if key == "prompt" else [record.get(k) for k in ("input", "context") if k != key]
    texts = [record[key], *(each for each in extras if isinstance(each, str) and each.strip())]
    history = record.get("history")  # Alpaca's earlier turns, as pairs
    if isinstance(history, list) and all(isinstance(p, list) and len(p) == 2 for p in history):
        turns = [*(text for pair in history for text in pair), "\n\n".join(texts)]
        return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(turns)]
    return "\n\n".join(texts)


def _tools(value: object, make_error: MakeError) -> list[Any]:
    """Return a record's tools. A table often stores their list as JSON text."""
    if isinstance(value, str):
        with suppress(ValueError, RecursionError):
            value = json.loads(value.strip() or "[]")
    if value and not isinstance(value, list):
        raise make_error("`tools` must be a list of the tools' JSON schemas. Correct or remove it.")
    return value if isinstance(value, list) else []


def _are_messages(values: list[Any]) -> bool:
    return all(isinstance(each, dict) for each in values)


def _messages(value: str | list[Any], role: str, make_error: MakeError) -> list[Message]:
    """Return a list of messages in OpenAI's layout. A text is one message in the given role."""
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    messages = []
    for number, each in enumerate(value, 1):
        message = {k: v for k, v in each.items() if v is not None} if isinstance(each, dict) else {}
        speaker = message.pop("role", None) or message.pop("from", None)
        content = message.pop("content", message.pop("value", None))
        if isinstance(content, list) and _are_messages(content):  # a list of parts
            texts: list[Any] = [part.get("text") for part in content]
            content = "".join(texts) if all(isinstance(text, str) for text in texts) else None
        elif content is None and "tool_calls" in message:
            content = ""
        if not (isinstance(speaker, str) and isinstance(content, str)):
            raise make_error(
                f"message {number} needs a `role` and a `content` that are text, as in "
                '{"role": "user", "content": "Hello"}.'
            )
        speaker = ROLES.get(speaker.casefold(), speaker.casefold())
        messages.append({"role": speaker, "content": content, **message})
    return messages


def _is_learned(message: Message) -> bool:
    return message["role"] == "assistant" and message.get("weight") not in (0, "0")


def _as_text(messages: list[Message], role: str) -> str:
    """Return the text of a lone, plain message in this role, and anything else as JSON."""
    if len(messages) == 1 and messages[0] == {"role": role, "content": messages[0]["content"]}:
        return str(messages[0]["content"])
    return json.dumps(messages, ensure_ascii=False, default=str) if messages else ""
