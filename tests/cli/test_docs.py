"""The manual: every spec in it is valid, and every link in it leads somewhere."""

import re
from pathlib import Path

import pytest
from project import CHECKOUT
from repository import Repository

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
# What the examples name as the reader's own, without showing it. `check` imports none of it.
STAND_INS = {
    "bench.py": "",
    "train.py": "",
    "ops.py": "def mm(): ...\n",
    "my_code.py": "class Net: ...\ndef matmul(): ...\ndef fused_gelu(): ...\n",
    "my_model.py": "class Net: ...\n",
    **dict.fromkeys(("problems/relu.py", "problems/mlp.py"), "batch_size = Model = get_inputs = get_init_inputs = 0\n"),
    **dict.fromkeys(("candidates/relu.py", "candidates/mlp.py"), "class ModelNew: ...\n"),
    "corpus/a.txt": "one",
    "train.bin": "ab",
    "sentences.txt": "one",
    "pets/index.csv": "image,mask,class\n1.jpg,1.png,cat\n",
    **dict.fromkeys(("pets/1.jpg", "pets/1.png", "speech/yes/1.wav", "scans/1.npy"), ""),
    "src/mylib.py": "",
    "src/train.py": "",
    ".base/src/mylib.py": "",
}


def files_shown(page, language):
    """A block that is a whole file has the file's name as a comment on its first line."""
    blocks = [text for found, text in BLOCK.findall(page.read_text()) if found == language]
    return [(name and name[1], text) for text in blocks for name in [re.match(r"# (\S+\.\w+)\n", text)]]


def prose(page):
    return BLOCK.sub("", page.read_text())


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def links(page):
    """Each as the file that it leads to, and its anchor."""
    targets = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


@pytest.mark.parametrize("page", [page for page in PAGES if files_shown(page, "yaml")], ids=lambda page: page.name)
def test_every_spec_is_valid(project, page):
    shown = files_shown(page, "yaml")
    assert all(name for name, _ in shown), "start each YAML block with its file's name, as a comment"
    project.image("my/images/cats/1.png", seed=0)
    for name, text in [*STAND_INS.items(), *files_shown(page, "python"), *shown]:
        if name:
            project.write(name, text)
    repository = Repository(project.folder)
    repository.git("update-ref", "refs/remotes/origin/main", repository.commit("Start", STAND_INS))
    profiles = [Path(name).parent for name, _ in shown if Path(name).name == "targets.yaml"]
    for name in (name for name, _ in shown if Path(name).parent not in profiles):
        assert re.fullmatch(rf"{re.escape(name)}: ok, .*\n", project.quick("check", name))
        for profile in profiles:
            assert "to run" in project.quick("plan", name, "--profile", str(profile))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    broken = [
        (path, anchor) for path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_path_into_the_checkout_exists(page):
    text = page.read_text()
    paths = re.findall(r"(?:\b(?:benchmarks|tests|specs/studies)|(?<=`)benchlib)/[\w/.-]*\w", text)
    paths += [f"benchmarks/{name}.py" for name in re.findall(r"python -m benchmarks\.(\w+)", text)]
    # Capitals stand for a name of the reader's choice.
    assert [path for path in paths if path.islower() and not (CHECKOUT / path).exists()] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {path for path, _ in links(PAGES[0])}
