import os
from pathlib import Path

import pytest
from hypothesis import settings
from project import Project, require

# Two tests run at once, and OpenMP threads that spin while they wait would slow both tenfold.
os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
# Many tests trip a gate, and each would then be profiled for ten seconds. tests/cli/test_explain.py unsets this.
os.environ["BENCHLIB_EXPLAIN_SECONDS"] = "0"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "project")


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    """For tests that all look at one slow run."""
    return Project(tmp_path_factory.mktemp("shared") / "project")


@pytest.fixture
def slurm():
    """Never a real cluster's."""
    configuration = Path("/etc/slurm/slurm.conf")
    ours = configuration.exists() and "ClusterName=benchlib\n" in configuration.read_text()
    require(ours, "sudo profiles/slurm/single-node.sh")
