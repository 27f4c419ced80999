"""Noting which of the user's files a trial imports, in its worker processes too."""

import json
from importlib.machinery import ExtensionFileLoader, SourceFileLoader
from pathlib import Path
from typing import Any

from benchlib.store.files import hash_file, is_users


def log_imports(log: Path) -> None:
    """Append each file to `log` as it is loaded: forked workers inherit the hook, and a crash loses nothing."""

    def hook(loader_class: Any) -> None:
        execute = loader_class.exec_module

        def exec_module(loader: Any, module: Any) -> None:
            if is_users(loader.path) and Path(loader.path).is_file():
                with log.open("a") as stream:
                    stream.write(json.dumps([loader.path, hash_file(Path(loader.path))]) + "\n")
            execute(loader, module)

        loader_class.exec_module = exec_module

    hook(SourceFileLoader)
    hook(ExtensionFileLoader)


def logged_imports(log: Path) -> dict[Path, str]:
    lines = log.read_text().splitlines() if log.exists() else []
    return {Path(path): content for path, content in map(json.loads, lines)}
