"""Reading a written value as its option's type, and checking it against that option's JSON Schema."""

import math
import operator
import re
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from benchlib.core.options import Schema
from benchlib.core.settings import as_list, spelled
from benchlib.core.text import did_you_mean
from benchlib.spec.document import Items, Node, Pairs, Problems, Text

if TYPE_CHECKING:
    from jsonschema import ValidationError

_NUMBER = re.compile(r"[-+]?(\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_BOOLEANS = {"true": True, "false": False}
# Only where the option is a flag: elsewhere `on` and `no` are words.
_FLAGS = _BOOLEANS | {"yes": True, "no": False, "on": True, "off": False}
_TYPE_NAMES = {
    "integer": "a whole number",
    "number": "a number",
    "boolean": "true or false",
    "string": "a single value",
    "array": "a list",
    "object": "a mapping",
}
_JSON_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_BOUNDS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}

INVALID: Any = object()


def read(node: Node, schema: Schema, name: str, problems: Problems) -> Any:
    """The value, or INVALID once its problems are noted."""
    value = _interpret(node, schema)
    if _is_plainly_valid(value, schema):
        return value
    from jsonschema import Draft202012Validator

    errors = list(Draft202012Validator(schema).iter_errors(value))
    for error in errors:
        _note(error, node, name, problems)
    return INVALID if errors else value


def known_spelling(word: str, known: Collection[str]) -> str:
    """`word` in the letter case of the known name that it matches."""
    return word if word in known else next((name for name in known if name.lower() == word.lower()), word)


def bare(name: str) -> str:
    """`CIFAR-10` is cifar10, and `single_stream` is SingleStream."""
    return re.sub(r"[-_ ]", "", name.lower())


def suggestion(word: str, known: Iterable[str]) -> str:
    names = sorted(known)
    choices = f"choose from {', '.join(names)}" if names else "remove it"
    return did_you_mean(word, names, cutoff=0.7) or choices


def number(text: str) -> int | float | None:
    if not _NUMBER.fullmatch(text) or not math.isfinite(value := float(text)):
        return None
    return int(text) if re.fullmatch(r"[-+]?[\d_]{1,99}", text) else value


def shown(node: Node) -> str:
    if isinstance(node, Items):
        return f"[{', '.join(map(shown, node))}]"[:120]
    if isinstance(node, Pairs):
        return f"{{{', '.join(f'{key}: {shown(value)}' for key, value in node.items())}}}"[:120]
    return " ".join(node.split())[:120]


def _interpret(node: Node, schema: Schema) -> Any:
    if isinstance(node, Items):
        return [_interpret(item, schema.get("items", {})) for item in node]
    if isinstance(node, Pairs):
        known, others = schema.get("properties", {}), schema.get("additionalProperties") or {}
        named = {known_spelling(str(key), known): value for key, value in node.items()}
        return {key: _interpret(value, known.get(key, others)) for key, value in named.items()}
    return _scalar(node, schema)


def _scalar(text: Text, schema: Schema) -> Any:
    kind = schema.get("type")
    if not text and not text.quoted:
        return None
    if "enum" in schema:
        known = {bare(value): value for value in schema["enum"]} | schema.get("synonyms", {})
        return known.get(bare(text), str(text))
    if schema.get("format") == "share":
        return _share(text)
    if kind == "boolean":
        return _FLAGS.get(text.lower(), str(text))
    is_rate = schema.get("format") == "rate"
    if (is_rate or kind in ("integer", "number")) and (amount := number(text)) is not None:
        return int(amount) if amount == int(amount) else amount
    if is_rate:
        return text.lower()
    return str(text) if kind or text.quoted else _untyped(text)


def _share(text: Text) -> Any:
    digits = text.removesuffix("%").strip()
    if (amount := number(digits)) is None or not 0 < amount <= 100:
        return str(text) if amount is None else amount
    # In decimal, so that 93.3 and 0.933 are the same float.
    return float(Decimal(digits) / (100 if amount > 1 or text.endswith("%") else 1))


def _untyped(text: Text) -> Any:
    """A plug-in's option, whose type nobody has declared."""
    if text.lower() in ("null", "~"):
        return None
    amount = number(text)
    if amount is None or re.fullmatch(r"0\d+", text):  # 007 is a name
        return _BOOLEANS.get(text.lower(), str(text))
    return spelled(str(text)) if isinstance(amount, float) and repr(amount) != text else amount


