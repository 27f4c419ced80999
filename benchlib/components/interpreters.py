"""Which program a trial would start, and what a Python interpreter has installed."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote, urlsplit

from benchlib.core.settings import Settings, digest, environment
from benchlib.store.files import PACKAGE_FOLDERS
from benchlib.store.inputs import locate

if TYPE_CHECKING:
    from importlib.metadata import Distribution

# In a command, these mean the `python` setting where there is one.
PYTHON_NAMES = ("python", "python3")
BUILD_SUFFIXES = ("", "-cpu", "-gpu")
_DESCRIBE = """
import sys
sys.path = [entry for entry in sys.path if entry]
import json, platform, sysconfig
version = platform.python_implementation() + " " + platform.python_version()
print(json.dumps([version, sys.path, sysconfig.get_path("stdlib"), sys.version_info >= (3, 11)]))
"""
_TOP_LEVEL = re.compile(r"^(?!__pycache__)(\w+(?=/)|\w+\.(?:py|[\w.-]*so)(?=,))", re.MULTILINE)
_FIND = "import importlib.util as u, sys; s = u.find_spec(sys.argv[1]); print(s.origin or '' if s else '')"


def command_path(settings: Settings, folder: Path) -> str:
    """PATH for a trial: the chosen interpreter's programs first, benchlib's own last."""
    chosen = [str(locate(settings["python"], folder).parent)] if "/" in (settings["python"] or "") else []
    path = environment(settings).get("PATH", os.environ.get("PATH", os.defpath))
    return os.pathsep.join([*chosen, path, os.path.dirname(sys.executable)])


def python_path(settings: Settings, folder: Path, after_source: Sequence[str] = ()) -> str:
    inherited = environment(settings).get("PYTHONPATH", os.environ.get("PYTHONPATH"))
    source = settings["source"] and str(locate(settings["source"], folder))
    return os.pathsep.join(filter(None, [source, *after_source, inherited]))


def find_program(name: str, settings: Settings, folder: Path, cwd: str = "") -> str | None:
    here = folder / cwd
    return _which(str(locate(name, here)) if "/" in name else name, command_path(settings, folder), here)


@cache
def _which(name: str, path: str, folder: Path) -> str | None:
    return shutil.which(name, path=os.pathsep.join(str(folder / entry) for entry in path.split(os.pathsep)))


def worker_python(settings: Settings, folder: Path) -> str | None:
    return find_program(settings["python"], settings, folder) if settings["python"] else sys.executable


def is_python(program: str) -> bool:
    return bool(re.fullmatch(r"(python|pypy)[\d.]*t?", os.path.basename(program)))


@dataclass(frozen=True)
class Interpreter:
    program: str
    python_path: str
    folder: Path

    def _ask(self, *code: str) -> str:
        environment = os.environ | {"PYTHONPATH": self.python_path}
        # Run elsewhere than `folder` it could be another interpreter: pyenv's shims choose by folder.
        asked = subprocess.run([self.program, "-c", *code], cwd=self.folder, env=environment, capture_output=True)
        return "".join(os.fsdecode(asked.stdout).splitlines()[-1:])

    @cached_property
    def _description(self) -> tuple[str, list[Path], Path | None, bool]:
        try:
            version, path, stdlib, safe_path = json.loads(self._ask(_DESCRIBE))
        except (OSError, ValueError):  # it does not start; the trial will say why
            return "unknown", [], None, True
        return version, [self.folder / entry for entry in path], Path(stdlib), safe_path

    @property
    def version(self) -> str:
        return self._description[0]

    @property
    def has_safe_path(self) -> bool:
        return self._description[3]

    @cached_property
    def user_roots(self) -> list[Path]:
        """Entries of its path that hold editable code: PYTHONPATH and editable installs.

        A folder within site-packages counts too, since no library's version would show a change to its modules.
        """
        _, path, stdlib, _ = self._description
        return [
            entry
            for entry in path
            if entry.name not in PACKAGE_FOLDERS and not (stdlib and entry.is_relative_to(stdlib))
        ]

    @property
    def package_folders(self) -> list[Path]:
        return [entry for entry in self._description[1] if entry.name in PACKAGE_FOLDERS]

    def places_of(self, library: str) -> dict[str, Path]:
        """The top-level packages and modules that it installs, by their names on disk."""
        if not (distribution := self._distributions.get(canonical(library))):
            return {}
        names = _TOP_LEVEL.findall(distribution.read_text("RECORD") or "")
        return {
            name: path for name in sorted(set(names)) if (path := Path(str(distribution.locate_file(name)))).exists()
        }

    @cached_property
    def editable_roots(self) -> list[Path]:
        """Where its editable installs may import from. Some use an import hook, and so are not on its path."""
        return [folder / inner for folder in self._editables.values() for inner in ("src", "")]

    @cached_property
    def _editables(self) -> dict[str, Path]:
        """The project's folder of each library that is installed as editable."""
        texts = ((name, library.read_text("direct_url.json")) for name, library in self._distributions.items())
        origins = {name: json.loads(text) for name, text in texts if text}
        urls = {name: origin["url"] for name, origin in origins.items() if origin.get("dir_info", {}).get("editable")}
        return {name: Path(unquote(urlsplit(url).path)) for name, url in urls.items()}

    def editable_modules(self, within: Path) -> dict[str, Path]:
        """Where it finds the top-level modules of the editable installs from a folder, whatever hook leads there."""
        names = []
        for library in (name for name, folder in self._editables.items() if folder.resolve().is_relative_to(within)):
            names += (self._distributions[library].read_text("top_level.txt") or library.replace("-", "_")).split()
        return {name: location for name in names if (location := self.location_of(name))}

    @cache  # noqa: B019 (interpreters live as long as the process)
    def location_of(self, module: str) -> Path | None:
        """The file of a top-level module, or the folder of a package."""
        origin = Path(self._ask(_FIND, module))
        if not origin.is_file():
            return None
        return origin.parent if origin.stem == "__init__" else origin

    @cache  # noqa: B019
    def find(self, name: str) -> Path | None:
        """The first file or folder of this name on its path."""
        return next((entry / name for entry in self._description[1] if os.path.exists(entry / name)), None)

    @cached_property
    def _distributions(self) -> "dict[str, Distribution]":
        from importlib import metadata

        found: dict[str, Distribution] = {}
        for entry in self._description[1]:
            # The folder's name holds the library's, and reading every METADATA would take ten times as long.
            for info in sorted(entry.glob("*.*-info")):
                found.setdefault(canonical(info.stem.partition("-")[0]), metadata.Distribution.at(info))
        return found

    @cached_property
    def _providers(self) -> dict[str, set[str]]:
        providers: dict[str, set[str]] = {}
        for name, distribution in self._distributions.items():
            listing = distribution.read_text("RECORD") or distribution.read_text("top_level.txt") or ""
            for module in set(re.findall(r"^\w+(?=/|\.py,|\.\S*so,|$)", listing, re.MULTILINE)):
                providers.setdefault(module, set()).add(name)
        return providers

    def libraries_providing(self, module: str) -> set[str]:
        return self._providers.get(module, set())

    def library_version(self, library: str) -> str | None:
        # There are also tensorflow-cpu and onnxruntime-gpu.
        names = (canonical(library) + build for build in BUILD_SUFFIXES)
        distribution = next(filter(None, map(self._distributions.get, names)), None)
        return _version(distribution) if distribution else None

    @cache  # noqa: B019
    def requirements_of(self, library: str) -> dict[str, str]:
        """The installed versions of all that it requires, however indirectly."""
        pending = [(canonical(library) + build, "") for build in BUILD_SUFFIXES]
        for name, extra in pending:
            required = _requirements(self._distributions[name], extra) if name in self._distributions else []
            pending += [requirement for requirement in required if requirement not in pending]
        found = {name: self._distributions.get(name) for name, _ in pending[len(BUILD_SUFFIXES) :]}
        return {name: _version(distribution) for name, distribution in found.items() if distribution}

    @cached_property
    def installed(self) -> list[str]:
        """Its libraries, with their versions."""
        return sorted(info.name for entry in self._description[1] for info in entry.glob("*.dist-info"))

    def library_build(self, library: str) -> str:
        return _build(self._distributions[library])


interpreter = cache(Interpreter)


@cache
def _version(distribution: "Distribution") -> str:
    # A library installed from a folder or a commit can change without a new version number.
    if distribution.read_text("direct_url.json") is None:
        return distribution.version
    return f"{distribution.version} (build {_build(distribution)[:8]})"


@cache
def _requirements(distribution: "Distribution", extra: str) -> list[tuple[str, str]]:
    """Each library, with each extra that is asked of it. `extra` may be empty."""
    found = []
    for line in distribution.requires or ():
        if canonical("".join(re.findall(r"""extra\s*==\s*['"]([\w.-]+)""", line)[:1])) == extra:
            name, extras = re.findall(r"([\w.-]+)\s*(?:\[(.*?)\])?", line)[0]
            found += [(canonical(name), canonical(extra)) for extra in ("", *re.findall(r"[\w.-]+", extras))]
    return found


@cache
def _build(distribution: "Distribution") -> str:
    return digest(sorted(re.findall(r"^\w.*\.(?:py|so),.*", distribution.read_text("RECORD") or "", re.MULTILINE)))


def canonical(library: str) -> str:
    return re.sub(r"[-_.]+", "-", library).lower()
