"""Refusing placeholders whose names have a meaning of their own."""

from collections.abc import Iterator

from benchlib.core.contracts import Kind
from benchlib.core.placeholders import names_among
from benchlib.core.revisions import BUILD, REVISION
from benchlib.spec import revisions, schema
from benchlib.spec.document import Items, Node, Pairs, Problems, Text


def refuse_reserved(document: Pairs, kind: Kind, problems: Problems) -> None:
    """Before any value is read, since the user's value would be faulted by the rules of benchlib's setting."""
    own = (name for name, option in kind.options.items() if not option.is_placeholder)
    reserved, nodes = {*own, *revisions.OPTIONS, *schema.structure(kind)}, list(_nodes(document))
    written = {str(key): True for node in nodes if isinstance(node, Pairs) for key in node}
    # A build that names its revision gets advice of its own.
    in_build = {id(word) for node in nodes if isinstance(node, Pairs) and BUILD in node for word in _nodes(node[BUILD])}
    found = [
        (node.place, name)
        for node in nodes
        if isinstance(node, Text)
        for name in sorted(names_among([node], written) & reserved)
        if name != REVISION or id(node) not in in_build
    ]
    for place, name in found:
        fix = f"rename yours to `my_{name}` and {{my_{name}}}, or write {{{{{name}}}}} to pass it as it is"
        problems.add(place, f"{{{name}}} cannot be a placeholder, since `{name}` is a key of benchlib's; {fix}")
    if found:
        raise problems.refusal()


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.values() if isinstance(node, Pairs) else node if isinstance(node, Items) else ():
        yield from _nodes(child)
