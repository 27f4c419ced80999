"""A metric that a pattern reads from a log, as programs really print it."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchlib.core.contracts import Invalid
from benchlib.kinds.command.metrics import LogMetric, readings

RATE = r"rate: ([\d.,]+)"
ANY = r"rate: (.+) items"
BAR = r"([\d.]+)it/s"
THREE = "rate: 2\nloading\nrate: 8\nrate: 5\n"


def read(folder, stdout, stderr="", pattern=RATE, **keys):
    outputs = {"stdout": folder / "out", "stderr": folder / "err"}
    for path, text in zip(outputs.values(), (stdout, stderr), strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return LogMetric(pattern, **keys).read(outputs)[0]


@pytest.mark.parametrize(
    ("log", "keys", "value"),
    [
        ("rate: 12.5", {}, 12.5),
        ("\ufeffrate: 12.5\r\nbye\r\n", {"pattern": r"^rate: (\S+)$"}, 12.5),
        ("\x1b[32mrate:\x1b[0m \x1b[1;36m1\x1b[0m,\x1b[1;36m234.5\x1b(B\x1b[m\n", {}, 1234.5),
        ("\x1b]0;rate: 1\x07rate: 12.5\n", {"take": "first"}, 12.5),
        (b"caf\xe9 \xff\0 rate: 12.5\n", {}, 12.5),
        ("rate: 12.5, loss: 3\n", {}, 12.5),
        ("rate: 12.5.\nrate: ...\n", {}, 12.5),
        ("rate: .5\n", {}, 0.5),
        ("rate: 1,234,567\n", {}, 1234567),
        ("rate: 12,34,567\n", {}, 1234567),
        ("rate: 1.234.567,5\n", {}, 1234567.5),
        ("rate: 12,5\n", {}, 12.5),
        ("rate: 0,125\n", {}, 0.125),
        ("rate: 1234,125\n", {}, 1234.125),
        ("rate: 1\u202f234,5 items\n", {"pattern": ANY}, 1234.5),
        (b"rate: 1\xa0234,5 items\n", {"pattern": ANY}, 1234.5),
        ("rate: 1'234.5 items\n", {"pattern": ANY}, 1234.5),
        ("rate: 1.234e+04\n", {}, 12340),
        ("rate: 1,5E-3 items\n", {"pattern": ANY}, 0.0015),
        ("rate: 1,234\n", {"decimal": "point"}, 1234),
        ("rate: 1,234\n", {"decimal": "comma"}, 1.234),
        ("rate: 1.234\n", {"pattern": r"rate: ([\d.]+)"}, 1.234),
        ("rate: 987.5\nrate: 1,234\n", {}, 1234),
        ("rate: 987,5\nrate: 1.234\n", {}, 1234),
        ("rate: 12 100 items\n", {"pattern": r"rate: (\d+) "}, 12),
        ("3,234.5\n", {"pattern": r"^\d+,([\d.]+)"}, 234.5),
        ("rate: 12.5MB/s\n", {}, 12.5),
        ("rate: 1.5k\n", {"pattern": r"rate: ([\d.]+)k"}, 1.5),
        ("\r9/9 [95.25it/s]\r      \rSaved the model.\n", {"pattern": BAR}, 95.25),
        ("rate: inf\nrate: 4\nloss: nan\n", {}, 4),
        (THREE, {}, 5),
        (THREE, {"take": "first"}, 2),
        (THREE, {"take": "first", "skip": 1}, 8),
        (THREE, {"take": "median", "skip": 1}, 6.5),
        (THREE, {"take": "mean"}, 5),
        (THREE, {"take": "harmonic_mean"}, 3 / (1 / 2 + 1 / 8 + 1 / 5)),
        (THREE, {"take": "min"}, 2),
        (THREE, {"take": "max"}, 8),
        (THREE, {"take": "sum"}, 15),
        ("\r0/9 [?it/s]\r4/9 [80.10it/s]\r9/9 [95.25it/s]\r      \r", {"pattern": BAR}, 95.25),
        ("\r4/9 [1.00it/s]\r9/9 [2.00it/s]\r\n\r4/9 [3.00it/s]\r9/9 [4.00it/s]\n", {"pattern": BAR, "take": "sum"}, 6),
        ("rate: 1\b\b\b\b\b\b\brate: 2\x1b[2K\x1b[1Grate: 3\nrate: 4\n", {"take": "sum"}, 7),
        pytest.param("rate: 7\n" + "a line of chatter\n" * 70_000, {}, 7, id="early in a long log"),
    ],
)
def test_the_right_number(tmp_path, log, keys, value):
    assert read(tmp_path, log, **keys) == pytest.approx(value)
    assert read(tmp_path, "other words\n", log, **keys) == pytest.approx(value)


@pytest.mark.parametrize(
    ("log", "keys", "cause"),
    [
        ("rate: 1,234\n", {}, "`decimal: point` to read 1234, or `decimal: comma` to read 1.234"),
        ("rate: 1.234\n", {}, "`1.234` is ambiguous"),
        ("rate: 1.5\nrate: 1,5\nrate: 1,234\n", {}, "`1,234` is ambiguous"),
        ("rate: 12,5\n", {"decimal": "point"}, "no number with a decimal point"),
        ("rate: 1.2.3\n", {}, "`1.2.3` is no number"),
        ("rate: 5 items\nrate: nan items\n", {"pattern": ANY}, "`nan` is no number"),
        ("rate: 1,234.5\n", {"pattern": r"rate: ([\d.]+)"}, "takes `1` and leaves out the `,234`"),
        ("rate: 12.5\n", {"pattern": r"rate: (\d+)"}, "leaves out the `.5`"),
        ("rate: 1 234,5\n", {}, "leaves out the ` 234`"),
        ("rate: 1_234\n", {}, "leaves out the `_234`"),
        ("rate: 1:23\n", {}, "leaves out the `:23`"),
        ("rate: 1.5k items\n", {}, "leaves out the `k`"),
        ("1,234.5it/s\n", {"pattern": BAR}, "takes `234.5` and leaves out the `1,`"),
        ("1 234.5it/s\n", {"pattern": BAR}, "leaves out the `1 `"),
        ("1.5e+03it/s\n", {"pattern": BAR}, "leaves out the `5e+`"),
        ("at -12.5it/s\n", {"pattern": BAR}, "leaves out the `-`"),
        ("at 125it/s\n", {"pattern": r".*(\d+)it/s"}, "takes `5`"),
        ("rate: 900 MB/s\nrate: 1.1 GB/s\n", {"take": "mean"}, "unlike units (GB/s, MB/s)"),
        ("rate: 1\rrate: 2\r", {"take": "mean"}, "only carriage returns part its matches"),
        ("\r1/9 [00:01<00:07, 1.10it/s]\r9/9 [00:18<00:00, 2.00s/it]\n", {"pattern": BAR}, "an earlier state"),
        ("\r1k/9k [00:01<00:07, 980it/s]\r9k/9k [00:08<00:00, 1.1kit/s]", {"pattern": BAR}, "1.1kit/s"),
        ("real\t1m2.500s\n", {"pattern": r"real.*?([\d.]+)s"}, "leaves out the `1m`"),
        ("took 1m30s\n", {"pattern": r"took (\d+)"}, "leaves out the `m30s`"),
        ("rate: 900 tok/s\nrate: 1.2 k tok/s\n", {}, "leaves out the ` k`"),
        ("rate: 100.5\nrate: nan\n", {}, "printed that for it. The line is: rate: nan"),
        (THREE, {"skip": 3}, "none of the 3 matches"),
        ("Rate = 5\nbye\n", {}, "matches no line of stdout or stderr. The nearest is: Rate = 5"),
        ("rate: 5\n", {"stream": "stderr"}, "no line of stderr. Nothing was printed"),
    ],
)
def test_a_message_names_the_cause(tmp_path, log, keys, cause):
    with pytest.raises(Invalid, match=re.escape(cause)):
        read(tmp_path, log, **keys)


def test_streams_that_disagree_need_a_choice(tmp_path):
    assert read(tmp_path, THREE, THREE, take="sum") == 15
    assert read(tmp_path, "rate: 1", "rate: 2", stream="stderr") == 2
    with pytest.raises(Invalid, match="both stdout and stderr"):
        read(tmp_path, "rate: 1", "rate: 2")


@given(st.floats(0, 1e12), st.sampled_from([",.0f", ",.2f", ",.3f", ".3f", "_.1f", "e", "g"]))
def test_whatever_python_formats_is_read_back(value, form):
    text = format(value, form)
    expected = float(text.replace(",", ""))
    assert readings(text)["point"] == readings(text.translate(str.maketrans(",.", ".,")))["comma"] == expected
