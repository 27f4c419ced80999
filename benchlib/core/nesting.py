"""A limit on how deeply users' files nest, since parsing, copying and printing a value all recurse."""

import json
import re
from typing import Any

DEEPEST = 64
TOO_DEEP = f"it nests more than {DEEPEST} levels deep"
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')


def load_json(content: str | bytes, **options: Any) -> Any:
    """As `json.loads`, but what nests too deeply is a JSONDecodeError too."""
    text = content if isinstance(content, str) else content.decode(json.detect_encoding(content), "surrogatepass")
    try:
        value = json.loads(text, **options)
        if not is_too_deep(value):
            return value
    except RecursionError:
        pass
    raise json.JSONDecodeError(TOO_DEEP, text, _place_of_excess(text))


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        members = (node.values() if isinstance(node, dict) else node for node in level if _nests(node))
        if not (level := list({id(member): member for own in members for member in own if _nests(member)}.values())):
            return False
    return True


def _nests(value: Any) -> bool:
    return isinstance(value, (dict, list, tuple))


def _place_of_excess(text: str) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > DEEPEST:
            return token.start()
    return 0
