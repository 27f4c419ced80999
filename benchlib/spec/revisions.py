"""Reading `revision` and `build`."""

import re
from functools import cache
from pathlib import Path

from benchlib.core.contracts import Failure, Kind
from benchlib.core.options import TEXT, Option, list_of
from benchlib.core.revisions import BUILD, REVISION, WORKING_TREE
from benchlib.core.settings import Settings
from benchlib.spec.document import Pairs
from benchlib.store.git import Repository, Revision

OPTIONS = {
    REVISION: Option(TEXT, f"A git commit, branch or tag, or {WORKING_TREE}. It runs in a checkout of its own."),
    BUILD: Option(list_of(TEXT, at_least=1), "Program and arguments that run once in each checkout, off the clock."),
}


def checkout_options(kind: Kind, document: Pairs) -> dict[str, Option]:
    """Without those that a command has as its own placeholders."""
    text = re.sub(r"\{\{[\w-]+\}\}", "", repr(document))
    return {name: option for name, option in OPTIONS.items() if not (kind.open_ended and f"{{{name}}}" in text)}


class Revisions:
    """Each name is looked up once, so that all cells mean the same commit by it."""

    def __init__(self, folder: Path, options: dict[str, Option]) -> None:
        self.options = options
        self._repository = cache(lambda: Repository.around(folder))
        self._named = cache(self._look_up)

    def build(self, settings: Settings) -> list[str]:
        return list(settings.get(BUILD) or []) if BUILD in self.options else []

    def of(self, settings: Settings) -> Revision | None:
        """Raises Failure. A build with no revision is one of the working tree."""
        name = settings.get(REVISION) if REVISION in self.options else None
        if name is None and not self.build(settings):
            return None
        if isinstance(found := self._named(WORKING_TREE if name is None else name), Failure):
            raise found
        return found

    def _look_up(self, name: str) -> Revision | Failure:
        try:
            return self._repository().revision(name)
        except Failure as failure:
            return failure


def revision_label(written: str, revision: Revision) -> str:
    return revision.title if revision.commit.startswith(written) else f"{written} ({revision.title})"
