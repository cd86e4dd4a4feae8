"""A named array with dimensions and attributes, and what its signs, packing and missing values mean."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stac_hsi_ae.pixels.valid_values import ValidValues
from stac_hsi_ae.scene.formats.variables import as_text, leaf

# The attributes that may give nodata, in the order in which they count.
NODATA_KEYS = ("_FillValue", "missing_value", "Data_Ignore_Value", "data_ignore_value", "nodata")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
# CF's attributes, and the fields of a Band that they fill.
SCALE_FIELDS = {"scale_factor": "scale", "add_offset": "offset"}
# The significant digits of a product that are free of rounding errors.
_SOUND_DIGITS = 12


class Variable:
    """An array of any library, which is read only when it is indexed.

    Attributes
    ----------
    name : str
        Its path, without a leading slash.
    data : array-like
        Its values as stored.
    dims : tuple of str
        The name of each axis, or the empty string.
    attrs : mapping
        Its attributes.
    default_fill : number or None
        What marks a missing value if no attribute does.
    """

    default_fill: float | None = None

    def __init__(self, name: str, data: Any, dims: Sequence[str], attrs: Mapping[str, Any]) -> None:
        self.name = name
        self.data = data
        self.dims = tuple(dims)
        self.attrs = attrs

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return tuple(self.data.shape)

    @property
    def size(self) -> int:
        """The number of values."""
        return math.prod(self.shape)

    @property
    def is_numeric(self) -> bool:
        """Whether the values are integers or floats."""
        return self.data.dtype.kind in "iuf"

    @property
    def dtype(self) -> np.dtype:
        """The type that the stored bits have. Classic netCDF has no unsigned types, and marks signed ones."""
        stored = np.dtype(self.data.dtype)
        if stored.kind not in "iu":
            return stored
        kind = {"true": "u", "false": "i"}.get(self.text("_Unsigned").lower())
        if kind is None and stored == np.int8 and self.numbers("valid_range") == [0, 255]:
            kind = "u"  # Before there was _Unsigned, this range said so.
        return stored if kind is None else np.dtype(f"{kind}{stored.itemsize}")

    def text(self, key: str) -> str:
        """Read an attribute whose key may have any case, or give the empty string."""
        found = (value for name, value in self.attrs.items() if name.lower() == key.lower())
        return as_text(next(found, "")).strip()

    def numbers(self, key: str) -> list[float]:
        """Read an attribute's numbers, which may be spelled as text. A float32 0.1 gives 0.1."""
        values = flat(self.attrs.get(key, ()))
        if values.dtype.kind in "iu":
            return values.tolist()
        try:
            return [float(word) for word in as_text(values).replace(",", " ").split()]
        except ValueError:
            return []

    def packing(self) -> tuple[float, float]:
        """Give the scale and the offset that turn a stored value into a physical one."""
        scales, offsets = (list(filter(math.isfinite, self.numbers(key))) for key in SCALE_FIELDS)
        return scales[0] if len(scales) == 1 else 1.0, offsets[0] if len(offsets) == 1 else 0.0

    def missing_values(self) -> list[float]:
        """List the stored values that mark a missing one. NaN comes last, since it needs no marking."""
        stated = [value for key in NODATA_KEYS for value in self._stored_numbers(key)]
        if not stated and self.default_fill is not None and self.dtype.kind == self.data.dtype.kind:
            return [self.default_fill]
        return sorted(stated, key=math.isnan)

    def valid_values(self, nodata: float | None) -> ValidValues | None:
        """Describe the valid stored values, unless all are but ``nodata``."""
        return ValidValues.of(self.dtype, nodata, *self.valid_range(), self.missing_values())

    def valid_range(self) -> tuple[float, float]:
        """Give the lowest and the highest valid stored value. A range that holds nothing is a mistake."""
        stated, lows, highs = map(self._stored_numbers, RANGE_KEYS)
        if len(stated) != 2:
            stated = [lows[0] if lows else -math.inf, highs[0] if highs else math.inf]
        low, high = stated
        if not low < high:
            return -math.inf, math.inf
        scale, offset = self.packing()
        has_floats = any(isinstance(value, float) and math.isfinite(value) for value in stated)
        if has_floats and self.dtype.kind in "iu" and scale:
            # CF wants the range in the stored type. Floats are often physical, so either reading is valid.
            limits = [*stated, *np.rint((np.array(stated) - offset) / scale).tolist()]
            return min(limits), max(limits)
        return low, high

    def __getitem__(self, index: Any) -> np.ndarray:
        """Read physical values, with NaN for those that are missing. Any others keep their type."""
        values = np.asarray(self.data[index])
        if not self.is_numeric:
            return values
        values = values.astype(self.dtype, copy=False)
        is_missing = np.zeros(values.shape, bool)
        with np.errstate(over="ignore"):
            for missing in self.missing_values():
                is_missing |= values == missing
        scale, offset = self.packing()
        if (scale, offset) != (1, 0):
            values = values.astype(float) * scale + offset
        return np.where(is_missing, np.nan, values) if is_missing.any() else values

    def _stored_numbers(self, key: str) -> list[float]:
        """Read an attribute that holds stored values, whose integers change their sign as the array's do."""
        values = flat(self.attrs.get(key, ()))
        numbers = values.tolist() if values.dtype.kind in "iuf" else self.numbers(key)
        if self.dtype.kind == self.data.dtype.kind:
            return numbers
        own = np.iinfo(self.data.dtype)
        return [
            np.array(number, own.dtype).astype(self.dtype).item() if own.min <= number <= own.max else number
            for number in numbers
        ]


# The variables of a file by path. Those nearest to the cube come first.
Variables = Mapping[str, Variable]


def flat(value: Any) -> np.ndarray:
    """Flatten an attribute. One that is no plain list gives an empty array of objects."""
    try:
        return np.ravel(value)
    except ValueError:
        return np.empty(0, object)


def rounded(product: float) -> float:
    """Drop the rounding error of unpacking or of a change of units, so that 4001 times 0.1 is 400.1."""
    return float(f"{product:.{_SOUND_DIGITS}g}")


def find(variables: Variables, reference: str, shape: tuple[int, ...] | None = None) -> Variable | None:
    """Find the variable that a path or a name in any case refers to and, if a shape is given, that has it."""
    path = re.sub(r"^(\.*/)+", "", reference).lower()
    for name, variable in variables.items():
        if path and f"/{name.lower()}".endswith(f"/{path}") and shape in (None, variable.shape):
            return variable
    return None


def referred_to(variable: Variable, *keys: str) -> list[str]:
    """List the names, without their groups, of the variables that some attributes refer to."""
    return [leaf(word) for key in keys for word in variable.text(key).replace(",", " ").split()]
