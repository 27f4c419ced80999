"""A mount namespace with overlays, which lives as long as its descriptors are open."""

import ctypes
import json
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchlib.core.contracts import Failure
from benchlib.store.files import remove_tree

_MOUNTING = str(Path(__file__).with_name("mounting.py"))
_SETNS = ctypes.CDLL(None, use_errno=True).setns


@dataclass(frozen=True)
class Namespace:
    # Of the user namespace, if it took one, and of the mount namespace.
    descriptors: list[int]
    root_descriptor: int

    @property
    def root(self) -> Path:
        return Path(f"/proc/self/fd/{self.root_descriptor}")

    def enter(self) -> None:
        folder = os.getcwd()
        for descriptor in self.descriptors:
            if _SETNS(descriptor, 0):
                raise OSError(ctypes.get_errno(), "setns")
        os.fchdir(self.root_descriptor)  # setns has left any chroot
        os.chroot(".")
        os.chdir(folder)


def upper(scratch: Path) -> Path:
    """It holds what was written, each file under its absolute path."""
    return scratch / "overlay" / "upper"


@contextmanager
def mounted(
    protected: Sequence[Path], writable: Sequence[Path], hidden: Sequence[Path], scratch: Path
) -> Iterator[Namespace]:
    home = upper(scratch).parent
    request = {"protected": protected, "writable": writable, "hidden": hidden, "home": home}
    with ExitStack() as held:

        def hold(path: str, flags: int = os.O_RDONLY) -> int:
            held.callback(os.close, descriptor := os.open(path, flags))
            return descriptor

        try:
            command, pipe = [sys.executable, "-I", "-S", _MOUNTING], subprocess.PIPE
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe) as helper:
                assert helper.stdin and helper.stdout and helper.stderr
                helper.stdin.write(json.dumps(request, default=str).encode() + b"\n")
                helper.stdin.flush()
                if not (kinds := helper.stdout.readline().decode().split()):
                    cause = "".join(os.fsdecode(helper.stderr.read()).splitlines()[-1:])
                    raise Failure(f"cannot mount an overlay: {cause}")
                descriptors = [hold(f"/proc/{helper.pid}/ns/{kind}") for kind in kinds]
                root = hold(f"/proc/{helper.pid}/root", os.O_PATH)
            yield Namespace(descriptors, root)
        finally:
            remove_tree(home)  # first, or unmounting would write it all to the disk
