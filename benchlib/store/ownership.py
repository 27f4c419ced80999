"""Telling benchlib's files from the user's, so that nothing of the user's is replaced or deleted.

A file is known by its content, and not from a list, since it may be copied, committed, or outlive `results/.state`.
"""

import hashlib
import os
import re
import stat
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchlib.core.contracts import Refusal
from benchlib.store.files import DRAFT_NAME, OUTPUT_MARKER, write_bytes
from benchlib.store.paths import Store
from benchlib.store.records import RECORD_NAME

# Checksums of files whose format has no place for one, kept in a list that travels with their folder.
LIST_NAME = ".benchlib-checksums"

LOG_HEADING = "# What Snakemake printed during `benchlib run`.\n"
_HEAD_BYTES = 1 << 20
# Columns that stand together in a table's first line, in every release.
_COLUMNS = {
    "trials": "trial,repeat,status,reason,.*attempt,started,finished,configuration,smoke\r?\n",
    "summary": "metric,n,value,low,high,ratio,ratio_low,ratio_high,verdict,.*note,configuration,smoke\r?\n",
    "curves": "trial,repeat,epoch,samples,seconds,training_seconds,loss,.*configuration",
    "speedups": "changes,from,n,measured,measured_low,measured_high",
    "profile": "by,part,seconds,share,configuration",
    "similarity": "configuration,other,similarity",
    "proposals": "proposed_model,proposed_batch_size,parameters_ratio",
    "telemetry": "configuration,trial,repeat,timed",
    "search": "stage,round,status,reason,value,trial,attempt",
    "tuning": "against,settings,ratio,ratio_low,ratio_high,verdict",
    "predictions": "what_if,metric,measured,predicted,low,high",
    "shares": "operator,circumstances,faster_than,problems",
    "payback": "verdict,cost_seconds,disk_bytes,saved_seconds",
    "scaling": "slowest_rank,slowest_host,.*note,configuration,against",
    "history": "commit,subject,place,value,low,high,against",
    "bisect": "part,against,commit,subject,commits",
    "causes": "function,file,line,share,low,high,change,caller,note,configuration",
    "entries": "task,mode,name,hours,cost,latency_ms,cost_per_10k_items",
}
# How a file without a checksum begins. A label in a table's first line may hold a line break, but no CSV line ending.
_BEGINNINGS = {
    **{f"{name}.csv": rf".*?\b{columns}".replace(".*", r"[^\r]*") for name, columns in _COLUMNS.items()},
    "stacks.speedscope.json": r'\{"\$schema": .*?"exporter": "benchlib"',
    "index.html": r"\s*<!doctype html>.{0,600}<title>benchlib: ",
    "snakemake.log": rf"{re.escape(LOG_HEADING)}|usage: __main__\.py .*--workflow-profile"
    r"|Using [^\n]*workflow specific profile.*(results/\.state/|benchlib)",
    "benchlib-verify.txt": r"benchlib \S+, Python ",
    "*_raced.py": r'"""Written by benchlib\.race\..*\ndef arguments\(\):\n    return pickle[^\n]*\n\Z',
    "*.y*ml": r"kind: function\nfunction: [^\n]*_raced\.py:FUNCTIONS",
    "*.csv": r"[^\r]*?\btrials,[^\r]*,95% low,95% high",
    "*.md": r"## Benchmark: .*, with benchlib \S+\n\Z"
    r"|([^#\n][^\n]*\n\n)*\|[^\n]* trials \|[^\n]*\| 95% low \| 95% high \|[^\n]*\n(\|[^\n]*\n)*\Z",
    "*.tex": r"\\begin\{tabular\}[^\n]*\n[^\n]*trials &[^\n]*& 95\\% low & 95\\% high",
    "*_run[0-9]*.json": r'\{\s*"version": "v1\.0",.*"misc": \{\s*"benchlib": \{',
    "result_[0-9]*.txt": r':::MLLOG [^\n]*"file": "benchlib"',
    "run_[0-9]*/mlperf_log_detail.txt": r':::MLLOG .*"key": "qsl_name", "value": "PyQSL"',
}
# Files that say nothing of their writer, each with the file that is written beside it.
_COMPANIONS = {
    r"(.+_raced)_(functions|arguments|values)\.pickle": r"\1.py",
    r"(.+_run\d+)\.tsv": r"\1.json",
    r"mlperf_log_(summary\.txt|accuracy\.json)": "mlperf_log_detail.txt",
}
_DATA_NAME = re.compile(r"[\w-]+-\w+-[0-9a-f]{16}(\.log|\.draft-\d+)?")
# Files that people go on to edit, or that look like anybody's, end with a comment that holds their checksum.
_COMMENTS = {".yaml": "# {}\n", ".yml": "# {}\n", ".tex": "% {}\n", ".md": "\n<!-- {} -->\n", ".svg": "\n<!-- {} -->\n"}
_COMMENTS[".py"] = _COMMENTS[".yaml"]
_SIGNED = (*_COMMENTS, ".png", ".pdf")
_SIGNATURE = "Written by benchlib, checksum "
_PNG_END_BYTES = 12


