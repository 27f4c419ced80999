"""No token or password reaches a record, a log, a table or a page."""

import os

import pytest

from benchlib.store.secrets import Secrets

INHERITED = {
    "HF_TOKEN": "hf_aB3dE5gH7jK9mN1pQ",
    "MY_API_TOKEN": "t0k/en+With=Signs",
    "PGPASSWORD": "test",
    "DATABASE_URL": "postgres://reader:s3cr%40t-word@localhost/db",
}
LEAKS = ["aB3dE5g", "With=Signs", "With%3DSigns", "s3cr%40t", "s3cr@t", "own-pa55", "inTheSpec"]


def test_a_failing_command_that_prints_its_secrets_leaks_none(project):
    project.write(
        "work.sh",
        r"""
        case $1 in
          crash) env; echo "$@"
            echo "denied: $HF_TOKEN $MY_API_TOKEN $DATABASE_URL https://me:own-pa""55@localhost" >&2; exit 1;;
          cut) printf '%0310d%s %s\n' 0 "$HF_TOKEN" "$SERVICE_KEY";;
          fine) echo '{"latest_ms": 1}';;
        esac
        """,
    )
    project.write(
        "spec.yaml",
        """
        kind: command
        command: [sh, work.sh, "{how}", --api-key=inTheSpec1, --password, inTheSpec2, "{token}"]
        token: inTheSpec3
        # WANDB_API_KEY: inTheSpec4
        env: {SERVICE_KEY: writtenInTheSpec-inTheSpec}
        metric: {name: latest_ms, better: lower}
        matrix: {how: [fine, crash, cut]}
        compare: {axis: how}
        repeats: 1
        """,
    )
    output = project.run(status=1, env=os.environ | INHERITED)
    project.quick("export", "markdown", "spec.yaml", "-o", "reports")
    assert [row["status"] for row in project.table("trials")] == ["ok", "error", "invalid"]
    assert "denied: *** *** postgres://reader:***@localhost/db https://me:***@localhost" in output
    # The current run's orders must carry the spec's own variables to its jobs.
    files = [each for each in project.folder.glob("re*/**/*") if each.is_file() and ".state/run" not in str(each)]
    texts = {"the terminal": output} | {str(each): each.read_text() for each in files}
    assert [(place, leak) for place, text in texts.items() for leak in LEAKS if leak in text] == []
    assert project.plan()["to_run"] == 1


def test_ordinary_settings_with_such_names_stay_as_they_are():
    settings = {"key": "timestamp", "command": ["sort", "--key", "data/part1.txt", "--pad-token", "<|endoftext|>"]}
    assert Secrets.in_spec(settings).labelled(settings) == settings


@pytest.mark.parametrize(
    ("name", "value", "printed", "shown"),
    [
        ("GITHUB_PAT", "ghp_0123456789", "ghp_0123456789", "***"),
        ("api_key", "abc/def+123", "?k=abc%2Fdef%2B123", "?k=***"),
        ("AUTHORIZATION", "Bearer abcdefghijklmnopqrs", "bad abcdefghijklmnopqrs", "bad ***"),
        ("SSH_KEY", "-----BEGIN-----\nAAAAB3NzaC1yc2EAAAA\n", "line 2: AAAAB3NzaC1yc2EAAAA", "line 2: ***"),
        ("PROXY", "http://u:p%40ssword@localhost", "wrong: p@ssword", "wrong: ***"),
        ("OTHER", "", "https://0123456789abcdef01@localhost/x", "https://***@localhost/x"),
        ("TOKENIZERS_PARALLELISM", "disabled", "disabled", "disabled"),
        ("MAX_TOKENS", "4096", "4096", "4096"),
        ("SORT_KEY", "name", "name", "name"),
        ("KEY_FILE", "/dev/null", "/dev/null", "/dev/null"),
        ("PWD", "elsewhere", "elsewhere ssh://git@localhost:22/x", "elsewhere ssh://git@localhost:22/x"),
    ],
)
def test_what_counts_as_a_secret(name, value, printed, shown):
    assert Secrets({name: value}).masked(printed) == shown
