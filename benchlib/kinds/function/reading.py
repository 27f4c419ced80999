"""Taking any Python value apart, into what must match exactly and the numbers that may differ by rounding.

Nothing here depends on a hash seed or an address, so two processes read equal values alike.
"""

import copy
import copyreg
import dataclasses
import hashlib
import inspect
import io
import marshal
import math
import re
import sys
from collections import OrderedDict, deque
from collections.abc import Iterator, Mapping, Set
from datetime import date, time, timedelta
from decimal import Context, Decimal
from enum import Enum
from fractions import Fraction
from functools import cached_property
from itertools import chain
from numbers import Complex, Integral, Number, Real
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, NamedTuple

# By the bits of a float, with room for sums that are taken in another order.
_TOLERANCES = {64: 1e-9, 32: 2e-4, 16: 0.02}
_BFLOAT16_TOLERANCE = 0.05
# Decimals round too, in a division, but only at their 28th digit.
_DECIMAL_DIGITS, _DECIMAL_PLACES, _DECIMAL_TOLERANCE = Context(prec=20), 12, 1e-13
_LARGEST_WHOLE = 2**1000
_PIECE = 1 << 16
_LARGEST_DENSE = 1 << 20


class Numbers(NamedTuple):
    """Any rectangle of numbers, so that a list, a tuple and an array of the same values read alike."""

    shape: tuple[int, ...]
    # Flat lists or flat arrays, one after the other.
    parts: list[Any]

    def pieces(self) -> Iterator[list[Any]]:
        """As Python's numbers, never so many at once that they would fill the memory."""
        for part in self.parts:
            for start in range(0, len(part), _PIECE):
                piece = part[start : start + _PIECE]
                yield piece if isinstance(piece, list) else piece.tolist()


