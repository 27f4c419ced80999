"""A user's folder that is a git repository."""

import os
import subprocess

from project import Project

_AUTHOR = {
    f"GIT_{role}_{part}": text
    for role in ("AUTHOR", "COMMITTER")
    for part, text in (("NAME", "A. Tester"), ("EMAIL", "tester@example.org"))
}


SHELL_GATE = """
    kind: command
    command: [sh, bench.sh]
    metric: {name: cost, better: lower}
    repeats: 3
    matrix: {revision: [main, working-tree]}
    compare: {axis: revision, fail_if: slower}
"""
PRINT_COST = """echo "{\\"cost\\": $(cat %s)}"\n"""


def costs(project):
    return {name: float(row["value"]) for name, row in project.headline("cost", "revision").items()}


class Repository(Project):
    def __init__(self, folder):
        super().__init__(folder)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *words):
        variables = os.environ | _AUTHOR | {"GIT_CONFIG_GLOBAL": os.devnull}
        command = ["git", "-c", "protocol.file.allow=always", *map(str, words)]
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, subject, files=None):
        """Only these files are added."""
        for name, content in (files or {}).items():
            self.write(name, content)
            self.git("add", name)
        self.git("commit", "--quiet", "--allow-empty", "--all", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def snapshot(self):
        """All that is the user's, git's own files included."""
        files = (path for path in self.folder.rglob("*") if path.is_file())
        made = ("results", "reports", ".snakemake")
        return {path: path.read_bytes() for path in files if path.relative_to(self.folder).parts[0] not in made}

    @property
    def checkouts(self):
        return [path for path in self.folder.glob("results/.checkouts/*") if path.is_dir()]
