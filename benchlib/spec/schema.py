"""The JSON Schema of a spec, generated from the options that kinds and components declare."""

from collections.abc import Mapping
from typing import Any

from benchlib.components import registry
from benchlib.core.comparisons import MOST_RULED_OUT
from benchlib.core.contracts import Kind
from benchlib.core.options import FRACTION, LIMIT, OWN_KERNEL, TEXT, Option, Schema, choice, list_of, whole
from benchlib.core.settings import WORDS
from benchlib.kinds import traits_of
from benchlib.spec import revisions
from benchlib.spec.model import DEFAULT_TOLERANCE, RELATIVE_TO

MOST_TRIALS = 100_000
VERDICT = choice("faster", "slower", "equivalent", "inconclusive")
REPEATS = whole(1)

_BETTER = choice("higher", "lower")
_BUDGET = whole(1) | {"maximum": MOST_TRIALS}
WATCHED_NAMES = list_of(TEXT, at_least=1)
# With a maximum, `10` that was meant as 10% cannot let everything pass.
_RULE_OUT = {"type": "number", "exclusiveMinimum": 0, "maximum": MOST_RULED_OUT}


def _mapping(properties: Schema, *required: str) -> Schema:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


WATCHED = {
    "type": "object",
    "additionalProperties": _mapping({"better": _BETTER, "tolerance": FRACTION, "rule_out": _RULE_OUT}),
}
COMPARE = _mapping(
    {
        "axis": {"type": "string"},
        "baseline": {},
        "tolerance": FRACTION | {"default": DEFAULT_TOLERANCE},
        "fail_if": {"anyOf": [VERDICT, list_of(VERDICT, at_least=1)]},
        "rule_out": _RULE_OUT,
        "watch": {"anyOf": [WATCHED_NAMES, WATCHED]},
        "precision": {"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1},
        "budget": _BUDGET,
        "max_seconds": {"type": "number", "exclusiveMinimum": 0},
    },
    "axis",
)
TUNE = _mapping(
    {
        "axes": list_of(TEXT, at_least=1),
        "budget": _BUDGET,
        "default": {"type": "object", "additionalProperties": TEXT},
        "carry": TEXT,
    },
    "axes",
)


def metric(kind: Kind) -> Schema:
    return _mapping(
        {"name": {"type": "string", "minLength": 1}, "better": _BETTER, **kind.metric_keys}, "name", "better"
    )


def structure(kind: Kind) -> list[str]:
    """The top-level keys that are not settings."""
    own = ["metric"] if kind.runs_program else []
    return ["kind", "matrix", "exclude", "include", "repeats", "compare", "tune", RELATIVE_TO, *own]


def component_options(family: str, name: str) -> Mapping[str, Option]:
    """The declared options of a component; a plug-in takes any others too."""
    shared = {"limit": LIMIT} if family == "datasets" else {}
    own = OWN_KERNEL if family == "kernels" else {}
    return {**(registry.component(family, name).options if name in registry.builtin(family) else own), **shared}


def spec_schema() -> Schema:
    kinds = registry.builtin("kinds")
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "benchlib spec",
        "type": "object",
        "required": ["kind"],
        "properties": {"kind": choice(*kinds)},
        # Choosing by kind first keeps an error about the setting that is wrong; a oneOf would blame the kind.
        "allOf": [_when("kind", name, _kind_schema(name)) for name in kinds],
    }


def _when(key: str, value: str, then: Schema) -> Schema:
    return {"if": {"properties": {key: {"const": value}}, "required": [key]}, "then": then}


def _described(option: Option) -> Schema:
    return (
        option.schema | {"description": option.help} | ({} if option.default is None else {"default": option.default})
    )


def _kind_schema(kind_name: str) -> Schema:
    kind = registry.kind(kind_name)
    settings = {name: _described(option) for name, option in {**kind.options, **revisions.OPTIONS}.items()}
    dotted: Schema = {r"^env\.": TEXT}
    for name, option in kind.options.items():
        if option.family:
            settings[name] = _component_schema(kind, name, option)
            dotted[rf"^{name}\."] = {}
    settings |= {alias: settings[name] for alias, name in kind.aliases.items() if "." not in alias}
    invented: Any = WORDS if kind.runs_program else bool(traits_of(kind_name).invented_for)
    cell = {"type": "object", "properties": settings, "patternProperties": dotted, "additionalProperties": invented}
    matrix = {
        "type": "object",
        "properties": {name: list_of(schema, 1) for name, schema in settings.items()},
        "patternProperties": {pattern: list_of(schema, 1) for pattern, schema in dotted.items()},
        "additionalProperties": invented and list_of(invented, 1),
    }
    parts = {
        "kind": {},
        "matrix": matrix,
        "exclude": list_of({"type": "object", "minProperties": 1}),
        "include": list_of(cell),
        "repeats": REPEATS,
        "compare": COMPARE,
        "tune": TUNE,
        RELATIVE_TO: TEXT,
        "metric": metric(kind),
    }
    return cell | {"properties": settings | {name: parts[name] for name in structure(kind)}}


def _component_schema(kind: Kind, setting: str, option: Option) -> Schema:
    assert option.family
    builtin = registry.builtin(option.family)
    name = {"anyOf": [choice(*builtin, *registry.entry_points(option.family)), {"pattern": registry.PLUGIN_PATTERN}]}
    aliases = {
        alias.removeprefix(f"{setting}."): _described(kind.options[target])
        for alias, target in kind.aliases.items()
        if alias.startswith(f"{setting}.")
    }
    conditions = []
    for component in builtin:
        options = {key: _described(value) for key, value in component_options(option.family, component).items()}
        conditions.append(_when("name", component, _mapping({"name": {}} | options | aliases)))
    return {
        "description": option.help,
        "if": {"type": "object"},
        "then": {
            "required": [] if option.default else ["name"],
            "properties": {"name": {"type": "string"} | name},
        }
        | ({"allOf": conditions} if conditions else {}),
        "else": {"type": "string"} | name,
    }
