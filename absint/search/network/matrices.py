"""Linear maps in NumPy. Each takes and returns flat arrays that are stacked as columns."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from string import ascii_lowercase
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import sparse

from absint.program.convolution import Convolution
from absint.program.maps import LinearMap, Pattern, Scale, Weighted
from absint.program.products import Dot, Multiply


class Entries(NamedTuple):
    """A sparse matrix. An entry with a negative index is left out."""

    rows: Any
    columns: Any
    values: Any


def exported(linear: LinearMap) -> Any:
    """In a trace, the arrays from which `matrix_of` can build the map."""
    inputs, outputs = math.prod(linear.source), math.prod(linear.target)
    if isinstance(linear, Scale):
        factor = jnp.broadcast_to(jnp.asarray(linear.factor, float), linear.source).ravel()
        return Entries(np.arange(inputs), np.arange(inputs), factor)
    if isinstance(linear, Pattern) and linear.fan_in == 0:
        read = linear(jnp.arange(1.0, inputs + 1).reshape(linear.source))
        return Entries(np.arange(outputs), read.ravel() - 1, np.ones(outputs))
    if isinstance(linear, Pattern) and linear.fan_out == 0:
        reader = linear.pull_back(jnp.arange(1.0, outputs + 1).reshape(*linear.target, 1))
        return Entries(reader.ravel() - 1, np.arange(inputs), np.ones(inputs))
    return linear


PullBack = Callable[[np.ndarray], np.ndarray]


class Matrix(ABC):
    """Computes in the type of its operand, which is float32 or float64."""

    mixes: bool = True
    """Whether a result may read several elements."""
    copies: bool = True
    """Whether an element may be read by several results."""
    work: float
    """About the time for one column, in elementwise operations."""

    @abstractmethod
    def apply(self, x: np.ndarray, *, absolute: bool = False) -> np.ndarray: ...

    @abstractmethod
    def pull_back(self, rows: np.ndarray) -> np.ndarray:
        """The transpose. The result may be `rows` itself."""

    def reads(self, results: np.ndarray) -> np.ndarray | bool:
        """Which elements these results may read. Both are masks, and True stands for all."""
        return True

    def cropped(self, results: np.ndarray, elements: np.ndarray) -> PullBack:
        """`pull_back`, for rows that hold only these results, to elements that they all read."""

        def pull_back(rows: np.ndarray) -> np.ndarray:
            return self.pull_back(spread(rows, results))[elements]

        return pull_back


def spread(rows: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """With rows of zeros where the mask is false."""
    if len(rows) == len(mask):
        return rows
    whole = np.zeros((len(mask), rows.shape[1]), rows.dtype)
    whole[mask] = rows
    return whole


class _Variants(dict):
    """An array in each type, with and without its signs, made when it is first needed."""

    def __init__(self, array: Any) -> None:
        self.array = array

    def __missing__(self, key: tuple[Any, bool]) -> Any:
        self[key] = (abs(self.array) if key[1] else self.array).astype(key[0], copy=False)
        return self[key]


class Identity(Matrix):
    mixes = copies = False
    work = 0

    def apply(self, x: np.ndarray, *, absolute: bool = False) -> np.ndarray:
        return x

    def pull_back(self, rows: np.ndarray) -> np.ndarray:
        return rows

    def reads(self, results: np.ndarray) -> np.ndarray:
        return results

    def cropped(self, results: np.ndarray, elements: np.ndarray) -> PullBack:
        return partial(spread, mask=results[elements])


class Sparse(Matrix):
    def __init__(self, matrix: Any) -> None:
        matrix = sparse.csr_array(matrix)
        transposed = sparse.csr_array(matrix.T)
        self._forward, self._backward = _Variants(matrix), _Variants(transposed)
        self.mixes, self.copies = (
            np.diff(x.indptr).max(initial=0) > 1 for x in (matrix, transposed)
        )
        self.work = matrix.nnz + sum(matrix.shape)

    def apply(self, x: np.ndarray, *, absolute: bool = False) -> np.ndarray:
        return self._forward[x.dtype, absolute] @ x

    def pull_back(self, rows: np.ndarray) -> np.ndarray:
        return self._backward[rows.dtype, False] @ rows

    def reads(self, results: np.ndarray) -> np.ndarray:
        is_read = np.zeros(self._forward.array.shape[1], bool)
        is_read[self._forward.array[np.flatnonzero(results)].indices] = True
        return is_read

    def cropped(self, results: np.ndarray, elements: np.ndarray) -> PullBack:
        part, places = self._forward.array[np.flatnonzero(results)], np.cumsum(elements) - 1
        shape = np.count_nonzero(elements), part.shape[0]
        return sparse.csc_array((part.data, places[part.indices], part.indptr), shape).tocsr().dot


PRODUCTS_PER_OPERATION = 12
"""How many terms of a matrix product take as long as one elementwise operation."""


class Dense(Matrix):
    """`lax.dot_general` with known weights."""

    def __init__(self, form: Dot, side: int, weights: np.ndarray) -> None:
        batch, inner = form.batch[1 - side], form.contracting[1 - side]
        free = [x for x in range(weights.ndim) if x not in (*batch, *inner)]
        sizes = [math.prod(weights.shape[x] for x in axes) for axes in (batch, free, inner)]
        self._weights = _Variants(weights.transpose(*batch, *free, *inner).reshape(sizes))
        source, first = form.operands[side], (*form.batch[side], *form.contracting[side])
        kept = [x for x in range(len(source)) if x not in first]
        self._source = _Order(source, (*first, *kept))
        start = len(batch) + (0 if side else len(kept))
        front = (*range(len(batch)), *range(start, start + len(free)))
        others = (x for x in range(len(form.target)) if x not in front)
        self._target = _Order(form.target, (*front, *others))
        self.work = math.prod(form.target) * (sizes[2] / PRODUCTS_PER_OPERATION + 1)

    def flat(self) -> np.ndarray:
        """The whole matrix, if the product sums over every axis of the operand."""
        (weights,) = self._weights.array
        return self._source.undo(weights.T, len(weights)).T

    def apply(self, x: np.ndarray, *, absolute: bool = False) -> np.ndarray:
        weights = self._weights[x.dtype, absolute]
        return self._target.undo(_product(weights, self._source.do(x)), x.shape[1])

    def pull_back(self, rows: np.ndarray) -> np.ndarray:
        weights = self._weights[rows.dtype, False].swapaxes(1, 2)
        return self._source.undo(_product(weights, self._target.do(rows)), rows.shape[1])


def _product(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
    groups, _, inner = weights.shape
    return weights @ x.reshape(groups, inner, x.size // max(groups * inner, 1))


class _Order:
    """Puts the axes of flat arrays in another order, and back."""

    def __init__(self, shape: tuple[int, ...], order: tuple[int, ...]) -> None:
        self.shape, self.order = shape, (*order, len(shape))

    def do(self, x: np.ndarray) -> np.ndarray:
        return x.reshape(*self.shape, x.shape[1]).transpose(self.order)

    def undo(self, x: np.ndarray, columns: int) -> np.ndarray:
        x = x.reshape(*(self.shape[axis] for axis in self.order[:-1]), columns)
        return x.transpose(np.argsort(self.order)).reshape(math.prod(self.shape), columns)


class Filters(Matrix):
    """A convolution: gather the windows, then multiply them by the kernel."""

    def __init__(self, form: Convolution, kernel: np.ndarray) -> None:
        self._form, kernel = form, kernel.transpose(form.layout.rhs_spec)
        groups = form.feature_groups
        self._weights = _Variants(kernel.reshape(groups, len(kernel) // groups, -1))
        self._taps = kernel.shape[2:]
        batch, channel, *spatial = form.layout.out_spec
        self._target = _Order(form.target, (channel, batch, *spatial))
        outputs, terms = math.prod(form.target), math.prod(kernel.shape[1:])
        self.work = outputs * terms * (1 / PRODUCTS_PER_OPERATION + 2 * groups / len(kernel))

    @cached_property
    def _windows(self) -> Sparse:
        """From the input to (channel, *taps, batch, *positions)."""
        form, rank = self._form, len(self._taps)
        batch, channel, *spatial = form.layout.lhs_spec
        source = np.arange(math.prod(form.operands[0])).reshape(form.operands[0])
        # One more place along each axis stands for the padding.
        source = source.transpose(channel, batch, *spatial)
        source = np.pad(source, [(0, 0)] * 2 + [(0, 1)] * rank, constant_values=-1)
        for axis, taps in enumerate(self._taps):
            size, step = form.operands[0][spatial[axis]], form.lhs_dilation[axis]
            starts = np.arange(form.target[form.layout.out_spec[2 + axis]]) * form.strides[axis]
            at = np.arange(taps)[:, None] * form.rhs_dilation[axis] + starts - form.padding[axis][0]
            is_inside = (at >= 0) & (at % step == 0) & (at // step < size)
            source = np.take(source, np.where(is_inside, at // step, size), 2 + 2 * axis)
        read = source.transpose(
            0, *range(2, 2 + 2 * rank, 2), 1, *range(3, 3 + 2 * rank, 2)
        ).ravel()
        entries = Entries(np.arange(len(read)), read, np.ones(len(read)))
        return Sparse(_sparse(entries, (len(read), math.prod(form.operands[0]))))

    def apply(self, x: np.ndarray, *, absolute: bool = False) -> np.ndarray:
        result = _product(self._weights[x.dtype, absolute], self._windows.apply(x))
        return self._target.undo(result, x.shape[1])

    def pull_back(self, rows: np.ndarray) -> np.ndarray:
        windows = _product(self._weights[rows.dtype, False].swapaxes(1, 2), self._target.do(rows))
        return self._windows.pull_back(windows.reshape(-1, rows.shape[1]))

    @property
    def positions(self) -> np.ndarray:
        """Of each result, as (axis, result)."""
        indices = np.indices(self._form.target)[list(self._form.layout.out_spec[2:])]
        return indices.reshape(len(self._taps), -1)

    @cached_property
    def _results(self) -> np.ndarray:
        """Their numbers, as (channel, window)."""
        numbers = self._target.do(np.arange(math.prod(self._form.target))[:, None])
        return numbers.reshape(len(numbers), -1)

    def _in_windows(self, is_used: np.ndarray) -> np.ndarray:
        groups, _, terms = self._weights.array.shape
        return np.tile(is_used, groups * terms)

    def reads(self, results: np.ndarray) -> np.ndarray:
        return self._windows.reads(self._in_windows(results[self._results].any(0)))

    def cropped(self, results: np.ndarray, elements: np.ndarray) -> PullBack:
        is_used = results[self._results].any(0)
        numbers = self._results[:, is_used].ravel()
        is_given, given = results[numbers], (np.cumsum(results) - 1)[numbers]
        given = np.s_[:] if (np.diff(given := given[is_given]) == 1).all() else given
        scatter = self._windows.cropped(self._in_windows(is_used), elements)

        def pull_back(rows: np.ndarray) -> np.ndarray:
            weights = self._weights[rows.dtype, False].swapaxes(1, 2)
            windows = _product(weights, spread(rows[given], is_given))
            return scatter(windows.reshape(-1, rows.shape[1]))

        return pull_back


Run = Callable[..., Any]
"""`run(function, shared, stack)` traces `function(shared, example)` in float64, and runs it."""


class Traced(Matrix):
    """Any other map, by its own methods."""

    def __init__(self, linear: LinearMap, run: Run) -> None:
        self._linear, self._run = linear, run
        self.work = math.prod(linear.target) * max(linear.fan_in, 1)

    def apply(self, x: np.ndarray, *, absolute: bool = False) -> np.ndarray:
        return self._columns(_apply_absolute if absolute else _apply, x)

    def pull_back(self, rows: np.ndarray) -> np.ndarray:
        return self._columns(_pull_back, rows)

    def _columns(self, function: Callable[..., Array], x: np.ndarray) -> np.ndarray:
        return self._run(function, self._linear, x.T.astype(np.float64)).T.astype(
            x.dtype, order="C"
        )


def _apply(linear: LinearMap, x: Array) -> Array:
    return linear(x.reshape(linear.source)).ravel()


def _apply_absolute(linear: LinearMap, x: Array) -> Array:
    return _apply(linear.absolute(), x)


def _pull_back(linear: LinearMap, rows: Array) -> Array:
    return linear.pull_back(rows.reshape(*linear.target, 1)).ravel()


SPARSEST_DENSE = 0.02


def matrix_of(linear: Any, shape: tuple[int, int], run: Run) -> Matrix:
    """From what `exported` returned, or None for the identity."""
    if linear is None:
        return Identity()
    if isinstance(linear, Entries):
        return Sparse(_sparse(linear, shape))
    if isinstance(linear, Weighted):
        form, weights = linear.form, _finite(np.asarray(linear.weights))
        if isinstance(form, Dot):
            dense = Dense(form, linear.side, weights)
            is_plain = weights.size == math.prod(shape) and not form.batch[0]
            if is_plain and np.count_nonzero(weights) < SPARSEST_DENSE * weights.size:
                return Sparse(dense.flat())
            return dense
        if isinstance(form, Convolution) and linear.side == 0 and form.batch_groups == 1:
            return Filters(form, weights)
    traced = Traced(linear, run)
    if isinstance(linear, Pattern):
        numbers = np.arange(1.0, shape[0] + 1)
        readers, reader = traced.pull_back(np.stack([np.ones(shape[0]), numbers], 1)).T
        if (readers <= 1).all():
            return Sparse(_sparse(Entries(reader - 1, np.arange(shape[1]), readers), shape))
    return traced


def _sparse(entries: Entries, shape: tuple[int, int]) -> Any:
    if not (np.isfinite(entries.rows).all() and np.isfinite(entries.columns).all()):
        raise RuntimeError("A rearrangement of an array yields what isn't one of its elements.")
    kept = (entries.rows >= 0) & (entries.columns >= 0)
    rows, columns = (np.asarray(x)[kept].astype(np.int32) for x in entries[:2])
    return sparse.csr_array((_finite(np.float64(entries.values))[kept], (rows, columns)), shape)


def _finite(weights: Any) -> np.ndarray:
    """A result that reads a weight that isn't finite has infinite noise anyway."""
    return weights if np.isfinite(weights).all() else np.where(np.isfinite(weights), weights, 0)