class Reading:
    def __init__(self, value: Any) -> None:
        self.numbers: list[Numbers] = []
        # That of its coarsest float, or 0 if it has none.
        self.tolerance = 0.0
        # The names of types that were read by their attributes, and of those that could not be read.
        self.opaque: set[str] = set()
        self.unreadable: set[str] = set()
        self.has_complex = False
        self._open: set[int] = set()
        try:
            self.outline = self._outline(self._tree(value))
        except RecursionError:
            self.outline, self.numbers, self.unreadable = "", [], {"deeply nested value"}

    def _tree(self, value: Any) -> Any:
        return self._read(value)

    def _outline(self, node: Any) -> str:
        if isinstance(node, Numbers):
            self.numbers.append(node)
            return f"#{node.shape}"
        return node if isinstance(node, str) else _hashed(repr([self._outline(child) for child in node]).encode())

    def _read(self, value: Any) -> Any:
        """Numbers, a text that stands for the value, or a list of such."""
        if (plain := self._plain(value)) is not None:
            return plain
        if id(value) in self._open:
            return "itself"
        self._open.add(id(value))
        try:
            return self._compound(value)
        except RecursionError:
            raise
        except Exception:  # the user's own types may refuse in any way
            self.unreadable.add(type(value).__name__)
            return type(value).__name__
        finally:
            self._open.discard(id(value))

    def _plain(self, value: Any) -> Any:
        if isinstance(value, str):
            return "'" + str.__str__(value)
        if isinstance(value, bytes | bytearray):
            return "b" + _hashed(value)
        if isinstance(value, int):
            return Numbers((), [[int(value)]]) if abs(value) < _LARGEST_WHOLE else hex(value)
        if isinstance(value, float):
            self._allow(_TOLERANCES[64])
            return Numbers((), [[float(value)]])
        if value is None or isinstance(value, Enum | date | time | timedelta | PurePath | range):
            return f"={value}"
        if isinstance(value, FunctionType):  # its name says nothing of what it does
            self.unreadable.add("function")
        if isinstance(value, type | FunctionType | BuiltinFunctionType | ModuleType):
            return f"@{value.__name__}"
        return None

    def _compound(self, value: Any) -> Any:
        if (sparse := sys.modules.get("scipy.sparse")) and sparse.issparse(value):  # one of its formats is a dict
            return self._sparse(value)
        if isinstance(value, list | tuple | deque):
            return self._sequence(list(value))
        if isinstance(value, Mapping):
            keyed = sorted(((self._key(key), item) for key, item in value.items()), key=lambda pair: pair[0])
            return ["mapping", [key for key, _ in keyed], [self._read(item) for _, item in keyed]]
        if isinstance(value, Set):
            is_numeric = all(isinstance(item, Real) for item in value)
            return ["set", self._sequence(sorted(value)) if is_numeric else sorted(map(self._key, value))]
        if (array := self._any_array(value)) is not None:
            return array
        if isinstance(value, Number):
            return self._other_number(value)
        if dataclasses.is_dataclass(value):
            compared = (field.name for field in dataclasses.fields(value) if field.compare)
            return self._compound(self._attributes(value, {name: getattr(value, name) for name in compared}))
        return self._object(value)

    def _sequence(self, items: list[Any]) -> Any:
        types = set(map(type, items))
        if types == {float} or (types <= {int, float} and all(abs(item) < _LARGEST_WHOLE for item in items)):
            self._allow(_TOLERANCES[64] if float in types else 0)
            return Numbers((len(items),), [items])
        nodes = [self._read(item) for item in items]
        if all(isinstance(node, Numbers) and node.shape == nodes[0].shape for node in nodes):
            parts = [part for node in nodes for part in node.parts]
            is_plain = all(isinstance(part, list) for part in parts)
            return Numbers((len(nodes), *nodes[0].shape), [list(chain.from_iterable(parts))] if is_plain else parts)
        return ["sequence", *nodes]

    def _key(self, key: Any) -> str:
        """Keys are exact, and as in a dict 1 and 1.0 are one key."""
        if isinstance(key, str):
            return "'" + str.__str__(key)
        if isinstance(key, Integral) or (isinstance(key, float) and key.is_integer()):
            return hex(int(key))
        if isinstance(key, tuple):
            return repr([self._key(part) for part in key])
        inner = Reading(key)
        self.opaque |= inner.opaque
        self.unreadable |= inner.unreadable
        return inner.digest()

    def _other_number(self, value: Any) -> Any:
        if isinstance(value, Complex) and not isinstance(value, Real):
            self.has_complex = True
            return self._sequence([value.real, value.imag])
        return self._read(int(value) if math.isfinite(value) and value == int(value) else float(value))

    def _any_array(self, value: Any) -> Any:
        """A library is looked at only if the user's code has imported it."""
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            tensor = value.detach().cpu().to_dense()
            if tensor.dtype == torch.bfloat16:
                self._allow(_BFLOAT16_TOLERANCE)
                tensor = tensor.float()
            return self._array(tensor.numpy(force=True))
        if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame | pandas.Series):
            columns = list(value.items()) if value.ndim == 2 else [(None, value)]
            parts = (value.index.to_numpy(), *((name, column.to_numpy()) for name, column in columns))
            return ["frame", *map(self._read, parts)]
        if names := _column_names(value):  # it has no index, and reads as a pandas frame with the usual one
            return ["frame", *map(self._read, (list(range(len(value))), *((name, value[name]) for name in names)))]
        if (numpy := sys.modules.get("numpy")) and hasattr(value, "__array__"):
            return self._read(value.tolist()) if hasattr(value, "fill_value") else self._array(numpy.asarray(value))
        if (polars := sys.modules.get("polars")) and isinstance(value, polars.Series):
            return self._read(value.to_list())
        is_buffer = isinstance(value, memoryview) or hasattr(value, "typecode")
        return self._read(value.tolist()) if is_buffer else None

    def _array(self, array: Any) -> Any:
        if array.dtype.name == "bfloat16":
            self._allow(_BFLOAT16_TOLERANCE)
            array = array.astype("float32")
        if array.dtype.kind == "c":
            self.has_complex = True
            array = sys.modules["numpy"].stack([array.real, array.imag], axis=-1)
        if array.dtype.kind not in "biuf":
            return self._read(array.tolist())
        if array.dtype.kind == "f":
            self._allow(_TOLERANCES[min(8 * array.itemsize, 64)])
        flat = array.reshape(-1)
        flat = flat.astype("float64") if array.itemsize > 8 else flat.view("uint8") if array.dtype == bool else flat
        return Numbers(array.shape, [flat])

    def _sparse(self, value: Any) -> Any:
        """As its dense form, whatever its format, order and stored zeros. A large one is folded up under weights."""
        numpy, entries = sys.modules["numpy"], value.tocoo(copy=True)
        entries.sum_duplicates()
        if math.prod(value.shape) <= _LARGEST_DENSE:
            return self._array(entries.toarray())
        # Two primes, so that neither places nor weights keep step with the rows.
        fold, place = numpy.divmod(numpy.ravel_multi_index(entries.coords, value.shape), 65_521)
        self._array(entries.data[:0])  # for the tolerance of its type
        weighted = entries.data * (1 + fold % 251)
        numpy.add.at(folded := numpy.zeros(65_521, weighted.dtype), place, weighted)
        return [f"sparse {value.shape}", self._array(folded)]

    def _object(self, value: Any) -> Any:
        """By what pickling would keep of it."""
        if isinstance(value, io.IOBase):
            self.opaque.add(type(value).__name__)
            return [
                "stream",
                str(value.tell()),
                *([self._read(value.getvalue())] if hasattr(value, "getvalue") else []),
            ]
        if isinstance(value, Iterator):
            raise TypeError("reading it would use it up")
        if isinstance(value, re.Match):
            return ["match", self._read([value.span(), value.group(), value.groups()])]
        self.opaque.add(type(value).__name__)
        reduce = copyreg.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):
            return f"@{reduced}"
        state = [list(part) if isinstance(part, Iterator) else part for part in reduced[1:]]
        if state[1:]:  # its attributes, which come as a pair if it has slots
            parts = state[1] if type(state[1]) is tuple else [state[1]]
            kept = [self._attributes(value, part) or None if type(part) is dict else part for part in parts]
            state[1] = kept if any(part is not None for part in kept[1:]) else kept[0] if kept else ()
        return [type(value).__name__, *map(self._read, state)]

    def _attributes(self, value: Any, attributes: dict[Any, Any]) -> dict[Any, Any]:
        """A cached property only shows that someone has read it."""
        return {
            name: attribute
            for name, attribute in attributes.items()
            if not isinstance(name, str)
            or (
                not isinstance(getattr(type(value), name, None), cached_property)
                and self._counts(value, name, attribute)
            )
        }

    def _counts(self, value: Any, name: str, attribute: Any) -> bool:
        return True

    def _allow(self, tolerance: float) -> None:
        self.tolerance = max(self.tolerance, tolerance)

    def digest(self) -> str:
        """Of all of it, with no tolerance."""
        found = hashlib.sha256(self.outline.encode(errors="surrogatepass"))
        for part in (part for numbers in self.numbers for part in numbers.parts):
            # Later versions of the format depend on which objects are shared.
            found.update(marshal.dumps(part, 2) if isinstance(part, list) else _contiguous(part))
        return found.hexdigest()[:16]


