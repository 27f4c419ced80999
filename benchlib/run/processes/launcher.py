"""Starts a task's process and says how it ended."""

import os
import re
import shlex
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from pathlib import Path
from subprocess import SubprocessError
from typing import IO

from benchlib.components.plugins import import_root
from benchlib.core.contracts import Failure
from benchlib.core.profiles import FOLDER, PROFILED
from benchlib.core.tasks import FAILED, Exit, Launcher, Outcome, Status, Task
from benchlib.core.text import plain_text
from benchlib.devices import machine
from benchlib.measure.launch import EXITED_EARLY, ending
from benchlib.run import profiles
from benchlib.run.private_writes import View
from benchlib.run.processes import leftovers, process
from benchlib.run.processes.caches import SharedReads, hide, moved_aside, remade
from benchlib.run.processes.environment import environment, private_part
from benchlib.run.processes.freezing import PauseWatch, Tree
from benchlib.run.processes.import_log import logged_imports
from benchlib.run.processes.isolation import isolated, with_fix
from benchlib.run.processes.servers import Server, Servers
from benchlib.run.processes.watching import FileWatch, UseWatch, noting_reads
from benchlib.run.telemetry import Recorder
from benchlib.run.turns import TrialHandle
from benchlib.store.files import Hashes, full_disk, read_json, write_json
from benchlib.store.secrets import Secrets, secrets_in_variables

_KEPT_OUTPUT_BYTES = 1 << 20
_LONGEST_LINE_BYTES = 16 << 20
_LONGEST_REASON = 400
_FINISHED = "finished; trials.csv has its status, which is `invalid` if it disagrees with its rivals"
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out of memory|can(no|')t allocate memory|std::bad_alloc|OOM when allocating|STATUS_ALLOC_FAILED",
    re.IGNORECASE,
)


def execute(
    task: Task,
    log: Path,
    hashes: Hashes,
    work: Callable[[Task, Launcher], Outcome],
    recorder: Recorder | None = None,
    servers: Servers | None = None,
    handle: TrialHandle | None = None,
) -> Outcome:
    """Do a task's work in a private temporary folder, and note the files that it depended on."""
    log.parent.mkdir(parents=True, exist_ok=True)
    file_watch, kills_before = FileWatch(task, hashes), machine.oom_kills()
    with leftovers.scratch() as scratch, log.open("wb") as stream, ExitStack() as held:
        task = moved_aside(task, scratch.folder)
        launcher = _Launcher(task, scratch, stream, recorder, servers or Servers(), handle, held)
        outcome = Outcome("unsupported", task.unsupported) if task.unsupported else work(task, launcher)
        outcome.imports |= launcher.imports()
        outcome.warnings += task.warnings
        launcher.note_shared_files(outcome)
        launcher.note_profile(outcome)
        if outcome.status == "error" and _ran_out_of_memory(outcome.reason, kills_before):
            outcome.status = "oom"
        # Output that a full disk has swallowed looks `invalid`, which would never be retried.
        if outcome.status in FAILED and (full := full_disk(log.parent)):
            outcome = Outcome("error", full)
        if launcher.use_watch:  # first, since expanding a glob of `inputs` lists folders
            launcher.use_watch.conclude(outcome, hashes)
        outcome = file_watch.conclude(outcome, launcher.read)
        outcome.paused_seconds = launcher.pauses.seconds
        _mask(outcome, launcher.secrets)
        ending = _FINISHED if outcome.status == "ok" else f"{outcome.status} {outcome.reason}"
        stream.write(f"\n--- {ending}\n".encode(errors="replace"))
    return outcome


def _mask(outcome: Outcome, secrets: Secrets) -> None:
    """Any of these may quote the user's code."""
    outcome.reason = secrets.masked(plain_text(outcome.reason))[:_LONGEST_REASON]
    for texts in (outcome.warnings, outcome.caveats):
        texts[:] = map(secrets.masked, texts)
    for causes in (outcome.unmeasured, outcome.unchecked):
        causes |= {name: secrets.masked(cause) for name, cause in causes.items()}


def _ran_out_of_memory(reason: str, kills_before: int) -> bool:
    killed = re.search(rf"SIGKILL|signal: Killed|status {128 + signal.SIGKILL}", reason)
    return bool(_OUT_OF_MEMORY.search(reason) or (killed and machine.oom_kills() > kills_before))


