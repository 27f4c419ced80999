"""No token or password reaches a record, a log, a table or a page."""

import os
import re
import shlex
from pathlib import Path

import pytest
from repository import Repository
from serving import write_spec

import benchlib
from benchlib.core.contracts import Refusal
from benchlib.spec.load import load_text
from benchlib.store.ownership import LOG_HEADING
from benchlib.store.secrets import HANDED_OVER, Secrets, secrets_in_variables
from benchlib.store.typed import read_order, write_order

INHERITED = {
    "HF_TOKEN": "hf_aB3dE5gH7jK9mN1pQ",
    "MY_API_TOKEN": "t0k/en+With=Signs",
    "PGPASSWORD": "test",
    "DATABASE_URL": "postgres://reader:s3cr%40t-word@localhost/db",
}
LEAKS = ["aB3dE5g", "With=Signs", "With%3DSigns", "s3cr%40t", "s3cr@t", "own-pa55", "inTheSpec"]


def leaks(project, output, *secrets):
    """In all that benchlib and Snakemake wrote, but for the checkouts of the user's own files."""
    found = (path for place in ("results", "reports", ".snakemake") for path in project.folder.glob(f"{place}/**/*"))
    files = [path for path in found if path.is_file() and ".checkouts" not in path.parts[:-2]]
    texts = {"the terminal": output} | {str(path): path.read_text(errors="replace") for path in files}
    return [(place, secret) for place, text in texts.items() for secret in secrets if secret in text]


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
    assert leaks(project, output, *LEAKS) == []
    assert project.plan()["to_run"] == 1


def test_a_race_runs_with_its_secrets_and_stores_none(project, tmp_path):
    project.write("keep.sh", f"""printf '%s\\n' "$@" | tee -a {tmp_path}/got""")
    lines = [
        "-H 'Authorization: Bearer made1up2first' made-up-inherited",
        "-u me:made1up,third=part --auth-token madeup --max-tokens 512",
        '--password "made up\'s wörd" --secret-key made1up/with/slashes',
        "unnamed made1up/with/slashes",
    ]
    commands, variables = [f"sh keep.sh {line}" for line in lines], os.environ | {"MY_TOKEN": "made-up-inherited"}
    output = project.call("race", *commands, "--set", "repeats=1", env=variables)
    assert set((tmp_path / "got").read_text().splitlines()) == set(shlex.split(" ".join(lines)))
    assert leaks(project, output, "made1up", "madeup", "made-up", "made up", "third") == []
    assert "--max-tokens 512" in project.table("trials", "race")[1]["command"]


def test_secrets_of_awkward_shapes_reach_the_program_and_no_file(project, tmp_path):
    words = ["--password", "$madeUp1", "--token", "-madeUp2", "-ume:madeUp3", "db://u:a/madeUp4@localhost/x"]
    words += ["-H", "Cookie: a=1; session=madeUp5"]
    project.write("keep.sh", f"""printf '%s\\n' "$@" "$PRIVATE_KEY" | tee {tmp_path}/got""")
    key = "env:\n  PRIVATE_KEY: |\n    madeUp6\n    madeUp7\n"
    project.write("spec.yaml", f"kind: command\ncommand: {['sh', 'keep.sh', *words]}\nrepeats: 1\n{key}")
    output = project.run_warm()
    project.quick("export", "markdown", "spec.yaml", "-o", "reports")
    assert (tmp_path / "got").read_text().splitlines() == [*words, "madeUp6", "madeUp7", ""]
    assert leaks(project, output, "madeUp") == []


@pytest.mark.parametrize("has_manifest", [True, False])
def test_clean_removes_all_that_holds_a_specs_settings(project, has_manifest):
    project.write("spec.yaml", "kind: command\ncommand: [echo, -pUnmarked]\nrepeats: 1")
    project.run_warm()
    for draft in ("results/trials/.0-1.json.7", "results/spec/.trials.csv.7", "reports/.index.html.7"):
        project.write(f"{draft}.draft", "Unmarked")
    project.write("results/snakemake.log", f"{LOG_HEADING}Unmarked")
    if not has_manifest:
        (project.folder / "results/.state/tables/spec.json").unlink()
    assert any(".state/run/" in place for place, _ in leaks(project, "", "Unmarked"))
    assert leaks(project, project.call_warm("clean", "--trials"), "Unmarked") == []


def test_a_key_in_a_requests_body_or_in_pieces_is_not_stored(project):
    secrets = {"extra_body": {"api_key": "made.up/key"}, "env": {"SERVER_SECRET": "qZq:made.up,too"}}
    write_spec(project, "--ttft-ms", 1000, requests=2, warmup=0, concurrency=2, repeats=1, **secrets)
    assert leaks(project, project.run_warm(), "made.up", '"qZq') == []
    assert re.fullmatch(r"{'api_key': '\*\*\*\w{4}'}", project.table("trials")[0]["extra_body"])


