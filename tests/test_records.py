"""What a released benchlib stored still opens."""

import json
from pathlib import Path

import pytest

from benchlib.results.tables import write_tables
from benchlib.support.store import Store


def test_a_record_of_format_1_gives_its_tables(project):
    text = Path(__file__).with_name("data").joinpath("record-format-1.json").read_text()
    record = json.loads(text)
    name = f"{record['trial']}-{record['attempt']}"
    project.write(f"results/trials/{name}.json", text)
    configuration = {"key": "old", "labels": {}, "group": {}, "settings": {}, "records": [name]}
    order = {"name": "spec", "headline": ["samples_per_s", "higher"], "comparison": None, "smoke": False}
    write_tables(order | {"configurations": [configuration]}, Store(project.folder))
    values = {row["metric"]: float(row["value"]) for row in project.table("summary")}
    assert values == pytest.approx(record["metrics"])
    assert "1 trial record" in project.quick("clean", "--trials", "--dry-run")