class _Launcher:
    def __init__(
        self,
        task: Task,
        scratch: leftovers.Scratch,
        log: IO[bytes],
        recorder: Recorder | None,
        servers: Servers,
        handle: TrialHandle | None,
        held: ExitStack,
    ) -> None:
        self._task, self._leftovers, self._scratch, self._log = task, scratch, scratch.folder, log
        self._recorder, self._servers, self._handle = recorder, servers, handle
        self._tree = handle.tree if handle else Tree(servers.pids)
        self.secrets = Secrets.known(settings=task.settings)
        self.pauses = PauseWatch(self._tree)
        # The paths of those of the task's `copies` that it read.
        self.read: set[str] = set()
        self.use_watch: UseWatch | None = None
        self._held, self._view = held, View()
        self._shared_reads: SharedReads | None = None

    def _isolate(self, server: Server | None) -> None:
        """Once for all of the task's processes, and before any clock starts. Raises Failure."""
        task = self._task
        if (task.checkout or task.private_writes or task.notes_shared_reads or task.hidden) and not self._shared_reads:
            try:
                shared = server.view if server and not task.private_writes else None
                self._view = shared or self._held.enter_context(isolated(task, self._scratch))
                hide(self._task, self._view)
                self._shared_reads = SharedReads(self._task, self._view)
            except OSError as error:
                raise Failure(f"cannot keep its writes from your files: {error}") from None

    def note_shared_files(self, outcome: Outcome) -> None:
        if self._shared_reads:
            outcome.shared_read = self._shared_reads.names()
            outcome.derived = remade(self._task, self._view, self._shared_reads.rewritten())
            outcome.reason = with_fix(outcome.reason, self._task)

    def note_profile(self, outcome: Outcome) -> None:
        if outcome.status == "ok" and FOLDER in self._task.variables:
            folder = Path(self._variables[FOLDER])
            outcome.series[PROFILED] = profiles.collect(folder, self._scratch / "err", self.secrets)

    def function(self, reference: str, timeout: float | None) -> Outcome:
        task_file, outcome_file = self._scratch / "task.json", self._scratch / "outcome.json"
        server = self._server() if self._task.forks else None
        try:
            self._isolate(server)
        except Failure as failure:
            return Outcome("error", str(failure))
        line = self._handle.listen(self._scratch / "turns") if self._handle else None
        write_json(task_file, vars(replace(self._task, turn_line=line)))
        files = map(str, [task_file, outcome_file, self._scratch / "imports"])
        argv = process.worker_command(self._task, reference, *files)

        def start(outputs: process.Outputs, supervision: process.Supervision) -> process.Finished:
            if server:
                own_view = self._view.links if self._task.private_writes else ()
                return server.fork(argv, private_part(self._variables, self._scratch), outputs, supervision, own_view)
            return process.run(argv, self._task.folder, self._variables, outputs, supervision)

        ended = self._run(argv, start, timeout, server)
        if ended.status != "ok":
            return Outcome(ended.status, ended.reason)
        if not outcome_file.exists():
            return Outcome("error", EXITED_EARLY)
        outcome = Outcome(**read_json(outcome_file))
        outcome.observed["start"] = "forked" if server else "fresh"
        return outcome

    @cached_property
    def _variables(self) -> dict[str, str]:
        variables = environment(self._task, self._scratch)
        self.secrets = Secrets(self.secrets.values | secrets_in_variables(variables))
        return variables

    def _server(self) -> Server | None:
        try:
            return self._servers.of(self._task, self._variables, self._scratch)
        except (Failure, OSError, ValueError, SubprocessError) as obstacle:  # a fault that matters will show again
            self._write(f"--- no fork server: {obstacle}\n")
            return None

    def program(
        self, argv: Sequence[str], timeout: float | None, cwd: Path | None = None, off_clock_as: str = ""
    ) -> Exit:
        folder = cwd or self._task.folder

        def start(outputs: process.Outputs, supervision: process.Supervision) -> process.Finished:
            variables = self._variables | ({} if folder == self._task.folder else {"PWD": str(folder.resolve())})
            words = argv if off_clock_as else profiles.wrapped(argv, variables)
            return process.run_from_stub(words, folder, variables, outputs, supervision)

        return self._run(argv, start, timeout, off_clock_as=off_clock_as)

    def _run(
        self,
        argv: Sequence[str],
        start: Callable[[process.Outputs, process.Supervision], process.Finished],
        timeout: float | None,
        server: Server | None = None,
        off_clock_as: str = "",
    ) -> Exit:
        self._write("\n" * bool(self._log.tell()) + f"{off_clock_as} $ {shlex.join(argv)}\n".lstrip())
        try:
            self._isolate(server)
            _ = self._variables  # they are made before any clock starts
        except Failure as failure:
            return Exit("error", str(failure), 0, "")
        files = {"stdout": self._scratch / "out", "stderr": self._scratch / "err"}
        with files["stdout"].open("w+b") as out, files["stderr"].open("w+b") as err:
            try:
                with self._watched(timeout, server, is_measured=not off_clock_as) as supervision:
                    finished = start((out, err), supervision)
            except (OSError, ValueError, SubprocessError) as error:
                return Exit("error", f"cannot start {argv[0]}: {getattr(error, 'strerror', error)}", 0, "")
            printed, complained = self._keep("stdout", out), self._keep("stderr", err)
        status, reason = _ending(finished, timeout)
        if status != "ok" and (complained or printed):
            reason += f": {_last_words(complained or printed)}"
        last_line = "".join(printed[-1:]).strip()
        return Exit(status, reason, finished.seconds, last_line, finished.peak_bytes, finished.abandoned, files)

    @contextmanager
    def _watched(
        self, timeout: float | None, server: Server | None, is_measured: bool
    ) -> Iterator[process.Supervision]:
        scratches = [*([server.scratch] if server else []), self._leftovers]
        self.use_watch = self.use_watch or self._held.enter_context(closing(UseWatch(self._task, self._view)))
        with ExitStack() as watches:
            if copies := [path for paths in self._task.copies.values() for path in paths]:
                watches.enter_context(noting_reads(copies, self.read, self._view))
            if self._task.notes_shared_reads and self._shared_reads:
                watches.enter_context(self._shared_reads.watched())
            if self._recorder and is_measured:
                watches.enter_context(self.pauses)
                watches.enter_context(self._recorder.beside(self._tree, server.pid if server else None))
            supervision = watches.enter_context(process.supervised(timeout, self._tree, *scratches))
            if self._handle and is_measured:
                supervision = supervision._replace(attend=partial(self._handle.attend, self._recorder))
            yield supervision._replace(enter=self._view.enter)

    def imports(self) -> dict[str, str]:
        """Imported files that the key does not cover, named from the import root so that a project can move."""
        root = import_root(self._task.settings, self._task.folder).resolve()
        pinned = {Path(path).resolve() for path in self._task.pinned}
        logged = logged_imports(self._scratch / "imports")
        imported = {self._task.folder / path: content for path, content in logged.items()}
        return {
            os.path.relpath(path.resolve(), root): content
            for path, content in imported.items()
            if path.resolve() not in pinned and not path.is_relative_to(self._scratch)
        }

    def _write(self, text: str) -> None:
        self._log.write(self.secrets.masked(text).encode(errors="replace"))
        self._log.flush()

    def _keep(self, title: str, output: IO[bytes]) -> list[str]:
        """Copy the end of a stream into the log, and give its last lines that are not blank."""
        end = _last_lines(output, _KEPT_OUTPUT_BYTES) or _last_lines(output, _LONGEST_LINE_BYTES)
        if end is None:
            end = b"(a line of over %d MiB, which is the limit)" % (_LONGEST_LINE_BYTES >> 20)
        if kept := os.fsencode(self.secrets.masked(os.fsdecode(end)))[-_KEPT_OUTPUT_BYTES:]:
            is_cut = output.tell() > _KEPT_OUTPUT_BYTES
            self._log.write(f"\n--- {title}{f', the end of {output.tell()} bytes' if is_cut else ''}\n".encode() + kept)
        lines = (plain_text(line.decode("utf-8-sig", errors="replace")) for line in end.splitlines())
        return [drawing for line in lines for drawing in line.split("\r") if drawing.strip()]


def _last_lines(output: IO[bytes], most_bytes: int) -> bytes | None:
    """Whole lines, since half a secret would not be recognised. None if the last is too long."""
    skipped = output.seek(max(output.seek(0, os.SEEK_END) - most_bytes, 0))
    end = output.read()
    if not skipped:
        return end
    whole = b"".join(end.splitlines(keepends=True)[1:])
    return whole if whole.strip() else None


def _last_words(lines: list[str]) -> str:
    """Up to three last lines, stopping at an indented one: of a traceback, that leaves the exception."""
    unindented = list(takewhile(lambda line: not line[:1].isspace(), reversed(lines[-3:])))
    return " ".join(reversed(unindented)) or lines[-1].strip()


def _ending(finished: process.Finished, timeout: float | None) -> tuple[Status, str]:
    if finished.timed_out:
        return "timeout", f"still running at the timeout of {timeout} s"
    return ("error", ending(finished.returncode)) if finished.returncode else ("ok", "")
