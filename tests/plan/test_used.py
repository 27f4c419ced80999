"""A stored trial depends on what it was seen to use. The programs print what they read, so a stale value shows."""

import json
import os
import shutil
import sys
import threading
import venv
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from project import reasons
from repository import Repository
from tokenizers import Tokenizer, models, pre_tokenizers

SPEC = "kind: command\ncommand: [sh, work.sh]\nrepeats: 2\n"
PRINT = """printf '{"value": %%s}\\n' "$(%s)"\n"""


def values(project, metric="value"):
    return {float(row[metric]) for row in project.table("trials")}


def why(project, env=None):
    return reasons(json.loads(project.call_warm("plan", "--json", "spec.yaml", env=env)))


def test_a_program_that_a_script_starts_counts_as_path_gives_it(project, tmp_path):
    def install(folder, value):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "tool-1").write_text(f"#!/bin/sh\necho {value}\n")
        (tmp_path / folder / "tool-1").chmod(0o755)
        (tmp_path / folder / "tool").unlink(missing_ok=True)
        (tmp_path / folder / "tool").symlink_to("tool-1")

    env = os.environ | {"PATH": f"{tmp_path}/first:{tmp_path}/second:{os.environ['PATH']}"}
    project.write("spec.yaml", SPEC)
    project.write("work.sh", PRINT % "tool")
    install("second", 1)
    project.run_warm(env=env)
    install("first", 1)
    assert why(project, env) == set()
    install("first", 2)
    assert why(project, env) == {"the program tool, the program tool-1 changed"}
    project.run_warm(env=env)
    assert values(project) == {2}


def test_files_that_a_trial_reads_count_and_its_outputs_and_other_files_do_not(project, tmp_path):
    read = ["conf/deep/a.cfg", ".hidden", "results/mine.txt", "linked/b", "parts/1", "crowd/7"]
    (tmp_path / "elsewhere").mkdir()
    (project.folder / "linked").symlink_to(tmp_path / "elsewhere")
    for name in [*read, "unread.txt", "conf/deep/unread.cfg", *(f"crowd/{number}" for number in range(2100))]:
        project.write(name, "1\n")
    project.write("calls", "")
    total = f"cat {' '.join(read).replace('parts/1', 'parts/*')} | awk '{{sum += $1}} END {{print sum}}'"
    project.write("work.sh", "cat calls stamp; echo >> calls; date +%N > stamp\n" + PRINT % total)
    project.write("spec.yaml", SPEC)
    project.run_warm()
    for name in ("unread.txt", "conf/deep/unread.cfg", "conf/deep/new.cfg", "new.txt", "calls"):
        project.write(name, "2\n")
    for name in read:
        project.write(name, "1\n")
    assert why(project) == set()
    for name in read:
        project.write(name, "2\n")
        assert why(project) == {f"{'the folder crowd' if 'crowd' in name else name} changed"}
        project.write(name, "1\n")
    project.write("parts/2", "10\n")
    assert why(project) == {"the folder parts changed"}
    project.run_warm()
    assert values(project) == {16} and why(project) == set()


def test_a_folder_counts_that_a_trial_lists_without_opening_its_files(project):
    project.write("spec.yaml", SPEC)
    project.write("work.sh", "ls results reports\n" + PRINT % "echo data/*/* | wc -w")
    project.write("data/cats/1", "")
    project.write("other/1", "")
    project.run_warm()
    project.write("other/2", "")
    project.write("results/new", "")
    project.write("data/cats/1", "edited")
    assert why(project) == set()
    project.write("data/cats/2", "")
    assert why(project) == {"the folder data/cats changed"}
    project.run_warm()
    project.write("data/dogs/1", "")
    assert values(project) == {2} and why(project) == {"the folder data changed"}


def test_a_module_that_is_imported_from_its_bytecode_counts(project):
    project.write("spec.yaml", SPEC.replace("sh, work.sh", "python, -S, main.py"))
    project.write("main.py", """print('{"value": %d}' % __import__("la" + "te").VALUE)""")
    project.write("late.py", "VALUE = 1")
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    project.run_warm(env=env)
    assert list(project.folder.glob("__pycache__/late.*"))
    project.run_warm("spec.yaml", "--fresh", env=env)
    project.write("late.py", "VALUE = 22")
    project.run_warm(env=env)
    assert values(project) == {22}


def test_a_file_that_one_rival_writes_and_another_reads_is_an_output(project):
    project.write("spec.yaml", "kind: command\ncommand: [sh, '{script}']\nmatrix: {script: [a.sh, b.sh]}\n")
    project.edit("spec.yaml", "matrix", "repeats: 3\ncompare: {axis: script}\nmatrix")
    project.write("a.sh", "date +%N > out")
    project.write("b.sh", "cat out || true")
    project.run_warm()
    assert why(project) == set()


@pytest.mark.slow
def test_functions_that_take_turns_depend_only_on_what_they_read(project):
    project.write("work.py", "SIZE = int(open('size').read())\ndef a(): return SIZE\ndef b(): return SIZE + 0")
    project.write("spec.yaml", "kind: function\nmatrix: {function: [work.py:a, work.py:b]}\ncompare: {axis: function}")
    project.edit("spec.yaml", "matrix", "repeats: 1\nmatrix")
    for name in ["size", *(f"crowd/{number}" for number in range(2100))]:
        project.write(name, "1")
    project.run_warm()
    project.write("crowd/7", "2")
    assert why(project) == set()
    project.write("size", "2")
    assert why(project) == {"size changed"}


