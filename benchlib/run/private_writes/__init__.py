"""Keeping a program's writes out of some folders, which it can still read.

    with private_view(protected, writable, scratch) as view:
        subprocess.run(argv, preexec_fn=view.enter)

An overlay lets the writes succeed, and drops them at the end. Where mounts are forbidden, Landlock denies them. Where
the system has neither, the view guards nothing, and the caller must give the program copies.
"""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from benchlib.core.contracts import Failure
from benchlib.core.revisions import METHOD_VARIABLE
from benchlib.run.private_writes import landlock, overlay

METHODS = OVERLAY, LANDLOCK, COPY = "overlay", "landlock", "copy"


@dataclass(frozen=True)
class View:
    # For a new process to call before its `exec`. Its descendants share the view.
    enter: Callable[[], None] | None = None
    root: Path = Path("/")

    def path(self, path: Path | str) -> Path:
        """How this process reaches the file that those in the view see there."""
        # An absolute link would lead out of the view again.
        return self.root / os.path.realpath(path).lstrip("/")


def best_method() -> str:
    if (allowed := os.environ.get(METHOD_VARIABLE) or OVERLAY) not in METHODS:
        raise Failure(f"{METHOD_VARIABLE} is `{allowed}`; set it to one of {', '.join(METHODS)}, or unset it")
    if allowed == OVERLAY and _can_overlay():
        return OVERLAY
    return LANDLOCK if allowed != COPY and landlock.is_available() else COPY


@contextmanager
def private_view(
    protected: Sequence[Path], writable: Sequence[Path], scratch: Path, hidden: Sequence[Path] = ()
) -> Iterator[View]:
    """All paths are resolved ones, and `writable` are the exceptions within `protected`. Raises Failure.

    An overlay also lacks the `hidden` files, and keeps what is written under `overlay.upper(scratch)`.
    """
    within = set(protected)
    outermost = sorted(path for path in within if within.isdisjoint(path.parents))
    exceptions = [path for path in (*writable, scratch) if path.exists() and within & {path, *path.parents}]
    if (method := best_method()) == OVERLAY:
        with overlay.mounted(outermost, exceptions, hidden, scratch) as namespace:
            yield View(namespace.enter, namespace.root)
    elif method == LANDLOCK:
        with landlock.denying_writes(outermost, exceptions) as restrict:
            yield View(restrict)
    else:
        yield View()


@cache
def _can_overlay() -> bool:
    """By trying, since it depends on the kernel, its settings, the container and the file system of TMPDIR."""
    with (
        suppress(Failure, OSError, subprocess.SubprocessError),
        tempfile.TemporaryDirectory(prefix="benchlib-") as name,
    ):
        lower, scratch = Path(name).resolve() / "lower", Path(name).resolve() / "scratch"
        (lower / "folder").mkdir(parents=True)
        with overlay.mounted([lower], [], [], scratch) as namespace:
            folder = View(root=namespace.root).path(lower / "folder")
            folder.rmdir()
            folder.mkdir()  # this takes extended attributes
            subprocess.run(["/bin/sh", "-c", ":"], cwd="/", preexec_fn=namespace.enter, check=True)
        return True
    return False
