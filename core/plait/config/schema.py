"""A JSON Schema of recipes, with every installed part in it, for completion in editors."""

import inspect
from typing import Annotated, Any

from pydantic import TypeAdapter

from plait.config.options import RecipeOptions
from plait.registry.catalog import registry
from plait.registry.options import FILE, Options, Slot, slot_of, slots
from plait.registry.part import Part

Schema = dict[str, Any]


def recipe_schema() -> Schema:
    """Return the schema. No key is required or non-null, since a recipe may extend another."""
    root = _mapping(RecipeOptions)
    sections = root["properties"]
    sections["extends"] = {
        "description": "A shipped recipe or a file to start from.",
        "anyOf": [{"enum": list(registry().recipes())}, {"type": ["string", "null"]}],
    }
    sections["data"]["anyOf"].append({"enum": list(registry().corpora())})
    sections["stages"] = {
        "description": "Recipes to train in turn, by name. A trained RUN may replace one.",
        "type": ["object", "null"],
        "additionalProperties": {"anyOf": [{"$ref": "#"}, {"type": ["string", "null"]}]},
    }
    definitions: Schema = {}
    for kind in registry().kinds():
        parts = registry().parts(kind)
        definitions[kind] = {
            "anyOf": [{"enum": list(parts)}, *({"$ref": f"#/$defs/{kind}.{n}"} for n in parts)]
        }
        for name, part in parts.items():
            definition = definitions[f"{kind}.{name}"] = _mapping(part.Options)
            definition["description"] = part.summary()
            definition["properties"]["type"] = {"const": name}
    header = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "Plait recipe"}
    return header | root | {"$defs": definitions}


def _value(options: type[Options], name: str) -> Schema:
    """Return the type and bounds of an option that holds no part."""
    field = options.model_fields[name]
    annotated: Any = Annotated[field.annotation, None, *field.metadata]
    return TypeAdapter(annotated).json_schema()


def _mapping(options: type[Options]) -> Schema:
    properties = {}
    for name, slot in slots(options).items():
        forms = _nested(slot) if slot.options else [_value(options, name)]
        properties[name] = {
            "description": options.model_fields[name].description or "",
            "anyOf": [*forms, {"type": "null"}],
        } | ({} if slot.default is None else {"default": slot.default})
    open_ended: bool | Schema = options.model_config.get("extra") == "allow"
    if entry := slot_of(options, ""):
        open_ended = {"anyOf": [*_nested(entry), {"type": "null"}]}
    return {"type": "object", "properties": properties, "additionalProperties": open_ended}


def _nested(slot: Slot) -> list[Schema]:
    assert slot.options is not None
    part = slot.options.part
    one = {"$ref": f"#/$defs/{part.kind}"} if part else _mapping(slot.options)
    if part and not registry().parts(part.kind):
        return []
    if int in slot.types:
        return [{"type": "integer", "minimum": 1}, one]
    return [{"type": "array", "items": one}, one] if slot.many else [one]


def describe(part: type[Part]) -> dict[str, Any]:
    """Return a part and its options, as `plait list` and the reference show them."""
    options = {
        name: {
            "default": slot.default,
            "required": part.Options.model_fields[name].is_required(),
            "accepts": _accepts(part.Options, name),
            "description": part.Options.model_fields[name].description or "",
        }
        for name, slot in slots(part.Options).items()
    }
    return {
        "kind": part.kind,
        "name": part.name,
        "package": registry().plugin_of(part).owner,
        "description": inspect.cleandoc(part.__doc__ or ""),
        "options": options,
    }


def _accepts(options: type[Options], name: str) -> str:
    slot = slots(options)[name]
    if slot.options and slot.options.part:
        number = "integer or " * (int in slot.types)
        return f"{number}{'a list of' if slot.many else 'any'} {slot.options.part.kind}"
    if slot.options:
        return "list of mapping" if slot.many else "mapping"
    return "file" if FILE in slot.types else _in_words(_value(options, name))


def _in_words(schema: Schema) -> str:
    if "anyOf" in schema:
        return " or ".join(
            _in_words(each) for each in schema["anyOf"] if each.get("type") != "null"
        )
    if "enum" in schema:
        return ", ".join(map(str, schema["enum"]))
    if schema.get("type") == "array":
        return f"list of {_in_words(schema.get('items', {}))}".removesuffix(" of any")
    if schema.get("type") == "object":
        return "mapping"
    signs = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}
    bounds = [f"{sign} {schema[key]:g}" for key, sign in signs.items() if key in schema]
    return " ".join([schema.get("type", "any"), ", ".join(bounds)]).strip()
