"""Changing a spec with `--set`, and the text of one that was given as a mapping or is saved in another folder."""

import os
from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import yaml

from benchlib.components import registry
from benchlib.core.contracts import Kind, Refusal
from benchlib.core.settings import TOO_DEEP, is_too_deep
from benchlib.spec.document import Items, Node, Pairs, Place, Problems, Text, parse
from benchlib.spec.model import RELATIVE_TO, UNSAVED, Spec
from benchlib.spec.schema import structure
from benchlib.spec.values import known_spelling, number
from benchlib.store.files import encoded
from benchlib.store.ownership import write_files

SAVE_ELSEWHERE = "save the spec under another name"
_NOWHERE = Place("", 0)
_TAG = "tag:yaml.org,2002:"
# Without quotes, a plug-in would not get these as text.
_KEYWORDS = ("", "true", "false", "null", "~", "<<")


def apply(assignment: str, document: Pairs, kind: Kind, problems: Problems) -> None:
    """Makes the change that `--set KEY=VALUE` asks for."""
    place = Place(f"{document.place.file}: --set {assignment}", 0)
    name, equals, written = assignment.partition("=")
    if not (name and equals):
        raise Refusal(f"{place}: this sets nothing; write KEY=VALUE, such as repeats=10")
    value = parse(written, place, problems)
    head, _, rest = name.partition(".")
    matrix = document.get("matrix")
    if isinstance(matrix, Pairs) and name in matrix:
        takes_list = name in kind.options and kind.options[name].schema.get("type") == "array"
        matrix[name] = value if isinstance(value, Items) and not takes_list else Items([value], place)
    elif rest and (head in structure(kind) or isinstance(document.get(head), Pairs)) and name not in document:
        parent = document.setdefault(Text(head, place), Pairs(place))
        if isinstance(parent, Pairs):
            parent[Text(rest, place)] = value
        if head == "matrix":
            document.pop(rest, None)
    else:
        document[Text(name, place)] = value


def unsaved_text(mapping: Mapping[str, Any]) -> str:
    """Its paths are relative to the current folder, wherever the text is put."""
    if is_too_deep(dict(mapping)):
        raise Refusal(f"this is no spec: {TOO_DEEP}; flatten it")
    document = _node(mapping, "the spec")
    assert isinstance(document, Pairs)
    document[RELATIVE_TO] = _text(os.path.abspath(os.path.expanduser(str(document.get(RELATIVE_TO, "")))))
    return UNSAVED + _serialised(document)


def saved_text(text: str, spec: Spec, assignments: Sequence[str], path: Path) -> str:
    """What a file at `path` must hold to mean what a valid spec's text does with these assignments."""
    document = parse(text, _NOWHERE, Problems())
    assert isinstance(document, Pairs)
    for assignment in assignments:
        apply(assignment, document, registry.kind(spec.kind), Problems())
    document.pop(known_spelling(RELATIVE_TO, document), None)
    if (folder := os.path.relpath(spec.folder, path.absolute().parent.resolve())) != ".":
        document[RELATIVE_TO] = _text(folder)
    return _serialised(document)


def save_spec(path: Path, text: str) -> None:
    write_files({path: encoded(text)}, SAVE_ELSEWHERE)


def spec_path(written: str | os.PathLike[str]) -> Path:
    path = Path(written)
    if path.suffix not in (".yaml", ".yml") or path.stem.startswith(".") or set(path.stem) & set("{}\n\0"):
        raise Refusal(f"{path}: a spec cannot be saved under this name; write one like race.yaml")
    return path


def _text(text: str) -> Text:
    return Text(text, _NOWHERE, quoted=text.lower() in _KEYWORDS or number(text) is not None)


def _node(value: Any, name: str) -> Node:
    if isinstance(value, Mapping):
        pairs = Pairs(_NOWHERE)
        pairs.update({str(key): _node(item, f"`{key}`") for key, item in value.items() if item is not None})
        return pairs
    if isinstance(value, str | os.PathLike):
        return _text(str(os.fspath(value)))
    if isinstance(value, list | tuple | range):
        return Items([_node(item, name) for item in value], _NOWHERE)
    if value is None or isinstance(value, bool):
        return Text("null" if value is None else str(value).lower(), _NOWHERE)
    if isinstance(value, Real):
        return Text(repr(int(value) if isinstance(value, Integral) else float(value)), _NOWHERE)
    if hasattr(value, "tolist"):
        return _node(value.tolist(), name)
    fix = "name it as file.py:name, or use benchlib.race" if callable(value) else "use text, numbers, lists and dicts"
    raise Refusal(f"{name} holds a {type(value).__name__}, which a spec cannot; {fix}")


def _serialised(document: Pairs) -> str:
    return str(yaml.serialize(_yaml(document), Dumper=yaml.BaseDumper, width=10**6, allow_unicode=True))


def _yaml(node: Node | str) -> yaml.Node:
    if isinstance(node, Pairs):
        return yaml.MappingNode(f"{_TAG}map", [(_yaml(key), _yaml(value)) for key, value in node.items()], None, None)
    if isinstance(node, Items):
        is_flat = all(isinstance(item, Text) and (item or item.quoted) for item in node)
        return yaml.SequenceNode(f"{_TAG}seq", list(map(_yaml, node)), flow_style=is_flat)
    return yaml.ScalarNode(f"{_TAG}str", str(node), style='"' if getattr(node, "quoted", False) else None)
