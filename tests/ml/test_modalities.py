"""What a modality promises: every loader keeps it, and a new one is a folder."""

import json
import shutil
import subprocess
import sys

import below_workflow
import pytest
from below_workflow import loader_task, measured
from libraries import chosen

from benchlib.components import registry
from benchlib.ml import datasets, modalities
from benchlib.ml.contracts.converted import Converted
from benchlib.plan import dependencies
from benchlib.testing import samples

TONES = """
import numpy as np

from benchlib import Batch
from benchlib.core.contracts import Invalid
from benchlib.ml.modalities import Modality


def decoded(sample):
    return Batch(sample.id, np.frombuffer(sample.data, "<i2").copy(), sample.label)


class Tones(Modality):
    def examine(self, encoded):
        return len(np.frombuffer(encoded, "<i2"))

    def summarise(self, found, name, data):
        data.details["frames"] = max(frames for _, frames in found)
        return []

    def prepare(self, data, settings, make_own):
        return decoded

    def count(self, data, ids):
        return {"frames": data.details["frames"] * len(ids)}

    def verify(self, probes, outcome):
        for sample_id, (inputs, _) in probes.epochs[0].items():
            if (inputs != probes.expected(sample_id).inputs).any():
                raise Invalid("wrong frames")
        outcome.checks.append("frames")


MODALITY = Tones()
"""
BEEPS = """
from benchlib.ml.contracts.loading import Dataset


class Beeps(Dataset):
    summary = "Forty tones of 50 frames, and one that is cut short."
    modality = "tones"

    def open(self, options, folder):
        return [(bytes([number]) * (100 if number else 99), number % 3) for number in range(41)]


COMPONENT = Beeps()
"""


@pytest.fixture
def tones(project, monkeypatch):
    """A trial in a copy of benchlib that has one folder and one dataset more."""
    copy = shutil.copytree(below_workflow.CHECKOUT / "benchlib", project.folder / "copy" / "benchlib")
    project.write("copy/benchlib/ml/modalities/tones/__init__.py", TONES)
    project.write("copy/benchlib/ml/datasets/beeps.py", BEEPS)
    monkeypatch.setattr(below_workflow, "CHECKOUT", copy.parent)
    monkeypatch.setattr(modalities, "__path__", [*modalities.__path__, str(copy / "ml/modalities")])
    monkeypatch.setattr(datasets, "__path__", [*datasets.__path__, str(copy / "ml/datasets")])
    registry.builtin.cache_clear()
    yield loader_task(project, "dataset: beeps\nbatch_size: 8")
    registry.builtin.cache_clear()


def test_a_new_modality_is_examined_prepared_counted_and_verified(project, tones):
    assert Converted.of(tones).warnings[0].startswith("left out 1 that could not be decoded: sample 0;")
    outcome = measured(project, tones)
    assert {"ids", "labels", "shape", "dtype", "frames"} <= set(outcome["checks"])
    assert outcome["metrics"]["samples"] == 40
    assert outcome["metrics"]["frames_per_s"] == pytest.approx(50 * outcome["metrics"]["samples_per_s"])

    (Converted.of(tones).payload / "0" / "0").write_bytes(bytes(100))
    with pytest.raises(AssertionError, match="wrong frames"):
        measured(project, tones)


@pytest.mark.parametrize("loader", chosen(*registry.builtin("loaders")))
@pytest.mark.parametrize(("dataset", "checks"), [("imagefolder", {"pixels"}), ("coco", {"pixels", "boxes"})])
def test_each_loader_delivers_classes_and_boxes(project, loader, dataset, checks):
    (samples.write_coco if dataset == "coco" else samples.write_folder)(project.folder / "data", 37)
    lines = f"loader: {loader}\ndataset: {{name: {dataset}, path: data}}\nimage_size: 32\nbatch_size: 8"
    outcome = measured(project, loader_task(project, lines))
    assert outcome["metrics"]["samples"] == 37 and {"ids", "labels", *checks} <= set(outcome["checks"])


def test_the_key_of_converted_data_covers_its_modality(project, monkeypatch):
    hashed, own_files = {}, dependencies.own_files
    monkeypatch.setattr(dependencies, "own_files", lambda names: hashed.setdefault(names, own_files(names)))
    project.write("text.txt", "a b c")
    project.write("spec.yaml", "kind: step\nmodel: paradnn-rnn\ndataset: {name: ptb, path: text.txt}")
    project.quick("plan", "spec.yaml")
    (files,) = (files for modules, files in hashed.items() if modules[0] == "benchlib.ml.datasets.ptb")
    assert "benchlib/ml/modalities/words/__init__.py" in files


def test_data_that_an_older_version_converted_is_not_found(tmp_path):
    (tmp_path / "facts.json").write_text(json.dumps({"content": "images", "samples": 3, "most_boxes": 0}))
    assert Converted.find(tmp_path) is None


def test_finding_the_modalities_imports_no_library():
    code = "import sys; from benchlib.ml import modalities; modalities.find_all(); print(*sys.modules)"
    imported = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert "benchlib.ml.modalities.boxes" in imported and not {"numpy", "PIL", "torch"} & set(imported)