def note(path: Path, content: bytes) -> None:
    """Earlier ones stay, since a kill may come before the file is written, and git may bring an old version back."""
    if (checksum := _checksum(content)) not in _noted(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_name(LIST_NAME).open("ab") as stream:
            # The line break comes first, as a full disk may have cut the last line short.
            stream.write(b"\n%s %s" % (checksum, _name(path)))


def _is_noted(path: Path) -> bool | None:
    """It is None for a file that the list does not name."""
    return _checksum(path.read_bytes()) in noted if (noted := _noted(path)) else None


def _noted(path: Path) -> set[bytes]:
    try:
        lines = path.with_name(LIST_NAME).read_bytes().splitlines()
    except FileNotFoundError:
        return set()
    entries = (line.partition(b" ") for line in lines)
    return {checksum for checksum, _, name in entries if name == _name(path)}


def _name(path: Path) -> bytes:
    return path.name.encode("unicode_escape")


def _checksum(content: bytes) -> bytes:
    """Git may change line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16].encode()


def written_by_benchlib(path: Path) -> bool:
    """A folder counts only if all of it is benchlib's, so `results/` and `results/SPEC/` never do."""
    try:
        mode = path.lstat().st_mode
        if stat.S_ISDIR(mode):
            return _is_own_folder(path)
        return stat.S_ISREG(mode) and (_has_own_name(path) or _has_own_content(path))
    except OSError:
        return False


def refuse_to_replace(paths: Iterable[Path], fix: str) -> None:
    """Raises a Refusal that names those of the files that are the user's."""
    in_the_way = (path.parent if os.path.isfile(path.parent) else path for path in paths)
    if theirs := [path for path in dict.fromkeys(in_the_way) if not _is_replaceable(path)]:
        lines = (f"{path}: benchlib did not write this, or it was edited since, so it is kept" for path in theirs)
        raise Refusal(*lines, f"move or remove {'it' if len(theirs) == 1 else 'them'}, or {fix}")


def protect_outputs(store: Store, specs: Iterable[str], *others: Path) -> None:
    """Refuses a run whose tables or report would take the place of the user's files."""
    tables = (table for spec in specs for table in store.tables(spec))
    refuse_to_replace([store.report, *tables, *others], "choose another folder with -d")


def write_files(files: Mapping[Path, bytes], fix: str) -> None:
    """Writes all of them, or none if one would replace a file of the user's."""
    refuse_to_replace((path for path in files if not _holds(path, files[path])), fix)
    for path, content in files.items():
        write_output(path, content)


def write_output(path: Path, content: bytes) -> None:
    """Writes it so that a later edit shows."""
    if path.suffix in _SIGNED:
        content = _signed(content, path.suffix)
    else:
        if written_by_benchlib(path):  # one without a checksum must stay ours if a kill comes before it is replaced
            note(path, path.read_bytes())
        note(path, content)
    write_bytes(path, content)


def _holds(path: Path, content: bytes) -> bool:
    return _is_file_of(path, len(content)) and path.read_bytes() == content


def _is_file_of(path: Path, size: int) -> bool:
    return os.path.isfile(path) and not path.is_symlink() and path.stat().st_size == size


def _is_replaceable(path: Path) -> bool:
    """A crash can leave an empty file, with which nothing is lost."""
    return written_by_benchlib(path) or _is_file_of(path, 0) or not os.path.lexists(path)


def _is_own_folder(folder: Path) -> bool:
    if _DATA_NAME.fullmatch(folder.name):
        return (folder / OUTPUT_MARKER).exists() or (folder / "facts.json").exists()
    store = Store(folder.parent.parent, folder.parent.name)
    return folder in (store.state, store.checkouts) and any(
        path.exists() for path in (store.results / OUTPUT_MARKER, store.state / "lock")
    )


def _has_own_name(file: Path) -> bool:
    """Such names hold a hash or a process's id."""
    patterns = {"trials": RECORD_NAME, "traces": RECORD_NAME, "data": _DATA_NAME}
    pattern = patterns.get(file.parent.name)
    is_fixed = file.name in (OUTPUT_MARKER, LIST_NAME)
    return is_fixed or any(regex.fullmatch(file.name) for regex in (pattern, DRAFT_NAME) if regex)


def _has_own_content(file: Path) -> bool:
    if (verdict := (_checksum_holds if file.suffix in _SIGNED else _is_noted)(file)) is not None:
        return verdict
    for name, companion in _COMPANIONS.items():
        if found := re.fullmatch(name, file.name):
            return written_by_benchlib(file.with_name(found.expand(companion)))
    if not (beginnings := [beginning for name, beginning in _BEGINNINGS.items() if file.match(name)]):
        return False
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES).decode(errors="replace")
    return any(re.match(beginning, head, re.DOTALL) for beginning in beginnings)


def _checksum_holds(file: Path) -> bool | None:
    """It is None for a file that has none, as those of earlier releases."""
    if file.stat().st_size > 64 * _HEAD_BYTES or _SIGNATURE.encode() not in (content := file.read_bytes()):
        return None
    size = len(_signature(b"", file.suffix))
    end = _signature_place(content, file.suffix)
    return _signed(content[: max(end - size, 0)] + content[end:], file.suffix) == content


def _signed(content: bytes, suffix: str) -> bytes:
    place = _signature_place(content, suffix)
    return content[:place] + _signature(content, suffix) + content[place:]


def _signature_place(content: bytes, suffix: str) -> int:
    """As late as the format allows, so that no offset in the file changes."""
    return {".png": len(content) - _PNG_END_BYTES, ".pdf": content.rfind(b"startxref")}.get(suffix, len(content))


def _signature(content: bytes, suffix: str) -> bytes:
    text = _SIGNATURE + hashlib.sha256(content).hexdigest()[:8]
    if suffix == ".png":
        chunk = b"tEXtComment\0" + text.encode()
        return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    return (_COMMENTS | {".pdf": "% {}\n"}).get(suffix, "").format(text).encode()
