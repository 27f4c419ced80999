"""The contract suite over the built-in loaders, and over the plug-in that the manual shows."""

import re

import pytest
from libraries import CHOSEN
from project import CHECKOUT

from benchlib.testing import LoaderContract

for name in CHOSEN:
    globals()[f"Test_{name}"] = type(f"Test_{name}", (LoaderContract,), {"loader": name})


@pytest.mark.slow
@pytest.mark.xdist_group("plugin")
class TestTheManualsPlugin(LoaderContract):
    loader = "threads.py:make_loader"

    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def copied_from_the_manual(cls, tmp_path_factory):
        cls.source = tmp_path_factory.mktemp("plugin")
        manual = (CHECKOUT / "docs/guides/own-code.md").read_text()
        (cls.source / "threads.py").write_text(re.search(r"```python\n(# threads.py\n.*?)```", manual, re.DOTALL)[1])
