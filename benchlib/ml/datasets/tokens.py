"""The user's own tokens, in flat files or NumPy's."""

from bisect import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from benchlib.core.contracts import Invalid
from benchlib.core.options import TEXT, Option, choice, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.columns import TOKENS_ADVICE
from benchlib.ml.contracts.loading import Items
from benchlib.ml.datasets._corpus import SEQUENCE_LENGTH, Corpus, details_of
from benchlib.ml.modalities.tokens import Blocks

# Above the vocabulary of any common tokenizer. Two small tokens that are read as one wide token exceed it.
_MOST_TOKENS = 1 << 20
# llm.c's files begin with 256 int32 values. The first says whether GPT-2's or Llama 3's tokens follow.
_HEADER_BYTES, _DTYPE_BY_HEADER = 1024, {20240520: "uint16", 20240801: "uint32"}
_NPY = b"\x93NUMPY"
# Files that begin so are often named .bin too, and their bytes would pass for uint16 tokens.
_CONTAINERS = {
    b"PK\x03\x04": "a zip archive, as torch.save and numpy.savez write",
    b"\x80\x04\x95": "a pickle",
    b"\x80\x05\x95": "a pickle",
    b"\x1f\x8b\x08": "compressed with gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}
_FEWEST_TO_JUDGE, _MOST_TO_JUDGE = 64, 1 << 16
# Padding is looked for at both ends of some of the files.
_SEARCHED_FILES, _SEARCHED_TOKENS = 16, 1 << 19
_SHORTEST_RUN, _SHORTEST_ROW = 4, 8
_FEWEST_TO_SHOW_A_ROW, _CANDIDATES = 3, 3


class TokenFiles(Corpus):
    summary = "Your own tokens, in flat files such as train.bin, or in .npy files."
    suffixes = (".bin", ".npy", ".dat", ".ds", ".tokens")
    options: ClassVar = {
        "path": Option(TEXT, "A file, a folder or a glob.", required=True, is_path=True),
        "dtype": Option(choice("uint16", "uint32", "int32", "int64"), "Of a token in a file that has no header."),
        "vocabulary": Option(whole(2, 2**31), "Every token must be below this. Default: 1,048,576."),
        "pad_token": Option(whole(-1, 2**31), "The token of padding, or -1 for none. Default: found in the files."),
        **SEQUENCE_LENGTH,
    }

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        yield from super().review(options, folder)
        try:
            self._layouts(options, folder)
        except Invalid as fault:
            yield "path", str(fault)

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        files = self._layouts(options, folder)
        return sum(file.blocks(options["sequence_length"]) for file in files), sum(file.bytes for file in files)

    def open(self, options: Settings, folder: Path) -> Items:
        files = self._layouts(options, folder)
        for file in files:
            _check_width(file)
        return _Blocks(files, options["sequence_length"], options["vocabulary"], _padding_in(files, options))

    def _layouts(self, options: Settings, folder: Path) -> list["_File"]:
        return [_layout(path, options["dtype"]) for path in self.sources(options, folder).values()]


class Padding(NamedTuple):
    token: int
    # The length of the padded rows. With 0, the token is padding wherever it stands.
    row: int = 0
    is_leading: bool = False

    def marks(self, tokens: Any, start: int) -> Any:
        """For the tokens from that place in their file. One that stands alone within a row may end a document."""
        import numpy as np

        is_pad = tokens == self.token
        if not self.row:
            return is_pad
        is_edge = (np.arange(start, start + len(tokens)) + (not self.is_leading)) % self.row == 0
        around = np.pad(is_pad, 1)
        return is_pad & (is_edge | around[:-2] | around[2:])


@dataclass
class _File:
    path: Path
    dtype: Any
    header_bytes: int
    tokens: int
    # The length of an array's rows.
    row: int = 0

    @property
    def bytes(self) -> int:
        return int(self.tokens * self.dtype.itemsize)

    def blocks(self, length: int) -> int:
        return -(-self.tokens // length)

    def read(self, start: int, count: int) -> Any:
        import numpy as np

        place = self.header_bytes + start * self.dtype.itemsize
        return np.fromfile(self.path, self.dtype, min(count, self.tokens - start), offset=place)


def _layout(path: Path, dtype: str | None) -> _File:
    """Reads no more than a header."""
    import numpy as np

    try:
        with path.open("rb") as stream:
            head, size = stream.read(12), path.stat().st_size
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}; make it readable") from None
    if path.name.startswith("chunk-") and path.with_name("index.json").exists():
        raise Invalid(f"{path} is a LitData chunk, whose header would pass for tokens; {TOKENS_ADVICE}")
    if container := next((name for start, name in _CONTAINERS.items() if head.startswith(start)), None):
        raise Invalid(f"{path} is {container}, and no flat file; save its tokens with numpy.save")
    if head.startswith(_NPY):
        file = _npy_layout(path)
    elif known := _DTYPE_BY_HEADER.get(int.from_bytes(head[:4], "little")):
        file = _File(path, np.dtype(known), _HEADER_BYTES, int.from_bytes(head[8:], "little"))
    elif dtype:
        file = _File(path, np.dtype(dtype), 0, -(-size // np.dtype(dtype).itemsize))
    else:
        raise Invalid(f"{path} does not say how wide its tokens are; add `dtype`, such as uint16")
    if dtype and file.dtype.name != dtype:
        raise Invalid(f"{path} says that it holds {file.dtype.name}, not {dtype}; remove `dtype`")
    if not file.tokens:
        raise Invalid(f"{path} holds no tokens; write it again, or remove it")
    if size < file.header_bytes + file.bytes:
        place = max(size - file.header_bytes, 0) // file.dtype.itemsize
        fix = "write it again" if file.header_bytes else "check `dtype`, or write it again"
        raise Invalid(f"{path} is cut short at token {place:,}, read as {file.dtype.name}; {fix}")
    return file


def _npy_layout(path: Path) -> _File:
    import numpy as np

    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError) as error:
        raise Invalid(f"{path} is cut short, or holds no plain array ({error}); write it again") from None
    if array.dtype.kind not in "iu" or not array.flags.c_contiguous:
        found = f"{array.dtype} values" if array.flags.c_contiguous else "its values column by column"
        raise Invalid(f"{path} holds {found}; save whole numbers, row by row")
    return _File(path, array.dtype, array.offset, array.size, array.shape[-1] if array.ndim > 1 else 0)


def _check_width(file: _File) -> None:
    """Read as two, a wide token gives one value that is nearly or wholly zero."""
    tokens = file.read(0, _MOST_TO_JUDGE)
    if file.header_bytes or len(tokens) < _FEWEST_TO_JUDGE:
        return
    low, high = int(tokens[::2].max()), int(tokens[1::2].max())
    if (low and not high) or (high < _MOST_TOKENS >> 16 and low > 255):
        raise Invalid(
            f"wrong dtype: read as {file.dtype.name}, every second token of {file.path} is at most {high}, "
            "so its tokens are wider; correct `dtype`"
        )


def _padding_in(files: list[_File], options: Settings) -> Padding | None:

    if options["pad_token"] is not None:
        return Padding(options["pad_token"]) if options["pad_token"] >= 0 else None
    searched = files[:: -(-len(files) // _SEARCHED_FILES)]
    parts = (
        _runs_in(file.read(start, _SEARCHED_TOKENS), start, start + _SEARCHED_TOKENS >= file.tokens)
        for file in searched
        for start in {0, max(file.tokens - _SEARCHED_TOKENS, 0)}
    )
    return _find_padding(parts, [*(file.row for file in searched), options["sequence_length"]])


class _Blocks:
    """Each file is cut into blocks by itself, and its last one is padded."""

    def __init__(self, files: list[_File], length: int, vocabulary: int | None, padding: Padding | None) -> None:
        import numpy as np

        dtype = np.result_type(*{file.dtype for file in files})
        self._files, self._blocks, self._padding = files, Blocks(length=length, dtype=dtype.name), padding
        self._starts = [0, *accumulate(file.blocks(length) for file in files)]
        self._vocabulary = vocabulary or min(int(np.iinfo(dtype).max) + 1, _MOST_TOKENS)
        self.details = details_of(self._blocks, self._vocabulary)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        number = bisect(self._starts, index) - 1
        file, start = self._files[number], (index - self._starts[number]) * self._blocks.length
        tokens = file.read(start, self._blocks.length)
        if tokens.min() < 0 or int(tokens.max()) >= self._vocabulary:
            place = next(at for at, token in enumerate(tokens.tolist()) if not 0 <= token < self._vocabulary)
            raise Invalid(
                f"wrong dtype or a damaged file: read as {file.dtype.name}, token {start + place:,} of {file.path} is "
                f"{tokens[place]:,}, outside a vocabulary of {self._vocabulary:,}; check `dtype` and `vocabulary`"
            )
        if not self._padding:
            return self._blocks.stored(tokens)
        first = max(start - 1, 0)  # a run may go on in the blocks on either side
        marks = self._padding.marks(file.read(first, len(tokens) + 2), first)
        return self._blocks.stored(tokens, int(marks[start - first :][: len(tokens)].sum()))


def _runs_in(tokens: Any, start: int, is_last: bool) -> Any:
    """The token, start and end of each run in this part of a file, without those that the part's borders may cut."""
    import numpy as np

    borders = np.flatnonzero(np.concatenate([[True], tokens[1:] != tokens[:-1], [True]]))
    starts, ends = borders[:-1], borders[1:]
    is_whole = ((starts > 0) | (start == 0)) & ((ends < len(tokens)) | is_last) & (len(starts) > 1)
    kept = is_whole & (ends - starts >= _SHORTEST_RUN)
    return np.stack([tokens[starts[kept]].astype(np.int64), starts[kept] + start, ends[kept] + start], 1)


def _find_padding(parts: Iterable[Any], likely_rows: Iterable[int]) -> Padding | None:
    """From the parts' runs. Text repeats tokens too, but only padding's runs all end, or all begin, on a grid of rows.

    Where the runs are too few to show a row's length, it must be one of the likely ones.
    """
    import numpy as np

    runs, likely = np.concatenate(list(parts)), list(likely_rows)
    tokens, which = np.unique(runs[:, 0], return_inverse=True)
    for token in tokens[np.argsort(-np.bincount(which, runs[:, 2] - runs[:, 1]), kind="stable")[:_CANDIDATES]]:
        _, starts, ends = runs[runs[:, 0] == token].T
        for aligned, others, is_leading in ((ends, starts, False), (starts, ends, True)):
            grid = int(np.gcd.reduce(aligned))
            shown = [grid] if len(np.unique(aligned)) >= _FEWEST_TO_SHOW_A_ROW else []
            for row in (*likely, *shown):
                if row >= _SHORTEST_ROW and grid % row == 0 and (others % row).any():
                    return Padding(int(token), row, is_leading)
    return None


COMPONENT = TokenFiles()
