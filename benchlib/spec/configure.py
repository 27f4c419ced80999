"""From a cell as written to validated settings with their defaults."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchlib.components import extras, packages, plugins, registry
from benchlib.components.interpreters import worker_python
from benchlib.core.contracts import Failure, Kind
from benchlib.core.options import TEXT, Schema
from benchlib.core.settings import (
    BUILD,
    PACKAGES,
    REVISION,
    WORDS,
    Settings,
    as_list,
    inputs,
    names_among,
    names_in,
    options_of,
    texts_in,
)
from benchlib.kinds import traits_of
from benchlib.ml import s3
from benchlib.spec.cells import UNREADABLE, Cell
from benchlib.spec.document import Items, Node, Pairs, Place, Problems, Text
from benchlib.spec.revisions import OPTIONS as CHECKOUT_OPTIONS
from benchlib.spec.revisions import Revisions
from benchlib.spec.schema import component_options, structure
from benchlib.spec.values import INVALID, bare, known_spelling, read, suggestion
from benchlib.store.inputs import expand, locate

_ANYTHING: Schema = {}


class Configurer:
    def __init__(self, kind: str, folder: Path, start: Place, problems: Problems, revisions: Revisions) -> None:
        self._kind_name, self._kind = kind, registry.kind(kind)
        self._folder, self._start, self._problems = folder, start, problems
        self._receiver, self._revisions = traits_of(kind).invented_for, revisions
        self._options = {**CHECKOUT_OPTIONS, **self._kind.options}
        self._remembered: dict[Any, Any] = {}
        self._invented: dict[str, Text] = {}
        self._used: set[str] = set()
        self._commands_read = False

    def configure(self, cell: Cell) -> Settings | None:
        """None once the cell's problems are noted."""
        settings: Settings = {name: option.default for name, option in self._kind.options.items() if name != "env"}
        required = [name for name, option in self._kind.options.items() if option.required]
        for key, node in cell.items():
            if "." not in key:
                settings[str(key)] = self._plain(key, node, self._receiver in cell)
        for name, option in self._kind.options.items():
            if option.family and isinstance(settings[name], str):
                declared = component_options(option.family, settings[name])
                settings |= {f"{name}.{key}": declared[key].default for key in declared}
                required += [f"{name}.{key}" for key in declared if declared[key].required]
        for key, node in cell.items():
            if "." in key:
                settings.update([self._dotted(key, node, settings)])
        for name in required:
            if settings[name] is None:
                self._problems.add(self._place(name, cell), f"`{name}` is missing; add it")
                settings[name] = INVALID
        readable = {key: value for key, value in settings.items() if value is not INVALID}
        self._used |= self._kind.placeholders(readable) | self._in_build(readable)
        self._commands_read |= all(name in readable for name in self._kind.options if name != "env")
        is_faulty = any(settings.get(key) is INVALID for key in settings if key not in self._invented)
        if is_faulty or self._lacks_extra(readable):
            return None
        if len(readable) == len(settings):
            settings = readable = self._kind.complete(settings, set(map(str, cell)), self._folder)
        faults = list(self._review(settings))
        for name, message in faults:
            self._problems.add(self._place(name, cell), message)
        return None if faults or len(readable) < len(settings) else settings

    def note_unused(self) -> None:
        """A setting that a spec invents must reach its command somewhere."""
        for name, key in self._invented.items():
            if name not in self._used and self._commands_read:
                hint = suggestion(name, [*self._options, *structure(self._kind), *self._used])
                fix = hint if hint.endswith("?") else f'write "{{{name}}}" in the command, or remove it'
                self._problems.add(key.place, f"`{name}` is no setting, and no placeholder uses it; {fix}")

    def _lacks_extra(self, settings: Settings) -> bool:
        if not (extra := self._kind.extra):
            return False
        libraries = tuple(self._own_libraries(settings))
        if remedy := self._once(libraries, partial(extras.remedy, extra, libraries)):
            self._problems.add(self._start, f"this spec {remedy}")
        return bool(remedy)

    def _own_libraries(self, settings: Settings) -> Iterator[str]:
        """Those that benchlib's environment must have. It prepares the data, even for trials in another `python`."""
        yield from () if settings["python"] else self._kind.libraries
        for name, option in self._kind.options.items():
            is_ours = name == "dataset" or not settings["python"]
            if option.family and is_ours and settings[name] in registry.builtin(option.family):
                yield from registry.component(option.family, settings[name]).libraries
        yield from ["pillow"] if settings.get("dataset") else ()
        yield from ["gdown"] if settings.get("dataset.download") else ()
        yield from ["boto3"] if any(map(s3.is_url, texts_in(settings))) else ()

    def _once(self, key: Any, compute: Callable[[], Any]) -> Any:
        """A large matrix repeats each of its few values in thousands of cells."""
        if key not in self._remembered:
            self._remembered[key] = compute()
        return self._remembered[key]

    def _read(self, node: Node, schema: Schema, name: str) -> Any:
        if node is UNREADABLE:
            return INVALID
        return self._once((id(node), id(schema)), lambda: read(node, schema, name, self._problems))

    def _reject(self, key: Text, message: Callable[[], str]) -> Any:
        self._once((id(key), "rejected"), lambda: self._problems.add(key.place, message()))
        return INVALID

    def _plain(self, key: Text, node: Node, is_received: bool) -> Any:
        """With `is_received`, one of the user's functions takes the settings that the spec invents."""
        option = self._options.get(key)
        if option is None and self._kind.runs_program:
            self._invented.setdefault(str(key), key)
            return self._read(node, WORDS, key)
        if option is None and is_received and key not in structure(self._kind):
            return self._read(node, _ANYTHING, key)
        if option is None:
            return self._reject(key, lambda: self._unknown(key))
        value = self._read(node, option.schema, key)
        if value is INVALID or not option.family:
            return [value] if key == PACKAGES and isinstance(value, str) else value
        builtin = registry.builtin(option.family)
        # `resnet-56` is DLBench's in a step, and elsewhere a spelling of resnet56.
        family, namesakes = option.family, [known for known in builtin if bare(known) == bare(value)]
        name = max(namesakes, key=lambda known: (self._can_use(family, known), known == value.lower()), default=value)
        if name in builtin or registry.plugin_reference(option.family, name):
            return name
        assert isinstance(node, Text)
        fix = f"{suggestion(name, builtin)} (or file.py:name)" if builtin else "write it as file.py:name"
        if "imagefolder" in builtin and os.path.isdir(locate(name, self._folder)):
            fix = f"for a folder write {{name: imagefolder, path: {name}}}"
        if option.family == "models":
            fix = f"{suggestion(name, builtin)} (or {{name: torchvision, architecture: {name}}}, or file.py:name)"
        return self._reject(node, lambda: f"unknown {key} `{name}`; {fix}")

    def _can_use(self, family: str, name: str) -> bool:
        return registry.component(family, name).only_for in (None, self._kind_name)

    def _unknown(self, key: str) -> str:
        if key in structure(self._kind):
            return f"`{key}` applies to the whole spec; move it to the top level"
        if hint := self._kind.hints.get(key.lower()):
            return f"unknown setting `{key}`; did you mean {hint}?"
        if key == "nodes" and not self._receiver:
            return f"`kind: {self._kind_name}` runs on one node; remove `nodes`"
        options = {
            f"{setting}.{name}"
            for setting, option in self._kind.options.items()
            for component in (registry.builtin(option.family) if option.family else ())
            for name in component_options(option.family or "", component)
        }
        fix = suggestion(key, [*self._options, *structure(self._kind)])
        if not fix.endswith("?"):
            near = sorted(option for option in options if key.startswith(option.partition(".")[2]))
            fix = f"did you mean {near[0]}?" if near else fix
        if self._receiver and not fix.endswith("?"):
            fix = f"add `{self._receiver}` to receive it, or {fix}"
        return f"unknown setting `{key}`; {fix}"

    def _dotted(self, key: Text, node: Node, settings: Settings) -> tuple[str, Any]:
        head, _, name = key.partition(".")
        parent = self._kind.options.get(head)
        if head == "env" and name and "=" not in name:
            return str(key), self._read(node, TEXT, key)
        if not (parent and parent.family):
            return str(key), self._reject(key, lambda: self._unknown(key))
        component = settings[head]
        if component is None:
            return str(key), self._reject(key, lambda: f"`{key}` is an option of no {head}; give the {head} a `name`")
        if component is INVALID:
            return str(key), INVALID
        declared = component_options(parent.family, component)
        name = known_spelling(name, declared)
        if name in declared:
            return f"{head}.{name}", self._read(node, declared[name].schema, key)
        if component not in registry.builtin(parent.family):
            return str(key), self._read(node, _ANYTHING, key)
        return str(key), self._reject(key, lambda: self._no_such_option(parent.family or "", component, name))

    def _no_such_option(self, family: str, component: str, name: str) -> str:
        declared = component_options(family, component)
        fix = "move it to the top level" if name in self._kind.options else suggestion(name, declared)
        if not fix.endswith(("?", "level")):
            if owner := next(
                (other for other in registry.builtin(family) if name in component_options(family, other)), ""
            ):
                fix += f", or give it to {owner} alone, as in {{name: {owner}, {name}: …}}"
            else:
                fix += ", or name one of your own that takes it, as file.py:name or module:name"
        return f"{component} has no option `{name}`; {fix}"

    def _place(self, name: str, cell: Cell) -> Place:
        written = {str(key): key.place for key in cell}
        return written.get(name) or written.get(name.partition(".")[0]) or self._start

    def _review(self, settings: Settings) -> Iterator[tuple[str, str]]:
        named = self._kind.placeholders(settings) | self._in_build(settings)
        unfilled = sorted(name for name in named if settings.get(name) is None)
        for name in unfilled:
            holders = (key for key in settings if name in names_among(texts_in(settings[key]), settings))
            yield (
                next(holders, "command"),
                f"{{{name}}} has no value; set `{name}`, or write {{{{{name}}}}} to pass it as it is",
            )
        if unfilled or INVALID in settings.values():
            return
        yield from self._kind.review(settings, self._folder)
        yield from self._review_revision(settings)
        yield from ((PACKAGES, mistake) for mistake in packages.mistakes(settings, self._folder))
        if not self._revisions.build(settings):  # it may make them
            yield from self._review_paths(settings)
        for name, option in self._kind.options.items():
            if option.family and settings[name]:
                yield from self._review_component(name, option.family, settings)

    def _in_build(self, settings: Settings) -> set[str]:
        return names_in({"command": self._revisions.build(settings)})

    def _review_revision(self, settings: Settings) -> Iterator[tuple[str, str]]:
        build = self._revisions.build(settings)
        if build and " " in build[0] and "/" not in build[0]:
            yield BUILD, f"no shell splits `{build[0]}`; make each argument an item: {as_list(build[0])}"
        try:
            if revision := self._revisions.of(settings):
                yield from self._revisions.review_listed(settings, revision.repository)
        except Failure as failure:
            yield REVISION if REVISION in settings else BUILD, str(failure)

    def _review_paths(self, settings: Settings) -> Iterator[tuple[str, str]]:
        if not os.path.isdir(root := plugins.import_root(settings, self._folder)):
            yield "source", f"there is no folder {root}; write its path relative to the spec file"
        if not worker_python(settings, self._folder):
            yield ("python", f"there is no interpreter `{settings['python']}`; give its path, such as .venv/bin/python")
        for pattern in inputs(settings):
            if not self._once(pattern, partial(expand, pattern, self._folder)):
                yield ("inputs", f"the input `{pattern}` matches no file; write its path relative to the spec file")

    def _review_component(self, setting: str, family: str, settings: Settings) -> Iterator[tuple[str, str]]:
        name, options = settings[setting], options_of(settings, setting)
        if reference := registry.plugin_reference(family, name):
            file = plugins.plugin_file(reference, settings, self._folder)
            if file and not os.path.isfile(file):
                yield setting, f"there is no file {file}; write its path relative to the spec file"
            return
        if not self._can_use(family, name):
            kind = registry.component(family, name).only_for
            yield setting, f"{name} serves only `kind: {kind}`; change the kind, or name another {setting}"
            return
        review = registry.component(family, name).review
        for option, message in self._once((name, repr(options)), lambda: list(review(options, self._folder))):
            yield f"{setting}.{option}", message


