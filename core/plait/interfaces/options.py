"""Options: a part's settings, declared once for recipes, the schema and Python alike."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from plait.errors import Key, OptionError

if TYPE_CHECKING:
    from plait.interfaces.part import Part

FILE = "plait.file"
NEUTRAL = "plait.neutral"

File = Annotated[str, FILE]
"""An option that names a file. A recipe resolves it against the folder of the file that says it."""


def option(default: Any, description: str, *, neutral: bool = False, **bounds: Any) -> Any:
    """Declare an option. A `default` of `...` makes it required.

    `bounds` are pydantic's (`ge`, `gt`, `le`, `lt`, `min_length`, `pattern`). An option that holds
    a nested part takes a part's name as its default. A `neutral` option has no effect on what is
    learned, so it may change when a run resumes.
    """
    field = Field(default, description=description, validate_default=True, **bounds)
    if neutral:
        field.metadata.append(NEUTRAL)
    return field


@dataclass(frozen=True)
class Slot:
    """What an option's annotation says that it holds."""

    options: "type[Options] | None"
    """Nested options: a kind's own `Options` for any part of that kind, or a plain section."""
    many: bool
    types: frozenset[object]
    default: Any
    neutral: bool
    annotation: object = Any


class Options(BaseModel):
    """The base of every part's nested `Options` class, and of a recipe's sections."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    part: ClassVar["type[Part] | None"] = None
    """The class that these options configure. Plait sets it."""
    alternatives: ClassVar[tuple[str, ...]] = ()
    """Options that say one thing in different ways: setting one clears those inherited."""
    _key: Key = PrivateAttr(())

    def refuse(self, name: str | None, reason: str) -> OptionError:
        """The error to raise when the option `name` (or, with None, the whole part) cannot work.

        Raised from a part's constructor, it reaches the user at validation with a file and line.
        """
        return OptionError((*self._key, name) if name else self._key, reason)

    def dump(self) -> dict[str, Any]:
        """Every option as a recipe would write it, defaults included."""
        from plait.registry.catalog import registry

        named = {"type": registry().name_of(self.part)} if self.part else {}
        return named | {name: _plain(value) for name, value in self}

    def walk(self, key: Key = ()) -> Iterator[tuple[Key, "Options"]]:
        """These options and all those nested in them, each with its place."""
        yield key, self
        for name, value in self:
            if isinstance(value, Options):
                yield from value.walk((*key, name))
            elif isinstance(value, list):
                for index, item in enumerate(value):
                    if isinstance(item, Options):
                        yield from item.walk((*key, name, str(index)))

    @model_validator(mode="wrap")
    @classmethod
    def _choose_part(
        cls, given: Any, handler: ModelWrapValidatorHandler[Any], info: ValidationInfo
    ) -> Any:
        """Where any part of a kind may stand, turn a name or a mapping into that part's options."""
        from plait.config.choosing import choose, with_default_types

        if isinstance(given, Options):
            return handler(given)
        if cls.part is not None and not cls.part.name:
            return choose(cls.part, given, info.context)
        return handler(with_default_types(cls, given))

    @field_validator("*", mode="before")
    @classmethod
    def _true_is_no_number(cls, value: Any, info: ValidationInfo) -> Any:
        types = slots(cls)[info.field_name or ""].types
        if isinstance(value, bool) and bool not in types and types & {int, float}:
            raise ValueError(f"expected a number, not {str(value).lower()}.")
        return value


@cache
def slots(options: type[Options]) -> dict[str, Slot]:
    found = {}
    for name, field in options.model_fields.items():
        types = frozenset(
            [*_flatten(field.annotation), *(FILE for m in field.metadata if m == FILE)]
        )
        nested = [each for each in types if isinstance(each, type) and issubclass(each, Options)]
        found[name] = Slot(
            options=nested[0] if nested else None,
            many=list in types,
            types=types,
            default=None if field.is_required() else field.default,
            neutral=NEUTRAL in field.metadata,
            annotation=field.annotation,
        )
    return found


def _flatten(annotation: object) -> Iterator[object]:
    yield get_origin(annotation) or annotation
    for argument in get_args(annotation):
        yield from _flatten(argument)


def _plain(value: object) -> object:
    if isinstance(value, Options):
        return value.dump()
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value
