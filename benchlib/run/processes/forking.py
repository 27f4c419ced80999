"""The fork server's own process. It imports, and from then on only forks: it never computes."""

import atexit
import gc
import json
import os
import re
import shutil
import socket
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchlib.devices.cpu.preloading import INHERITED, preload
from benchlib.run.private_writes import enter_by
from benchlib.store.files import is_users

# Such as a GPU's.
_DEVICE = re.compile(r"/dev/(?!null|u?random|shm/)")


def serve(descriptor: int, folder: Path, modules: list[str]) -> list[str]:
    """Returns only in a trial's process, with its arguments."""
    cores, started_with = os.sched_getaffinity(0), set(sys.modules)
    preload(modules)
    preload(["numpy.random"] if "numpy" in sys.modules else [])  # each trial would, to seed it
    if flaw := _flaw(cores, [sys.modules[name] for name in sys.modules.keys() - started_with]):
        sys.exit(flaw)
    _drop_exit_work()
    gc.freeze()  # or a collection in a fork would write to, and so copy, every page
    gc.enable()
    sys.stdout.flush()
    if os.fork():  # the child maps no library pages, so it takes no share of them from a trial
        os._exit(0)
    os.setpgid(0, 0)
    INHERITED.folder = folder
    with suppress(OSError), socket.socket(fileno=descriptor) as line, line.makefile("rb") as requests:
        line.sendall(b"%d\n" % os.getpid())
        for request in map(json.loads, requests):
            if "wait for" in request:  # a request of its own, since rivals that take turns are forked meanwhile
                line.sendall(b"%d\n" % os.waitpid(request["wait for"], 0)[1])
            elif trial := os.fork():
                line.sendall(b"%d\n" % trial)
            else:
                return _become(request)
    shutil.rmtree(folder, ignore_errors=True)  # the round may have been killed
    os._exit(0)


def _flaw(cores: set[int], imported: list[Any]) -> str | None:
    """Why a fork would not be like a fresh interpreter."""
    if not (child := os.fork()):  # OpenBLAS ends its idle threads when it sees a fork
        os._exit(0)
    os.waitpid(child, 0)
    opened = (os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    files = (vars(module).get("__file__") for module in imported if hasattr(module, "__dict__"))
    flaws = {
        "started a thread": len(os.listdir("/proc/self/task")) > 1,
        "opened a device": any(map(_DEVICE.match, opened)),
        "bound the process to cores": os.sched_getaffinity(0) != cores,
        "ran your code": any(is_users(file) and Path(file).is_file() for file in files if isinstance(file, str)),
    }
    return next((f"importing {what}" for what, found in flaws.items() if found), None)


def _drop_exit_work() -> None:
    """Each trial would take torch's operator tables apart, and print its compiler's statistics."""
    for finalizer in list(vars(weakref.finalize)["_registry"]):
        finalizer.atexit = False
    if statistics := getattr(sys.modules.get("torch._dynamo.utils"), "dump_compile_times", None):
        atexit.unregister(statistics)


def _become(request: dict[str, Any]) -> list[str]:
    os.setpgid(0, request["group"])
    INHERITED.holders = os.getppid(), os.getpid()
    for descriptor, path in enumerate(request["outputs"], 1):
        with open(path, "ab") as output:
            os.dup2(output.fileno(), descriptor)
    if request["view"]:
        enter_by(request["view"])
    os.environ |= request["variables"]
    tempfile.tempdir = None
    # Python reseeds its own generator after a fork, and these would keep the server's state.
    if generator := sys.modules.get("numpy.random"):
        generator.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    return list(request["arguments"])
