"""Which loaders the tests cover. The Makefile installs those that it names in LOADERS."""

import os

from benchlib.components import registry

_NAMED = os.environ.get("LOADERS", "pytorch webdataset").split()
CHOSEN = list(registry.builtin("loaders")) if _NAMED == ["--all"] else _NAMED
# Those that cannot read from S3.
LOCAL_ONLY = ("ffcv", "memmap")


def chosen(*names):
    return [name for name in names if name in CHOSEN]