def test_a_history_keeps_neither_secrets_nor_escapes_of_its_subjects(tmp_path):
    project = Repository(tmp_path / "project")
    project.commit("Start", {"spec.yaml": "kind: command\ncommand: [echo, --password, made-up-word]\nrepeats: 3"})
    project.commit("A title is cut in the midst of made-up-inherited", {"a": "1"})
    project.commit("\x1b[31mRed\x1b[0m \x9b2J made-up-word, api_key=made-up-too", {"a": "2"})
    output = project.call_warm(
        "history",
        "spec.yaml",
        "main",
        "--set",
        "compare.max_seconds=0.1",
        env=os.environ | {"MY_TOKEN": "made-up-inherited"},
    )
    assert leaks(project, output, "made-up", "\x1b[31m") == []
    assert project.table("history", "spec-history")[-1]["subject"] == r"Red \x9b2J ***, api_key=***"


def test_escapes_in_names_and_errors_reach_neither_python_nor_a_table(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("work.py", "def fail(): raise ValueError('\\x1b[31mbroken\\x1b[0m \\x07')")
    project.write("spec.yaml", 'kind: function\nfunction: work.py:fail\nmatrix: {seed: [1], env.A: ["\\e[2Ja", b]}')
    project.run_warm("spec.yaml", "--set", "repeats=1", status=1)
    for form in ("markdown", "csv", "latex"):
        project.quick("export", form, "spec.yaml", "--set", "repeats=1", "-o", "out")
    printed = str(benchlib.load("spec.yaml", "repeats=1").results())
    texts = [printed, *(file.read_text() for place in ("out", "results/spec") for file in Path(place).iterdir())]
    assert not any("\x1b" in text or "\x07" in text for text in texts)
    assert "ValueError: broken" in printed and r"\x1b[2Ja" in Path("out/spec.csv").read_text()


def test_a_chart_with_an_escape_in_its_label_is_exported(project):
    project.write("spec.yaml", 'kind: command\ncommand: [echo, "{a}"]\nmatrix: {a: ["\\e[2Jx", y]}\nrepeats: 1')
    project.run_warm()
    project.call_warm("export", "svg", "spec.yaml", "-o", "out")
    assert any(r"\x1b[2Jx" in file.read_text() for file in project.folder.glob("out/*.svg"))


def test_an_error_about_the_input_shows_no_secret(project):
    assert "`true --password ***` is there twice" in project.quick("race", *["true --password word"] * 2, status=2)


def test_a_job_without_the_secrets_refuses_its_order(tmp_path, monkeypatch):
    monkeypatch.setenv(HANDED_OVER, '["made-up"]')
    write_order(tmp_path / "order", ["--password", "made-up"])
    assert read_order(tmp_path / "order", list[str]) == ["--password", "made-up"]
    monkeypatch.delenv(HANDED_OVER)
    with pytest.raises(Refusal, match=f"let jobs inherit {HANDED_OVER}"):
        read_order(tmp_path / "order", list[str])


@pytest.mark.parametrize(
    "lines",
    [
        "kind: serve\nurl: http://127.0.0.1:1\nmodel: m\nextra_body: {api_key: ZQX.word/zqx}",
        "kind: serve\nurl: http://127.0.0.1:1\nmodel: m\nextra_body: {auth: {password: 97531}}",
        "kind: command\ncommand: [x, --password, ZQX]",
        "kind: command\ncommand: [x, '--password=zqx and ZQX']",
        "kind: command\ncommand:\n- x\n- --token\n- 'ZQX''s'",
        "kind: command\ncommand: [x, --password, '{word}']\nmatrix: {word: [ZQXa, ZQXb]}",
        "kind: command\ncommand: [x, '{token}']\nmatrix: {token: [ZQXa, ZQXb]}\n"
        "tune: {axes: [token], default: {token: ZQXb}}",
        "kind: command\ncommand: [x]\nenv: {DB_PASSWORD: ZQX}",
        "kind: command\ncommand: [x]  # password: ZQX",
        "kind: command\ncommand: [x]\nenv:\n  PRIVATE_KEY: |\n    --BEGIN KEY--\n    ZQX1\n\n    ZQX2\nrepeats: 1",
        "kind: command\r\ncommand: [x]\r\nenv:\r\n  API_TOKEN: >-\r\n    ZQX one\r\n    ZQX two\r\n",
        "kind: command\ncommand:\n- x\n- --password\n- |+\n  ZQX\n  ZQX's\n\n- --token\n- ZQX a\n  ZQX b",
        'kind: command\ncommand: [x]\nenv:\n  DB_PASSWORD: "ZQX\\x41\\\n    ZQX"',
        "kind: command\ncommand: [x, --password, $ZQXa, '--token=$ZQXb', --secret, \"$2b$ZQX\", --api-key, -ZQXc]",
        "kind: command\ncommand: [x, '-ume:ZQX and ZQX', 'db://u:a/ZQX@host/x', 'db://u:$ZQX@host']",
        "kind: command\ncommand: [x, -H, 'Cookie: a=1; b=ZQX', -H, 'Authorization: Digest a=\"b\", c=\"ZQX\"']",
    ],
)
def test_a_spec_shows_none_of_its_secrets(lines):
    spec = load_text(lines, Path("spec.yaml"))
    settings = [Secrets(spec.secrets).labelled(each.settings) for each in spec.configurations]
    shown = repr([spec.text, settings, [each.labels for each in spec.configurations]])
    assert "zqx" not in shown.lower() and "97531" not in shown and len(set(map(repr, settings))) == len(settings)


@pytest.mark.parametrize(
    "text",
    [
        "curl -H 'Authorization: Bearer <a.b/c>' -H 'X-Api-Key: <word>' -H \"Cookie: <a=1; b=2>\" host",
        "curl -H Authorization:<word> -u me:<pw> --user 'me:<two words>' -u <sk_0123456789abcdef>:",
        "> Authorization: Basic <bWU6cHc=>\r\n> Accept: all",
        "tool --password <1234> --auth-token=<plain> --secret-key <a/b+c=> --token <a.b>; next",
        "PGPASSWORD=<word> psql --db-password '<two words>' && echo",
        "curl 'http://host/?api_key=<word>&page=2' https://me:<pw>@host",
        '{"apiKey":"<word>","n":1} {\\"access_token\\": \\"<word>\\"}',
        "Namespace(hf_token='<word>', steps=2) ['--password', '<word>']",
        "tool --key <a1b2c3d4e5> -u me:<1234> --auth-token <123456> -u localhost:8000",
        '> Cookie: <a=1; session=word>\n> Accept: all\nsent Cookie: <a="1";b=2> to it',
        'curl -H \'Authorization: Digest <user="me", response="word">\' -H \'Cookie: <a="1"; b=2>\' host',
        "tool --password '<$abc>' '--token=<$ABC>' --password <-abc> --secret <--Ab+c> -ume:<pw> -u'me:<a b>'",
        "tool db://u:<ab/cd>@host/x db://u:</a@b>@host 'db://u:<$abc>@host'",
        "tool http://host:8000/@me http://[::1]:80/a@b http://host:$PORT/a@b -u1000:1000; psql --password -h host",
        """sh -c 'tool --password "$VAR" --token $other db://u:$WORD@host --secret "$1"'""",
        "serve --max-tokens 512 --pad-token end --eos_token stop --tokenizer gpt2 --token 5",
        "sort --key=2 --key=2,2n -u a.txt --key data/part1.txt --label-key category",
        "python -u train.py; docker run -u 1000:1000; redis-cli -u redis://localhost:6379",
        "ffmpeg -pass 1; psql --no-password db --password --verbose; tool --password-file a.txt",
        'curl -H "Authorization: Bearer $MY_TOKEN" --password ${WORD} --token $(cat a) --private-key ~/.ssh/id',
        "token: speed up the lexer. KeyError: 'name'. Time per token: 12.5 ms. Reset the password page",
    ],
)
def test_a_secret_is_found_by_the_name_before_it(text):
    """Those in angle brackets, and nothing else."""
    assert Secrets([]).masked(re.sub("<(.*?)>", r"\1", text)) == re.sub("<.*?>", "***", text)


def test_ordinary_settings_with_such_names_stay_as_they_are():
    settings = {"key": "timestamp", "command": ["sort", "--key", "data/part1.txt", "--pad-token", "<|endoftext|>"]}
    settings |= {"max_tokens": 512, "api_key_variable": "MY_KEY", "prepare": ["python", "-u", "train.py"]}
    assert Secrets.known(settings=settings).labelled(settings) == settings


@pytest.mark.parametrize(
    ("name", "value", "printed", "shown"),
    [
        ("GITHUB_PAT", "ghp_0123456789", "ghp_0123456789", "***"),
        ("api_key", "abc/def+123", "?k=abc%2Fdef%2B123", "?k=***"),
        ("AUTHORIZATION", "Bearer abcdefghijklmnopqrs", "bad abcdefghijklmnopqrs", "bad ***"),
        ("SSH_KEY", "-----BEGIN-----\nAAAAB3NzaC1yc2EAAAA\n", "line 2: AAAAB3NzaC1yc2EAAAA", "line 2: ***"),
        ("SSH_KEY", "first-line\nsecond-line", "line 2: second-line", "line 2: ***"),
        ("HEADER", "Cookie: a=1; session=made-up-word", "1 bad session made-up-word", "1 bad session ***"),
        ("DATABASE", "db://u:$word@localhost", "wrong: $word", "wrong: ***"),
        ("PROXY", "http://u:p%40ssword@localhost", "wrong: p@ssword", "wrong: ***"),
        ("OTHER", "", "https://0123456789abcdef01@localhost/x", "https://***@localhost/x"),
        ("PGPASSWORD", "test", "pytest -ptest test", "pytest -p*** ***"),
        ("TOKENIZERS_PARALLELISM", "disabled", "disabled", "disabled"),
        ("MAX_TOKENS", "4096", "4096", "4096"),
        ("SORT_KEY", "name", "name", "name"),
        ("KEY_FILE", "/dev/null", "/dev/null", "/dev/null"),
        ("PWD", "elsewhere", "elsewhere ssh://git@localhost:22/x", "elsewhere ssh://git@localhost:22/x"),
    ],
)
def test_what_counts_as_a_secret(name, value, printed, shown):
    assert Secrets(secrets_in_variables({name: value})).masked(printed) == shown