def _is_plainly_valid(value: Any, schema: Schema | bool) -> bool:
    """Spares most specs the slow import of jsonschema, which judges whatever this does not accept."""
    if isinstance(schema, bool):
        return schema
    return all(_plainly_meets(value, keyword, schema) for keyword in schema)


def _plainly_meets(value: Any, keyword: str, schema: Schema) -> bool:
    wanted, sort = schema[keyword], _JSON_TYPES.get(type(value))
    match keyword, sort:
        case "type", _:
            allowed = wanted if isinstance(wanted, list) else [wanted]
            return sort in allowed or (sort == "integer" and "number" in allowed)
        case "enum", "string":
            return value in wanted
        case _, "integer" | "number" if keyword in _BOUNDS:
            return bool(_BOUNDS[keyword](value, wanted))
        case "minItems", "array":
            return bool(len(value) >= wanted)
        case "items", _:
            return sort != "array" or all(_is_plainly_valid(item, wanted) for item in value)
        case "required", "object":
            return all(key in value for key in wanted)
        case "properties" | "additionalProperties", "object":
            known, others = schema.get("properties", {}), schema.get("additionalProperties", True)
            return all(_is_plainly_valid(item, known.get(key, others)) for key, item in value.items())
    return keyword in ("default", "examples", "synonyms")


def _note(error: "ValidationError", node: Node, name: str, problems: Problems) -> None:
    for step in error.absolute_path:
        if isinstance(node, Pairs):
            node, name = node[known_spelling(str(step), node)], f"{name}.{step}"
        elif isinstance(node, Items):
            node, name = node[int(step)], f"an item of {name}"
    schema: Any = error.schema
    if error.validator == "additionalProperties" and isinstance(node, Pairs):
        for key, _ in node.entries():
            if known_spelling(key, schema["properties"]) not in schema["properties"]:
                problems.add(key.place, f"{name} has no key `{key}`; {suggestion(key, schema['properties'])}")
    else:
        problems.add(node.place, f"{name} {_complaint(error, node, schema)}")


def _complaint(error: "ValidationError", node: Node, schema: Schema) -> str:
    found, limit = shown(node), error.validator_value
    match error.validator:
        case "type":
            return _wrong_type(node, limit[0] if isinstance(limit, list) else str(limit), schema)
        case "enum":
            return f"cannot be `{found}`; {suggestion(found, schema['enum'])}"
        case "minimum":
            return f"is {found}; it must be at least {limit}"
        case "exclusiveMinimum":
            return f"is {found}; it must be above {limit}"
        case "maximum":
            return f"is {found}; it must be at most {limit}"
        case "exclusiveMaximum":
            return f"is {found}; it must be below {limit}, as a fraction: 0.02 is 2%"
        case "pattern":
            return f"cannot be `{found}`; write it like {next(iter(schema.get('examples', [])), '0.94, 94 or 94%')}"
        case "minItems":
            return "is empty; list at least one value"
        case "required":
            return f"is incomplete: {error.message}; add it"
    return f"is not valid: {error.message}; see `benchlib schema`"


def _wrong_type(node: Node, wanted: str, schema: Schema) -> str:
    found = shown(node)
    if not found:
        return f"has no value; give it {_TYPE_NAMES[wanted]}"
    fix = "correct it"
    if isinstance(node, Pairs) and len(node) == 1 and not any(node.values()):
        found = f"{{{next(iter(node))}}}"
        fix = f'a placeholder needs quotes: "{found}"'
    elif isinstance(node, Items):
        fix = "to try several values, list them under `matrix`"
    elif wanted == "array" and "enum" in schema["items"] and found not in schema["items"]["enum"]:
        fix = f"write any of {as_list(' '.join(schema['items']['enum']))}"
    elif isinstance(node, Text) and wanted == "array":
        fix = f"write {as_list(found.replace(',', ' '))}{': no shell splits it' if ' ' in found else ''}"
    elif wanted == "object":
        fix = f"write {{{', '.join(f'{key}: …' for key in schema.get('required', ['NAME']))}}}"
    elif wanted == "integer" and number(found) is not None:
        fix = "round it"
    elif wanted in ("integer", "number"):
        fix = "write digits alone, with a point for any decimals; several values go in a list under `matrix`"
    return f"must be {_TYPE_NAMES[wanted]}, not `{found}`; {fix}"
