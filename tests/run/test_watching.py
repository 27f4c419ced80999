"""Watching files across tasks that follow one another in a job."""

from benchlib.core.tasks import Outcome, Task
from benchlib.run.processes.launcher import execute
from benchlib.store.files import Hashes


def test_each_task_of_a_job_gets_its_own_reads_and_writes(tmp_path):
    (folder := tmp_path / "project").mkdir()
    for name in "abc":
        (folder / name).write_text(name)

    def read_and_written(script):
        def work(task, launch):
            return Outcome(launch.program(["sh", "-c", script], 60).status)

        task = Task("command", {"threads": 1, "python": None, "source": None, "command": [script]}, str(folder))
        outcome = execute(task, tmp_path / "log", Hashes(tmp_path / "hashes.json"), work)
        assert outcome.status == "ok"
        return [[thing for thing in things if thing.startswith("file:")] for things in (outcome.used, outcome.written)]

    assert read_and_written("cat a") == [["file:a"], []]
    (folder / "c").read_text()  # by no task
    (folder / "b").rename(tmp_path / "old")
    (folder / "b").write_text("new")
    assert read_and_written("cat a b") == [["file:a", "file:b"], []]
    assert read_and_written("echo more >> c") == [[], ["file:c"]]
