"""One run of a loader through every mode, and what must come of it."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any, ClassVar

import pytest

from benchlib.results.csv_files import read_csv
from benchlib.testing import samples

# A prime, so that no batch size, rank or worker divides it.
SAMPLES, EPOCHS, BATCH_SIZE = 131, 2, 8
_CHECKS = {"count", "batch size", "ids", "order", "labels", "shape", "dtype", "pixels"}
_PHOTOS = {"name": "imagefolder", "path": "photos"}
_CASES: dict[str, dict[str, Any]] = {
    "0 workers": {"workers": 0},
    "1 worker, cold": {"workers": 1, "cache": "cold", "transform": "train"},
    "2 workers": {"workers": 2},
    "2 ranks": {"workers": 2, "ranks": 2},
    "filter": {"workers": 2, "filter": ["ant", "DOG"], "transform": "thumbnail.py:thumbnail"},
    "untidy": {"workers": 1, "dataset": _PHOTOS | {"path": "untidy"}, "shuffle": False},
    "bounded": {"workers": 2, "batches": 3, "transform": {"name": "standard", "crop": "none"}},
    "boxes": {"workers": 1, "dataset": {"name": "coco", "path": "coco"}},
}
_THUMBNAIL = "def thumbnail(image):\n    return image.resize((20, 12))\n"

Records = dict[str, dict[str, Any]]


class LoaderContract:
    """Subclass it under a name that starts with `Test`, and set `loader` as a spec would."""

    loader: ClassVar[Any]
    # Where `file.py:name` is looked for.
    source: ClassVar[str | Path] = "."

    @pytest.fixture(scope="class")
    @classmethod
    def records(cls, tmp_path_factory: pytest.TempPathFactory) -> Records:
        folder = tmp_path_factory.mktemp("contract")
        samples.write_folder(folder / "photos", SAMPLES)
        samples.write_folder(folder / "untidy", SAMPLES, untidy=True)
        samples.write_coco(folder / "coco", SAMPLES)
        (folder / "thumbnail.py").write_text(_THUMBNAIL)
        shared = {"kind": "loader", "loader": cls.loader, "source": str(Path(cls.source).absolute()), "repeats": 1}
        shared |= {"dataset": _PHOTOS, "image_size": 32, "batch_size": BATCH_SIZE, "epochs": EPOCHS, "timeout": 300}
        for number, case in enumerate(_CASES.values()):
            (folder / f"case{number}.yaml").write_text(json.dumps(shared | case))
        ran = subprocess.run([sys.executable, "-m", "benchlib", "run", "."], cwd=folder, capture_output=True, text=True)
        assert (folder / "reports" / "index.html").exists(), ran.stdout + ran.stderr
        rows = (read_csv(folder / "results" / f"case{number}" / "trials.csv")[0] for number in range(len(_CASES)))
        files = (folder / "results" / "trials" / f"{row['trial']}-1.json" for row in rows)
        return {case: json.loads(file.read_text()) for case, file in zip(_CASES, files, strict=True)}

    @pytest.mark.parametrize("case", ["0 workers", "1 worker, cold", "2 workers"])
    def test_every_sample_comes_once_in_every_epoch(self, records: Records, case: str) -> None:
        if case == "0 workers" and "always loads in threads" in records[case]["reason"]:
            assert records[case]["status"] == "unsupported"
            return
        metrics = _passed(records[case], _CHECKS)
        assert (metrics["samples"], metrics["padded_samples"], metrics["dropped_samples"]) == (EPOCHS * SAMPLES, 0, 0)

    def test_two_ranks_share_each_epoch(self, records: Records) -> None:
        metrics = _passed(records["2 ranks"], _CHECKS)
        assert metrics["samples"] + metrics["dropped_samples"] == EPOCHS * SAMPLES
        uneven = metrics["padded_samples"] + metrics["dropped_samples"]
        assert uneven < EPOCHS * 2 * BATCH_SIZE
        assert records["2 ranks"]["observed"]["samples an epoch"] == SAMPLES
        assert bool(uneven) == any("by design" in caveat for caveat in records["2 ranks"]["caveats"])

    def test_random_steps_are_taken(self, records: Records) -> None:
        _passed(records["1 worker, cold"], {"pixels", "random steps"})

    def test_a_filter_and_a_transform_of_ones_own(self, records: Records) -> None:
        wanted = sum(samples.CLASSES[number % len(samples.CLASSES)] in ("ant", "dog") for number in range(SAMPLES))
        assert _passed(records["filter"], _CHECKS)["samples"] == EPOCHS * wanted

    def test_an_untidy_folder_works_and_its_corrupt_file_is_named(self, records: Records) -> None:
        assert _passed(records["untidy"], _CHECKS - {"order"})["samples"] == EPOCHS * SAMPLES
        assert any("cat/cut.jpg" in warning for warning in records["untidy"]["warnings"])

    def test_an_epoch_can_be_cut_short(self, records: Records) -> None:
        assert _passed(records["bounded"], {"ids", "pixels"})["samples"] == EPOCHS * 3 * BATCH_SIZE
        assert records["bounded"]["observed"]["samples an epoch"] == 3 * BATCH_SIZE

    def test_boxes_stay_on_their_objects(self, records: Records) -> None:
        assert _passed(records["boxes"], _CHECKS | {"boxes"})["samples"] == EPOCHS * SAMPLES


def _passed(record: dict[str, Any], checks: set[str]) -> dict[str, float]:
    assert record["status"] == "ok", record["reason"]
    assert checks <= set(record["checks"]), record["unchecked"]
    return dict(record["metrics"])
