"""Constants: exact decimals, and the floats that they stand for in a declared type."""

import math
import re
import sys
from decimal import Decimal
from fractions import Fraction

import numpy as np

from absint.frontends.vnnlib.syntax import SExpression
from absint.numerics.formats import format_of

MOST_BITS = 8192
"""In the numerator or the denominator of a number."""

_NUMBER = re.compile(r"[-+]?(\d{1,1200}(\.\d{0,1200})?|\.\d{1,1200})([eE][-+]?\d{1,4})?", re.ASCII)
_LARGEST = Fraction(sys.float_info.max)


def number(form: SExpression) -> Fraction | None:
    """The exact value, or None if this is no number."""
    if not _NUMBER.fullmatch(form.word):
        return None
    return checked(Fraction(*Decimal(form.word).as_integer_ratio()), form)


def checked(x: Fraction, form: SExpression) -> Fraction:
    bits = max(x.numerator.bit_length(), x.denominator.bit_length())
    if bits > MOST_BITS or (bits > 1000 and abs(x) > _LARGEST):
        raise form.error(f"this number is past float64's range or the limit of {MOST_BITS} bits")
    return x


def nearest(x: Fraction, dtype: np.dtype, form: SExpression) -> Fraction:
    """Round once, with ties to even."""
    number_format = format_of(dtype)
    # Where `float` rounds up to a power of 2, the spacing on either side of it gives that too.
    _, exponent = math.frexp(max(abs(float(checked(x, form))), number_format.tiny))
    spacing = Fraction(2) ** (exponent - number_format.bits)
    result = round(x / spacing) * spacing
    if exponent > 0 and abs(result) > number_format.largest:
        raise form.error(f"this number is past the range of {dtype.name}")
    return result
