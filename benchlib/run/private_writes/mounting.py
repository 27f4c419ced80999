"""A script that makes a mount namespace, prints the kinds of namespace that it took, and waits for its input to end.

It reads its request as a line of JSON. It runs for every trial, so it imports only the standard library.
"""

import ctypes
import json
import os
import re
import shutil
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 0x1, 0x20, 0x1000, 0x4000, 0x80000
# A user namespace may not drop these, which statvfs and mount number alike.
_LOCKED = os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC
_LARGEST_COPY = 1 << 20
_SHARED_MEMORY = Path("/dev/shm").resolve()
_KERNEL_FOLDERS = (Path("/proc"), Path("/sys"), Path("/dev"))


def _checked(result: int, path: Path | None = None) -> None:
    if result:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path and str(path))


def _mount(source: Path, target: Path, flags: int, kind: bytes | None = None, options: str = "") -> None:
    _checked(_LIBC.mount(bytes(source), bytes(target), kind, ctypes.c_ulong(flags), options.encode() or None), source)


def _make_read_only(point: Path) -> None:
    _mount(point, point, _REMOUNT | _BIND | _READ_ONLY | os.statvfs(point).f_flag & _LOCKED)


def _unshare() -> list[str]:
    if not _LIBC.unshare(_NEW_MOUNTS):
        return ["mnt"]
    user, group = os.geteuid(), os.getegid()
    _checked(_LIBC.unshare(_NEW_USERS | _NEW_MOUNTS))
    for name, text in (("setgroups", "deny"), ("uid_map", f"{user} {user} 1"), ("gid_map", f"{group} {group} 1")):
        Path("/proc/self", name).write_text(text)
    return ["user", "mnt"]


def _mount_points() -> set[Path]:
    escaped = (line.split(b" ")[4] for line in Path("/proc/self/mountinfo").read_bytes().splitlines())
    points = (re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), point) for point in escaped)
    return {Path(os.fsdecode(point)) for point in points}


class _Stage:
    """Each tree is put together aside, while the real one can still be reached, and is then mounted over it."""

    def __init__(self, home: Path, hidden: set[Path], is_privileged: bool) -> None:
        self._home, self._hidden = home, hidden
        self._option = "redirect_dir=on" if is_privileged else "userxattr"
        self._above_mounts = {folder for point in _mount_points() for folder in point.parents}

    def staged(self, path: Path) -> Path:
        return self._home / "staged" / path.relative_to("/")

    def _upper(self, path: Path) -> Path:
        return self._home / "upper" / path.relative_to("/")

    def cover(self, path: Path) -> None:
        staged = self.staged(path)
        staged.parent.mkdir(parents=True, exist_ok=True)
        if not path.is_dir():
            staged.touch()
            self._cover_file(path)
            return
        for folder in (staged, self._upper(path)):
            folder.mkdir(parents=True, exist_ok=True)
        if path == _SHARED_MEMORY:
            self._cover_shared_memory(path)
            return
        if path in self._above_mounts:
            self._cover_entries(path)
            return
        try:
            self._overlay(path)
        except OSError:  # not every file system can lie under an overlay
            self._bind_read_only(path)

    def _overlay(self, folder: Path) -> None:
        for file in (path for path in self._hidden if folder in path.parents):
            self._upper(file).parent.mkdir(parents=True, exist_ok=True)
            os.mknod(self._upper(file), stat.S_IFCHR, 0)  # an overlay's mark for a deleted file
        self._upper(folder).chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)
        work = Path(tempfile.mkdtemp(dir=self._home))
        layers = {"lowerdir": folder, "upperdir": self._upper(folder), "workdir": work}
        # By descriptor, since a comma or a colon in a path would have to be escaped.
        descriptors = {name: os.open(path, os.O_PATH) for name, path in layers.items()}
        try:
            options = [f"{name}=/proc/self/fd/{descriptor}" for name, descriptor in descriptors.items()]
            _mount(folder, self.staged(folder), 0, b"overlay", ",".join([*options, self._option]))
        finally:
            for descriptor in descriptors.values():
                os.close(descriptor)

    def _cover_entries(self, folder: Path) -> None:
        """An overlay would not show what is mounted within the folder."""
        _mount(self._upper(folder), self.staged(folder), _BIND)
        for path in set(folder.iterdir()) - self._hidden:
            self._cover_entry(path)

    def _cover_shared_memory(self, folder: Path) -> None:
        """New files must stay in memory, since a loader's workers pass their batches in them."""
        room = os.statvfs(folder)
        _mount(folder, self.staged(folder), 0, b"tmpfs", f"size={room.f_blocks * room.f_frsize}")
        for path in set(folder.iterdir()) - self._hidden:
            with suppress(OSError):  # those of other programs come and go
                self._cover_entry(path)

    def _cover_entry(self, path: Path) -> None:
        if path.is_symlink():
            self.staged(path).symlink_to(path.readlink())
        else:
            self.cover(path)

    def _cover_file(self, file: Path) -> None:
        if file.is_file() and file.stat().st_size <= _LARGEST_COPY and os.access(file, os.R_OK):
            shutil.copy2(file, self.staged(file))
        else:
            self._bind_read_only(file)

    def _bind_read_only(self, path: Path) -> None:
        _mount(path, self.staged(path), _BIND)
        _make_read_only(self.staged(path))


def main() -> None:
    request = json.loads(sys.stdin.readline())
    protected, writable, hidden = (list(map(Path, request[name])) for name in ("protected", "writable", "hidden"))
    kinds = _unshare()
    _mount(Path("/"), Path("/"), _RECURSIVE | _SLAVE)  # or the system would see these mounts
    points = _mount_points()
    stage = _Stage(Path(request["home"]), set(hidden), is_privileged="user" not in kinds)
    for path in protected:
        stage.cover(path)
    for path in sorted(writable):
        is_covered = any(map(path.is_relative_to, protected))
        _mount(path, stage.staged(path) if is_covered else path, _BIND | _RECURSIVE)
    for path in protected:
        _mount(stage.staged(path), path, _BIND | _RECURSIVE)
    for point in points if request["is_sealed"] else ():
        if not any(map(point.is_relative_to, [*protected, *writable, *_KERNEL_FOLDERS])):
            with suppress(OSError):  # it is out of this user's reach, or lies under another mount
                _make_read_only(point)
    print(*kinds, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main()
