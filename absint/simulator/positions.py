"""Which elements of its operands each term of a product or a sum reads.

A table has the axes (term, element of the result). It holds flat positions, or `ABSENT`.
"""

import math
from functools import lru_cache, partial

import jax
import numpy as np

from absint.program.convolution import Convolution
from absint.program.maps import BilinearMap, Shape
from absint.program.operations import Operation, Sum
from absint.program.products import Dot, Multiply

ABSENT = -1
FORMS = (Multiply, Dot, Convolution)
_PROBE_SIZE = 2**24


def numbered(shape: Shape, start: int = 0) -> np.ndarray:
    return np.arange(start, start + math.prod(shape), dtype=np.int32).reshape(shape)


def take(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Read `values`, as (example, element), into (term, example, element). Absent is zero."""
    padded = np.pad(values, ((0, 0), (0, 1)))
    if not len(table):
        table = np.full((1, table.shape[1]), ABSENT)
    return np.ascontiguousarray(padded[:, table].swapaxes(0, 1))


@lru_cache(maxsize=64)
def product_tables(form: BilinearMap) -> tuple[np.ndarray, np.ndarray]:
    """A table for each operand of one of the `FORMS`."""
    if isinstance(form, Dot):
        sides = _dot(form)
    elif isinstance(form, Convolution):
        sides = _convolution(form)
    else:
        sides = [np.broadcast_to(numbered(shape), (1, *form.target)) for shape in form.operands]
    left, right = (x.reshape(len(x), math.prod(form.target)) for x in np.broadcast_arrays(*sides))
    return left, np.where(left == ABSENT, ABSENT, right)


def _dot(form: Dot) -> list[np.ndarray]:
    sides = []
    for shape, summed, batch in zip(form.operands, form.contracting, form.batch, strict=True):
        free = [axis for axis in range(len(shape)) if axis not in (*summed, *batch)]
        sizes = [math.prod(shape[axis] for axis in group) for group in (summed, batch, free)]
        sides.append(numbered(shape).transpose([*summed, *batch, *free]).reshape(sizes))
    return [sides[0][..., :, None], sides[1][..., None, :]]


def _convolution(form: Convolution) -> list[np.ndarray]:
    image, kernel = (numbered(form.operands[at]).transpose(form.layout[at]) for at in (0, 1))
    filters, channels, *window = kernel.shape
    result = [form.target[axis] for axis in form.layout.out_spec]
    grid = np.indices((channels, *window, *result), sparse=True)
    (channel, *taps), (example, feature, *places) = grid[: 1 + len(window)], grid[1 + len(window) :]
    source = [
        example + feature * form.batch_groups // filters * result[0],
        channel + feature * form.feature_groups // filters * channels,
    ]
    for axis, (tap, place) in enumerate(zip(taps, places, strict=True)):
        at = place * form.strides[axis] + tap * form.rhs_dilation[axis] - form.padding[axis][0]
        index, between = np.divmod(at, form.lhs_dilation[axis])
        inside = (between == 0) & (index >= 0) & (index < image.shape[2 + axis])
        source.append(np.where(inside, index, -1))
    image = np.pad(image, [(0, 0)] * 2 + [(0, 1)] * len(window), constant_values=ABSENT)
    sides = np.broadcast_arrays(image[tuple(source)], kernel[(feature, channel, *taps)])
    order, terms = 1 + np.argsort(form.layout.out_spec), channels * math.prod(window)
    return [x.reshape(terms, *result).transpose(0, *order) for x in sides]


def sum_table(operation: Operation, indices: list[np.ndarray]) -> np.ndarray:
    """The table of a `Sum` with the given index operands."""
    return _sum_table(operation, tuple(np.asarray(x).tobytes() for x in indices))


@lru_cache(maxsize=64)
def _sum_table(operation: Operation, packed: tuple[bytes, ...]) -> np.ndarray:
    """Read each row of the sum's matrix off its transpose, which suits every kind of sum."""
    assert isinstance(operation.kind, Sum)
    (*index_variables, source), target = operation.inputs, operation.output
    indices = [
        np.frombuffer(data, x.dtype).reshape(x.shape)
        for data, x in zip(packed, index_variables, strict=True)
    ]
    total = partial(operation.kind.total, *indices)

    @jax.jit
    @jax.vmap
    def row(element: jax.Array) -> jax.Array:
        chosen = (numbered(target.shape) == element).astype(np.float32)
        return jax.vjp(total, np.zeros(source.shape, np.float32))[1](chosen)[0].ravel()

    step = max(_PROBE_SIZE // max(source.size, target.size, 1), 1)
    rows = [
        np.repeat(np.arange(source.size), counts)
        for start in range(0, target.size, step)
        for counts in np.asarray(row(np.arange(start, min(start + step, target.size))), int)
    ]
    table = np.full((max(map(len, rows), default=0), target.size), ABSENT)
    for element, positions in enumerate(rows):
        table[: len(positions), element] = positions
    return table
