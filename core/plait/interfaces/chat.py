"""Conversations, and the chat templates that write them out as a model's prompt.

A template comes with a checkpoint and is untrusted, so it runs only in Jinja's sandbox.
"""

import json
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

from plait.errors import InputError, PlaitError, explain

if TYPE_CHECKING:
    import jinja2

Message = Mapping[str, Any]
"""One turn of a conversation: its `role`, its `content`, and anything else for the template.

A list under `tools` declares the tools of the whole conversation.
"""

SAVED_FILE = "plait-chat-template.json"
"""The file in a stored tokenizer's folder that holds its chat template."""
SPARE_CHARACTERS = 1_000_000
"""A template may write this many characters, and four more for each one in the conversation."""
MAX_BITS = 4096
EXAMPLE = '[{"role": "user", "content": "Hello"}]'


@dataclass(frozen=True)
class Conversation:
    """The messages that a model is to answer, and the `text` that stands for them in a record."""

    text: str
    messages: list[dict[str, Any]]

    @classmethod
    def of(cls, given: str | Sequence[Message], system: str | None = None) -> "Conversation":
        """Take a user's text, or a list of messages. A `system` message is put before them."""
        if isinstance(given, str):
            return cls(given, _checked([{"role": "user", "content": given}], system, given))
        try:
            text = json.dumps(given, ensure_ascii=False)
        except (TypeError, ValueError) as error:
            raise PlaitError(f"a message may hold only JSON values ({error}).") from error
        return cls.from_json(text, system)

    @classmethod
    def from_json(cls, text: str, system: str | None = None) -> "Conversation":
        """Read a list of messages, or an object that has one as its `messages`, and any `tools`."""
        if not text.strip():
            return cls.of(text)
        try:
            given = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"this conversation is not JSON ({error}). Write it on one line, as {EXAMPLE}.",
                text,
            ) from error
        fields = given if isinstance(given, dict) else {"messages": given}
        messages = _checked(fields.get("messages"), system, text)
        if fields.get("tools"):
            messages[0]["tools"] = fields["tools"]
        return cls(text, messages)


def _checked(messages: object, system: str | None, text: str) -> list[dict[str, Any]]:
    if not isinstance(messages, list) or not messages:
        raise InputError(f"a conversation is a list of messages, such as {EXAMPLE}.", text)
    for number, message in enumerate(messages, 1):
        fields = message if isinstance(message, dict) else {}
        content = fields.get("content") or "" if "tool_calls" in fields else fields.get("content")
        if not (isinstance(fields.get("role"), str) and isinstance(content, str)):
            raise InputError(
                f"message {number} needs a `role` and a `content` that are text, as in {EXAMPLE}.",
                text,
            )
    if system is not None:
        if messages[0]["role"] == "system":
            raise InputError(
                "this conversation has a system message, and another was given. Remove one.", text
            )
        messages = [{"role": "system", "content": system}, *messages]
    return [{key: value for key, value in each.items() if value is not None} for each in messages]


