"""Orders on disk hold a numbered gap for each secret. The values reach the jobs through the environment."""

import json
import re
from pathlib import Path
from typing import TypeVar, cast

from benchlib.core.contracts import Refusal
from benchlib.store.files import write_bytes
from benchlib.store.secrets import HANDED_OVER, handed_over, spellings
from benchlib.store.typed import typed

_T = TypeVar("_T")
_GAP = re.compile(rb"<benchlib secret (\d+)>")


def write_sealed(path: Path, content: bytes) -> None:
    """`content` is JSON or a pickle."""
    numbers = {form: number for number, form in enumerate(_forms())}
    pattern = b"|".join(map(re.escape, numbers)) or b"(?!)"
    write_bytes(path, re.sub(pattern, lambda found: b"<benchlib secret %d>" % numbers[found[0]], content))


def read_sealed(path: Path) -> bytes:
    forms = _forms()
    try:
        return _GAP.sub(lambda gap: forms[int(gap[1])], path.read_bytes())
    except IndexError:
        raise Refusal(f"{path}: this job lacks the spec's secrets; let jobs inherit {HANDED_OVER}") from None


def write_order(path: Path, order: object) -> None:
    write_sealed(path, json.dumps(order, default=vars, allow_nan=False).encode())


def read_order(path: Path, shape: type[_T]) -> _T:
    return cast(_T, typed(json.loads(read_sealed(path)), shape))


def _forms() -> list[bytes]:
    """A plan splits arguments in search of files, and a spelling is escaped once more as it becomes JSON."""
    secrets = handed_over()
    pieces = [piece for secret in secrets for piece in re.findall(r"[^\s:,=]+", secret)]
    return [form.encode(errors="surrogatepass") for form in spellings(spellings([*secrets, *pieces]))]
