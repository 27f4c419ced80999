"""DAWNBench entries as people have written them."""

import json

import pytest
from project import browse

LOG = "epoch\thours\ttop1Accuracy\n1\t0.5\t90.1\n2\t1.5\t94.2\n3\t2.5\t95\n"
ENTRY = {"author": "A team <team@example.org>", "authorEmail": "lead@example.org", "timestamp": "2018-4-2"}


def imported(project, files, status=0):
    for name, content in files.items():
        project.write(f"in/{name}", (json.dumps(ENTRY | content) if isinstance(content, dict) else content).encode())
    output = project.quick("import", "dawnbench", "in", status=status)
    return output if status else project.table("entries", "dawnbench")


@pytest.mark.parametrize(
    "log",
    [
        LOG,
        "\ufeff" + LOG.replace("\n", "\r\n"),
        LOG.replace("\n", "\r"),
        LOG.replace("\t", " \t  ").replace("\n", " \n\n"),
        LOG.replace("\t", "   "),
        LOG.replace("\t", "\t\t"),
        LOG.replace("\t", ","),
        LOG.replace("\t", ";").replace(".", ","),
        "epoch\thours\ttop1Accuracy\tat\n1\t1.5\t94\t2018-04-20 10:00\n",
        "epoch   hours top1Accuracy\n1\t1.5\t94\n",
        "My run\n\n" + LOG.upper(),
        "top1Accuracy\thours\tepoch\n90.1\t0.5\t1\n94.2\t1.5\t2\n",
        "epoch\thours\ttop1Accuracy\n0.5\t1\t93.99\n0.5\t1.2\t\n0.5\t1.5\t94\n1\t2\t93\n2\t3\t95\n",
        "epoch\thours\ttop1Accuracy\n1\t0.5\t0.901\n2\t1.5\t0.94\n",
    ],
)
def test_the_time_is_that_of_the_first_row_at_the_threshold(project, log):
    (row,) = imported(project, {"CIFAR10/train/a.json": {"costPerHour": " 3.0 "}, "CIFAR10/train/a.tsv": log})
    assert (row["hours"], row["cost"], row["latency_ms"], row["date"]) == ("1.5", "4.5", "", "2018-04-02")


def test_a_whole_folder(project):
    rows = imported(
        project,
        {
            "CIFAR10/train/net_v1.5.json": {"costPerHour": None, "model": "<script>window.hacked=1</script>"},
            "CIFAR10/train/net_v1.5.tsv": LOG,
            "CIFAR10/train/short.json": {"costPerHour": 1},
            "CIFAR10/train/short.tsv": LOG.replace("94.2", "93").replace("95", "93.9"),
            "CIFAR10/train/no_log.json": {},
            "CIFAR10/inference/net_v1.5.json": {"latency": 2, "cost": 1e-6, "accuracy": 94.5},
            "CIFAR10/inference/poor.json": {"latency": 1, "top1Accuracy": 93},
            "CIFAR10/inference/net@224.fp16.json": {"latency": 2, "accuracy": 95},
            "CIFAR10/inference/silent.json": {"latency": 1},
            "old/CIFAR10/train/no_log.json": {},
            "ImageNet/train/net_v1.5.json": {},
            "ImageNet/train/net_v1.5.tsv": "epoch\thours\ttop1Accuracy\ttop5Accuracy\n1\t7\t94\t92\n2\t8\t76\t93\n",
            "SQuAD/train/fraction.json": {},
            "SQuAD/train/fraction.tsv": "epoch\thours\tf1Score\n1\t1\t0.74\n2\t2\t0.75\n",
            "SQuAD/train/percent.json": {},
            "SQuAD/train/percent.tsv": "epoch\thours\tf1Score\n0\t0.1\t0.9\n1\t1\t74\n2\t3\t75.0\n",
        },
    )
    found = {"/".join([each["task"], each["mode"], each["name"]]): each for each in rows}
    assert {name: (each["hours"], each["cost"], each["latency_ms"]) for name, each in found.items()} == {
        "CIFAR10/train/net_v1.5": ("1.5", "", ""),
        "CIFAR10/train/short": ("", "", ""),
        "CIFAR10/train/CIFAR10/train/no_log.json": ("", "", ""),
        "CIFAR10/train/old/CIFAR10/train/no_log.json": ("", "", ""),
        "CIFAR10/inference/net@224.fp16": ("", "", "2"),
        "CIFAR10/inference/silent": ("", "", "1"),
        "CIFAR10/inference/net_v1.5": ("", "1e-06", "2"),
        "CIFAR10/inference/poor": ("", "", "1"),
        "ImageNet/train/net_v1.5": ("8", "", ""),
        "SQuAD/train/fraction": ("2", "", ""),
        "SQuAD/train/percent": ("3", "", ""),
    }
    assert "never reached 0.94" in found["CIFAR10/train/short"]["note"]
    assert imported(project, {}) == rows
    kept = [path for name in ("results", "reports") for path in (project.folder / name).rglob("*") if path.is_file()]
    assert not any(b"example.org" in path.read_bytes() for path in kept)
    with browse(project.report) as page:
        assert page.complaints == [] and page.evaluate("window.hacked") is None
        ranks = [
            row.split("\t")[:3] for row in page.locator(".leaderboard").first.locator("tbody tr").all_inner_texts()
        ]
        assert [row[:2] for row in ranks] == [["1", "net@224.fp16"], ["1", "net_v1.5"], ["", "poor"], ["", "silent"]]
        assert {row[2] for row in ranks} == {"imported"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("CIFAR10/train/a.tsv", LOG.replace("1.5", "soon"), "a.tsv:3: hours is `soon`"),
        ("CIFAR10/train/a.tsv", LOG.replace("1.5", "1,500"), "a.tsv:3: the comma in hours"),
        ("CIFAR10/train/a.tsv", LOG.replace("\t1.5", ""), "a.tsv:3: the header has 3 columns and this row 2"),
        ("CIFAR10/train/a.tsv", LOG.replace("95", "950"), "a.tsv:4: top1Accuracy is 950"),
        ("CIFAR10/train/a.tsv", LOG.replace("hours", "minutes"), "a.tsv:1: no line names the columns hours"),
        ("CIFAR10/train/a.json", '{\n"costPerHour": -1}', "a.json:2: costPerHour is `-1`"),
        ("CIFAR10/train/a.json", '{\n"costPerHour": 1,\n}', "a.json:3: this is not JSON"),
        ("MNIST/train/a.json", {}, "the task `MNIST` has no known target"),
    ],
)
def test_a_fault_is_named_and_nothing_is_lost(project, name, content, message):
    before = imported(project, {"CIFAR10/train/a.json": {}, "CIFAR10/train/a.tsv": LOG})
    assert message in imported(project, {name: content}, status=2)
    assert project.table("entries", "dawnbench") == before