def refuse_reserved(document: Pairs, kind: Kind, problems: Problems) -> None:
    """Refuses placeholders that have the name of a key of benchlib's.

    It comes before any value is read, since the user's value would be faulted by the rules of that key.
    """
    own = (name for name, option in kind.options.items() if not option.is_placeholder)
    reserved, nodes = {*own, *CHECKOUT_OPTIONS, *structure(kind)}, list(_nodes(document))
    written = {str(key): True for node in nodes if isinstance(node, Pairs) for key in node}
    written |= {REVISION: True} if BUILD in written else {}  # a build alone is one of the working tree
    found = [
        (node.place, name)
        for node in nodes
        if isinstance(node, Text)
        for name in sorted(names_among([node], written) & reserved)
    ]
    for place, name in found:
        fix = f"rename yours to `my_{name}` and {{my_{name}}}, or write {{{{{name}}}}} to pass it as it is"
        fix = f"a build runs in its revision's checkout, so ask git; or {fix}" if name == REVISION else fix
        problems.add(place, f"{{{name}}} cannot be a placeholder, since `{name}` is a key of benchlib's; {fix}")
    if found:
        raise problems.refusal()


def _nodes(node: Node) -> Iterator[Node]:
    yield node
    for child in node.values() if isinstance(node, Pairs) else node if isinstance(node, Items) else ():
        yield from _nodes(child)
