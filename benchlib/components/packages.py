"""The setting `packages`: what it asks pip for, and the environment in which that lies."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchlib.components import environments, extras
from benchlib.components.interpreters import interpreter
from benchlib.core.settings import PACKAGES, Settings, digest, environment
from benchlib.store.files import hash_file
from benchlib.store.inputs import locate

_VERSION = r"\s*(?:[~=!]=|===|[<>]=?)\s*[\w.*+!-]+"
_NAME = r"([A-Za-z0-9][\w.-]*)\s*(?:\[[\w\s,.-]*\])?"
_NAMED = re.compile(rf"{_NAME}(?:\s*@\s*\S+|{_VERSION}(?:\s*,{_VERSION})*)?\s*(?:;.*)?")
_ARCHIVES = (".whl", ".tar.gz")


def requirements(settings: Settings) -> list[str]:
    return list(settings.get(PACKAGES) or [])


def _is_file(requirement: str) -> bool:
    return requirement.endswith(_ARCHIVES) and "://" not in requirement


def name_of(requirement: str) -> str:
    if _is_file(requirement):
        return re.split(r"-\d", os.path.basename(requirement))[0]
    return found[1] if (found := _NAMED.fullmatch(requirement)) else ""


def mistakes(settings: Settings, folder: Path) -> Iterator[str]:
    for wanted in requirements(settings):
        if _is_file(wanted) and not os.path.isfile(locate(wanted, folder)):
            yield f"there is no file `{wanted}`; write its path relative to the spec file"
        elif wanted.startswith("-"):
            yield f"`{wanted}` is an option; give pip its options as variables under `env`, such as PIP_FIND_LINKS"
        elif not name_of(wanted):
            yield f"`{wanted}` is no requirement; write it as orjson==3.8.3, as name @ URL, or as the path of a wheel"


@dataclass(frozen=True)
class Environment:
    # The interpreter that it builds on.
    base: str
    requirements: tuple[str, ...]
    # Those of the spec's variables that pip reads.
    variables: tuple[tuple[str, str], ...]
    spec_folder: Path

    @classmethod
    def of(cls, settings: Settings, base: str, folder: Path) -> "Environment":
        wanted = (str(locate(one, folder)) if _is_file(one) else one for one in requirements(settings))
        variables = sorted(pair for pair in environment(settings).items() if pair[0].startswith("PIP_"))
        return cls(base, tuple(wanted), tuple(variables), folder)

    @cached_property
    def folder(self) -> Path:
        wanted = sorted(hash_file(Path(one)) if _is_file(one) else one for one in self.requirements)
        # A variable may hold a path from the spec's folder.
        place = [self.variables, str(self.spec_folder)] if self.variables else []
        version = interpreter(self.base, "", self.spec_folder).version
        return extras.folder_of(f"{PACKAGES}-{digest([self.base, version, wanted, place])}")

    @property
    def stamp(self) -> str:
        """pip adds only what the base lacks, so it must look again when the base has changed."""
        return digest(interpreter(self.base, "", self.spec_folder).installed)

    @property
    def is_ready(self) -> bool:
        return (ready := self.folder / extras.READY).exists() and ready.read_text() == self.stamp

    def applied(self, settings: Settings) -> Settings:
        """The packages are on the path too, for a program whose first line names the base, as pytest's does."""
        variables = os.environ | environment(settings)
        path = [str(environments.packages_in(self.folder)), variables.get("PYTHONPATH")]
        programs = [os.path.dirname(self.base) if settings["python"] else None, variables.get("PATH", os.defpath)]
        return settings | {
            "python": environments.python_in(self.folder),
            "env.PYTHONPATH": os.pathsep.join(filter(None, path)),
            "env.PATH": os.pathsep.join(filter(None, programs)),
        }
