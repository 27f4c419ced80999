"""Dataclasses as JSON files, and back. Only the harness uses this, since a trial's interpreter may lack msgspec.

msgspec builds the objects and checks their types. The bytes are left to `json`, because msgspec's encoder refuses the
lone surrogates that a file's name may have, and would write NaN as null.
"""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from benchlib.core.contracts import Refusal
from benchlib.store.files import read_json, write_bytes
from benchlib.store.secrets import HANDED_OVER, handed_over, spellings

_T = TypeVar("_T")
_GAP = re.compile(rb"<benchlib secret (\d+)>")


def write_typed(path: Path, value: object) -> None:
    write_bytes(path, _encoded(value))


def read_typed(path: Path, shape: type[_T]) -> _T:
    """A field that the file lacks takes its default, and a key that the dataclass lacks is ignored."""
    return msgspec.convert(read_json(path), shape)


def read_if_whole(path: Path, shape: type[_T]) -> _T | None:
    with suppress(OSError, ValueError):
        return read_typed(path, shape)
    return None


def write_order(path: Path, order: object) -> None:
    write_sealed(path, _encoded(order))


def read_order(path: Path, shape: type[_T]) -> _T:
    return msgspec.convert(json.loads(read_sealed(path)), shape)


def write_sealed(path: Path, content: bytes) -> None:
    """Writes JSON or a pickle with a numbered gap for each secret. Jobs get the values through the environment."""
    numbers = {form: number for number, form in enumerate(_secret_forms())}
    pattern = b"|".join(map(re.escape, numbers)) or b"(?!)"
    write_bytes(path, re.sub(pattern, lambda found: b"<benchlib secret %d>" % numbers[found[0]], content))


def read_sealed(path: Path) -> bytes:
    forms = _secret_forms()
    try:
        return _GAP.sub(lambda gap: forms[int(gap[1])], path.read_bytes())
    except IndexError:
        raise Refusal(f"{path}: this job lacks the spec's secrets; let jobs inherit {HANDED_OVER}") from None


def _encoded(value: object) -> bytes:
    return json.dumps(value, default=vars, allow_nan=False).encode() + b"\n"


def _secret_forms() -> list[bytes]:
    """A plan splits arguments in search of files, and a spelling is escaped once more as it becomes JSON."""
    secrets = handed_over()
    pieces = [piece for secret in secrets for piece in re.findall(r"[^\s:,=]+", secret)]
    return [form.encode(errors="surrogatepass") for form in spellings(spellings([*secrets, *pieces]))]