@pytest.mark.parametrize(
    ("command", "reason"), [("python, main.py", "a requirement of top"), ("sh, work.sh", "the program python")]
)
def test_an_upgrade_counts_of_a_library_that_no_code_of_the_user_s_names(project, tmp_path, command, reason):
    def install(name, version, *requirements):
        lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {each}" for each in requirements)]
        project.write(site / f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
        project.write(site / f"{name}-{version}.dist-info/RECORD", f"{name}.py,,")
        project.write(site / f"{name}.py", "")

    venv.create(tmp_path / "env")
    (site,) = tmp_path.glob("env/lib/*/site-packages")
    env = os.environ | {"PATH": f"{tmp_path}/env/bin:{os.environ['PATH']}"}
    install("top", 1, "Mid.dle[fast]>=1")
    install("mid_dle", 1, "top", "bottom; extra == 'fast'")
    install("bottom", 1)
    project.write("main.py", "import top")
    project.write("work.sh", "python main.py")
    project.write("spec.yaml", SPEC.replace("sh, work.sh", command))
    project.run_warm(env=env)
    assert why(project, env) == set()
    shutil.rmtree(site / "bottom-1.dist-info")
    install("bottom", 2)
    (found,) = why(project, env)
    assert found.startswith(reason)


def test_ignored_data_that_a_checkout_reads_counts(tmp_path):
    project = Repository(tmp_path / "project")
    project.commit("Start", {"spec.yaml": f"{SPEC}revision: main", "work.sh": PRINT % "cat data/size"})
    project.commit("Ignore", {".gitignore": "data/"})
    for size in (1, 2):
        project.write("data/size", str(size))
        project.run_warm()
        assert values(project) == {size} and why(project) == set()


class Hub(BaseHTTPRequestHandler):
    """It has one repository, whose `main` is the server's `commit` and holds the server's `files`."""

    def do_HEAD(self):
        content = self.server.files.get(self.path.partition("?")[0].rpartition("/")[2])
        self.send_response(404 if content is None else 200)
        self.send_header("X-Repo-Commit", self.server.commit)
        self.send_header(*(("X-Error-Code", "EntryNotFound") if content is None else ("ETag", f"{hash(content):x}")))
        self.send_header("Content-Length", str(len(content or "")))
        self.end_headers()
        return content or ""

    def do_GET(self):
        self.wfile.write(self.do_HEAD().encode())

    def log_message(self, *_):
        self.server.requests += 1


@pytest.fixture
def hub(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commit, server.files, server.requests = "a" * 40, {}, 0
        server.env = os.environ | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        server.env |= {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_CACHE": str(tmp_path / "hub/hub")}
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_a_model_s_name_counts_by_the_commit_that_it_resolves_to(project, hub):
    fetch = "import sys, huggingface_hub as hub\nprint(open(hub.hf_hub_download(sys.argv[1], 'value.json')).read())"
    project.write("fetch.py", fetch)
    project.write("spec.yaml", SPEC.replace("sh, work.sh", f"{sys.executable}, fetch.py, some/model"))
    hub.files = {"value.json": '{"value": 1}'}
    project.run_warm(env=hub.env)
    assert why(project, hub.env) == set()
    hub.commit, hub.files = "b" * 40, {"value.json": '{"value": 2}'}
    asked = hub.requests
    assert why(project, hub.env | {"HF_HUB_OFFLINE": "1"}) == set() and hub.requests == asked
    assert why(project, hub.env) == {"the commit of some/model changed"}
    project.run_warm(env=hub.env)
    assert values(project) == {2}


@pytest.mark.slow
def test_a_new_commit_of_a_tokenizer_converts_the_text_again(project, hub):
    dataset = "{name: text, path: a.txt, tokenizer: some/tokenizer}"
    project.write("spec.yaml", f"kind: loader\ndataset: {dataset}\nsequence_length: 8\nbatch_size: 2\nrepeats: 1")
    project.write("a.txt", "a-a " * 64)
    for commit, splitter, blocks in [("a", pre_tokenizers.WhitespaceSplit, 8), ("b", pre_tokenizers.Whitespace, 24)]:
        tokenizer = Tokenizer(models.WordLevel({"a": 0, "-": 1, "a-a": 2}, "a"))
        tokenizer.pre_tokenizer = splitter()
        config = json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"})
        hub.commit, hub.files = commit * 40, {"tokenizer.json": tokenizer.to_str(), "tokenizer_config.json": config}
        project.run_warm(env=hub.env)
        (facts,) = project.folder.glob("results/data/*/facts.json")
        assert json.loads(facts.read_text())["samples"] == blocks and why(project, hub.env) == set()
    assert len(project.records()) == 2


@pytest.mark.slow
def test_a_built_in_model_counts_by_its_commit(project, hub):
    model = "{name: huggingface, repository: some/model, config: {n_embd: 8}}"
    project.write("spec.yaml", f"kind: step\nmodel: {model}\nsequence_length: 8\nbatch_size: 2")
    hub.files = {"config.json": json.dumps({"model_type": "gpt2", "n_layer": 1, "n_head": 1, "vocab_size": 32})}
    for commit, count in [("a", 1), ("a", 1), ("b", 2)]:
        hub.commit = commit * 40
        project.run_warm("spec.yaml", "--smoke", env=hub.env)
        assert len(project.records()) == count