@dataclass(frozen=True)
class ChatTemplate:
    """A checkpoint's chat template. It is checked only when it is used.

    Attributes:
        source: the Jinja text, or a list of objects that each have a `name` and a `template`.
        tokens: the special tokens that it may use, by name, such as `bos_token`.
        file: where it was read from.
    """

    answer_tokens: ClassVar[int] = 1024
    """The default limit on the length of an answer."""

    source: Any
    tokens: Mapping[str, str]
    file: Path

    def save(self, folder: Path) -> None:
        content = {"source": self.source, "tokens": dict(self.tokens)}
        (folder / SAVED_FILE).write_text(json.dumps(content), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> "ChatTemplate | None":
        """Read what `save` wrote, if it wrote anything."""
        if not (file := folder / SAVED_FILE).is_file():
            return None
        try:
            saved = json.loads(file.read_bytes())
            return cls(saved["source"], dict(saved["tokens"]), file)
        except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
            raise PlaitError(
                f"is damaged ({explain(error)}). Restore it from a copy.", file=file
            ) from error

    def render(
        self, messages: Sequence[Message], name: str = "default", *, generation_prompt: bool = True
    ) -> str:
        """Return the messages, and with `generation_prompt` the start of the assistant's turn."""
        source, pieces = self._named(name), []
        room = SPARE_CHARACTERS + 4 * len(json.dumps(messages, ensure_ascii=False))
        turns = [dict(each) for each in messages]
        declared = [each.pop("tools") for each in turns if isinstance(each.get("tools"), list)]
        tools = [tool for each in declared for tool in each] or None
        variables: dict[str, Any] = {"messages": turns, "tools": tools, "documents": None}
        variables |= {"add_generation_prompt": generation_prompt}
        try:
            template = _compiled(source)
            for piece in template.generate(self.tokens, **variables):
                if (room := room - len(piece)) < 0:
                    raise OverflowError("it writes far more text than the conversation holds")
                pieces.append(piece)
        except _Refusal as error:
            raise PlaitError(
                f"its chat template refuses this conversation: {str(error)!r:.300}. Change the "
                "messages to suit it.",
                file=self.file,
            ) from error
        except Exception as error:  # An expression in a template can raise any type.
            raise PlaitError(
                f"its chat template fails{_place(error)} ({explain(error)!r:.300}). Correct the "
                "template, or choose another checkpoint.",
                file=self.file,
            ) from error
        return "".join(pieces)

    def _named(self, name: str) -> str:
        named = {}
        for entry in self.source if isinstance(self.source, list) else [self.source]:
            match entry:
                case str():
                    named["default"] = entry
                case {"name": str(key), "template": str(text)}:
                    named[key] = text
                case _:
                    raise PlaitError(
                        "its `chat_template` is neither text nor a list of objects with a `name` "
                        "and a `template`. Correct it, or choose another checkpoint.",
                        file=self.file,
                    )
        if name not in named:
            raise PlaitError(
                f"has no chat template named {name!r}. Set `task.chat_template` to one of these: "
                f"{', '.join(named)}.",
                file=self.file,
            )
        return named[name]


class _Refusal(Exception):
    """A template has called `raise_exception`."""


def _place(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename in ("<template>", "<unknown>")]
    return f" at line {lines[-1]} of the template" if lines else ""


@lru_cache(maxsize=8)
def _compiled(source: str) -> "jinja2.Template":
    """Compile a template in a sandbox, with the settings and functions that transformers has."""
    from jinja2 import exceptions, ext, nodes, parser, sandbox, utils

    class Generation(ext.Extension):
        """`{% generation %}` marks the assistant's text for training, and changes no output."""

        tags = {"generation"}

        def parse(self, parser: parser.Parser) -> nodes.Node:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return nodes.Scope(body, lineno=line)

    class Sandbox(sandbox.ImmutableSandboxedEnvironment):
        intercepted_binops = frozenset(["*", "**"])

        def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
            _refuse_huge_result(operator, left, right)
            return super().call_binop(context, operator, left, right)

    class Namespace(utils.Namespace):
        """Refuses names such as `__html__`, which Python or Jinja would call unsandboxed."""

        def __setitem__(self, name: str, value: Any) -> None:
            if str(name).startswith("_"):
                raise exceptions.SecurityError(f"a namespace may not have the attribute {name!r}")
            super().__setitem__(name, value)

    def namespace(*args: Any, **kwargs: Any) -> Namespace:
        made = Namespace()
        for name, value in dict(*args, **kwargs).items():
            made[name] = value
        return made

    environment = Sandbox(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, ext.loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals |= {
        "raise_exception": _raise_exception,
        "strftime_now": lambda format: datetime.now().strftime(format),
        "namespace": namespace,
        "dict": lambda *args, **kwargs: dict(*args, **kwargs),  # the class has unsafe methods
    }
    return environment.from_string(source)


def _refuse_huge_result(operator: str, left: Any, right: Any) -> None:
    """Raise before `*` or `**` takes all the memory in one step."""
    match left, right:
        case int(), int():
            bits = left.bit_length()
            huge = (bits * right if operator == "**" else bits + right.bit_length()) > MAX_BITS
        case (int(count), (str() | bytes() | list() | tuple()) as items) | (
            (str() | bytes() | list() | tuple()) as items,
            int(count),
        ):
            huge = count * len(items) > SPARE_CHARACTERS
        case _:
            huge = False
    if huge:
        raise OverflowError(f"the result of `{operator}` is too large")


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Unlike Jinja's own filter, this keeps the order of keys and escapes nothing for HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


def _raise_exception(message: object) -> NoReturn:
    raise _Refusal(message)