class Product:
    """A bilinear form of two stacks of columns."""

    def __init__(self, form: Dot | Multiply) -> None:
        self._shapes = (*form.operands, form.target)
        self._names: list[str] | None = None
        self.work = math.prod(form.target) * form.fan_in
        if isinstance(form, Dot):
            letters = iter(ascii_lowercase)
            left, right = ([next(letters) for _ in shape] for shape in form.operands)
            for a, b in (*zip(*form.batch, strict=True), *zip(*form.contracting, strict=True)):
                right[b] = left[a]
            free = [x for x in (*left, *right) if (x in left) != (x in right)]
            result = [*(left[axis] for axis in form.batch[0]), *free]
            self._names = ["".join(x) + "..." for x in (left, right, result)]

    def __call__(self, left: np.ndarray, right: np.ndarray) -> np.ndarray:
        return self._contract((0, 1, 2), left, right)

    def pull_back(self, side: int, other: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self._contract((1 - side, 2, side), other, rows)

    def _contract(self, roles: tuple[int, int, int], a: np.ndarray, b: np.ndarray) -> np.ndarray:
        if self._names is None:
            return a * b
        names, shapes = ([x[at] for at in roles] for x in (self._names, self._shapes))
        operands = (x.reshape(*shape, x.shape[1]) for x, shape in zip((a, b), shapes, strict=False))
        result = np.einsum("{},{}->{}".format(*names), *operands)
        return result.reshape(-1, result.shape[-1])
