"""`--set KEY=VALUE`: a change to a spec for one run."""

from benchlib.core.contracts import Kind, Refusal
from benchlib.spec.document import Items, Pairs, Place, Problems, Text, parse
from benchlib.spec.schema import structure


def apply(assignment: str, document: Pairs, kind: Kind, problems: Problems) -> None:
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
