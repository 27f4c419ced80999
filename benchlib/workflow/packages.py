"""Building the environments that `packages` asks for. A run does so before it plans, as keys hold their versions."""

import contextlib
import fcntl
import subprocess
import tempfile
from collections.abc import Sequence

from benchlib.components import environments, extras
from benchlib.components.interpreters import interpreter
from benchlib.components.packages import Environment, requirements
from benchlib.core.text import printable
from benchlib.plan.packages import unbuilt
from benchlib.spec.model import Spec
from benchlib.store.secrets import Secrets

_LINES_SHOWN = 3


def build_environments(specs: Sequence[Spec]) -> None:
    """The trials of one that cannot be built will record why."""
    for environment, waiting in unbuilt(specs).items():
        spec, first = waiting[0]
        masked, wanted = Secrets.known(*spec.secrets).masked, ", ".join(requirements(first.settings))
        print(printable(masked(f"installing {wanted}")), flush=True)
        try:
            fault = _build(environment)
        except subprocess.CalledProcessError:
            fault = f"{environment.base} cannot make a virtual environment"
        except OSError as error:
            fault = (
                f"{error.filename}: {error.strerror}; check `python`, or set BENCHLIB_ENVIRONMENTS to another folder"
            )
        for _, configuration in waiting if fault else ():
            configuration.fault = masked(f"{wanted} could not be installed: {fault}")


def _build(environment: Environment) -> str | None:
    folder = environment.folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock, tempfile.TemporaryFile("w+", errors="replace") as log:
        fcntl.flock(lock, fcntl.LOCK_EX)  # a run in another folder may be building it
        if environment.is_ready:
            return None
        if not (ready := folder / extras.READY).exists():
            # `addsitedir` also follows the base's editable installs.
            folders = interpreter(environment.base, "", environment.spec_folder).package_folders
            environments.create(
                folder, environment.base, [f"import site; site.addsitedir({str(one)!a})" for one in folders]
            )
        ready.unlink(missing_ok=True)
        with contextlib.chdir(environment.spec_folder):
            is_installed = environments.install(folder, environment.requirements, dict(environment.variables), log)
        if is_installed:
            ready.write_text(environment.stamp)
            return None
        log.seek(0)
        lines = [line.strip() for line in log if line.strip()]
        errors = [line.partition(":")[2].strip() for line in lines if line.lower().startswith("error:")]
        return "; ".join((errors or lines)[-_LINES_SHOWN:]) or "pip failed"
