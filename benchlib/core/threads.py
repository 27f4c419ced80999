"""The variables that size libraries' pools of threads. Snakemake overwrites them all in each job."""

import json
import os

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "GOTO_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
_KEPT = "BENCHLIB_SHELL_THREADS"


def shell_threads() -> dict[str, str]:
    """Those that the user's shell had."""
    own = {name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ}
    return dict(json.loads(os.environ[_KEPT])) if _KEPT in os.environ else own


def keep_shell_threads() -> None:
    """For the jobs that plan again."""
    os.environ[_KEPT] = json.dumps(shell_threads())
