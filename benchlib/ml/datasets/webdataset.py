"""The user's own tar shards."""

import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchlib.ml.contracts.columns import Columns
from benchlib.ml.existing import Existing, Shard

# WebDataset's rules for a member's key and suffix, and for the members that it passes over.
_MEMBER = re.compile(r"((?:.*/|)[^.]+)[.]([^/]*)")
_META = re.compile(r"__[^/]*__($|/)")


class WebDataset(Existing):
    summary = "Your own WebDataset tars, which the `webdataset` loader reads in place."
    format = "tar"
    suffixes = (".tar", ".tar.gz", ".tgz")

    def rows(self, file: Path, shard: Shard, wanted: Columns) -> Iterator[Any]:
        key, row = None, dict[str, bytes]()
        # The suffix of each row of one member, which may be a part of a scattered sample.
        alone: dict[str | None, str] = {}
        with tarfile.open(file, "r|*") as archive:
            while member := archive.next():
                archive.members = []  # type: ignore[attr-defined]
                if not (member.isreg() and (named := _MEMBER.fullmatch(member.name))) or _META.match(member.name):
                    continue
                if named[1] != key:
                    yield from filter(None, [row])
                    if len(row) == 1:
                        (alone[key],) = row
                    key, row = named[1], {}
                    if alone.get(key, named[2].lower()) != named[2].lower():
                        raise ValueError(f"write it with tar --sort=name: the files of {key} are no neighbours")
                if (suffix := named[2].lower()) in row:
                    raise ValueError(f"it holds {member.name} twice")
                row[suffix] = archive.extractfile(member).read()  # type: ignore[union-attr]
            yield from filter(None, [row])
            _require_end(archive.fileobj)


def _require_end(rest: Any) -> None:
    """tarfile, and so WebDataset, takes a damaged header or a cut between members for the end, and says nothing."""
    if not (block := rest.read(1 << 16)):
        raise ValueError("it is cut short")
    while block:
        if block.strip(b"\0"):
            raise ValueError("a header is damaged, or another archive follows")
        block = rest.read(1 << 16)


COMPONENT = WebDataset()
