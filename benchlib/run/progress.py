"""Telling `benchlib run` what a job is doing."""

import json
from typing import Any

from benchlib.store.paths import Store


def announce(store: Store, event: dict[str, Any]) -> None:
    with store.progress.open("a") as stream:
        stream.write(json.dumps(event) + "\n")
    if "doing" in event:
        print(event["doing"], flush=True)  # for those who run Snakemake themselves
