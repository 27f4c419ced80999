"""Reading `revision`, and the other settings of a checkout."""

import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from benchlib.core.contracts import Failure
from benchlib.core.options import TEXT, Option, list_of
from benchlib.core.settings import BUILD, FORK_POINT, REVISION, UNSHARED, WORKING_TREE, WRITABLE, Settings
from benchlib.store.git import Repository, Revision
from benchlib.store.inputs import locate

OPTIONS = {
    REVISION: Option(TEXT, f"A git commit, branch or tag, or {WORKING_TREE}. It runs in a checkout of its own."),
    BUILD: Option(list_of(TEXT, at_least=1), "Program and arguments that run once in each checkout, off the clock."),
    WRITABLE: Option(list_of(TEXT), "Untracked folders or files where writes from a checkout reach your own tree."),
    UNSHARED: Option(list_of(TEXT), "Untracked folders or files that a checkout does not get, such as a cache."),
}


class Revisions:
    """Each name is looked up once, so that all cells mean the same commit by it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tracked = cache(Repository.tracked_under)
        self._repository = cache(lambda: Repository.around(folder))
        self._named = cache(self._look_up)

    def build(self, settings: Settings) -> list[str]:
        return list(settings.get(BUILD) or [])

    def of(self, settings: Settings) -> Revision | None:
        """Raises Failure. A build with no revision is one of the working tree."""
        name = settings.get(REVISION)
        if name is None and not self.build(settings):
            return None
        if isinstance(found := self._named(WORKING_TREE if name is None else name), Failure):
            raise found
        return found

    def review_listed(self, settings: Settings, repository: Repository) -> Iterator[tuple[str, str]]:
        """The mistakes in `writable` and `unshared`."""
        listed = {name: settings.get(name) or () for name in (WRITABLE, UNSHARED)}
        writable = [name_in_repository(path, self._folder.resolve(), repository) for path in listed.get(WRITABLE, ())]
        for setting, paths in listed.items():
            for written in paths:
                name = name_in_repository(written, self._folder.resolve(), repository)
                path = repository.root / name
                if name.split("/")[0] in ("..", ".git") or self._folder.resolve().is_relative_to(path):
                    yield setting, f"`{written}` is no untracked path in the repository; name one, such as out/"
                elif setting == UNSHARED and any(map(Path(name).is_relative_to, writable)):
                    yield setting, f"`{written}` is shared through `{WRITABLE}`; take it out of one of the two"
                elif setting == WRITABLE and (tracked := self._tracked(repository, name)):
                    yield setting, f"git tracks {tracked[0]}, so each revision has its own; list only untracked paths"
                elif setting == WRITABLE and path.suffix and not (written.endswith("/") or path.exists()):
                    yield setting, f"there is no `{written}`; create the file, or list a folder, which benchlib makes"

    def _look_up(self, name: str) -> Revision | Failure:
        try:
            return self._repository().revision(name)
        except Failure as failure:
            return failure


def name_in_repository(written: str, folder: Path, repository: Repository) -> str:
    return os.path.relpath(locate(written, folder), repository.root)


def revision_label(written: str, revision: Revision) -> str:
    is_hash = revision.commit.startswith(written.removesuffix(f"{FORK_POINT}HEAD"))
    return revision.title if is_hash else f"{written} ({revision.title})"