class ResultReading(Reading):
    """It leaves out the private attributes that are no part of an object's value, and notes what `==` is strict on."""

    def __init__(self, value: Any) -> None:
        self.tree: Any = ""
        # The keys of each OrderedDict, by its number among the mappings.
        self.orders: dict[int, list[str]] = {}
        self.decimals: list[str] = []
        self._mappings = 0
        super().__init__(value)

    def _tree(self, value: Any) -> Any:
        self.tree = self._read(value)
        return self.tree

    def _compound(self, value: Any) -> Any:
        self._mappings += isinstance(value, Mapping)
        if isinstance(value, OrderedDict):
            self.orders[self._mappings] = list(map(self._key, value))
        return super()._compound(value)

    def _other_number(self, value: Any) -> Any:
        if not (isinstance(value, Decimal | Fraction) and math.isfinite(value)):
            return super()._other_number(value)
        rounded = _DECIMAL_DIGITS.divide(*value.as_integer_ratio())
        self.decimals.append(str(round(Fraction(rounded), _DECIMAL_PLACES)))
        if value == int(value):
            return self._read(int(value))
        self._allow(_DECIMAL_TOLERANCE)
        return Numbers((), [[float(value)]])

    def _counts(self, value: Any, name: str, attribute: Any) -> bool:
        if not name.startswith("_") or inspect.getattr_static(value, "__eq__") is object.__eq__:
            return name != "__networkx_cache__"
        # Rivals' results never meet, so `==` can only be asked what it overlooks.
        try:
            if value == object() or (changed := copy.copy(value)) is value or vars(changed) is vars(value):
                return True
            del vars(changed)[name]
            is_overlooked = changed == value
            vars(changed)[name] = object()
            return not (is_overlooked and changed == value)
        except Exception:  # it needs the attribute, or cannot be copied
            return True


def _column_names(value: Any) -> list[str]:
    if (polars := sys.modules.get("polars")) and isinstance(value, polars.DataFrame):
        return list(value.columns)
    is_table = (arrow := sys.modules.get("pyarrow")) and isinstance(value, arrow.Table | arrow.RecordBatch)
    return list(value.column_names) if is_table else []


def exact_digest(value: Any) -> str:
    return Reading(value).digest()


def _contiguous(flat: Any) -> Any:
    return flat if flat.flags.c_contiguous else flat.copy()


def _hashed(content: bytes | bytearray) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
