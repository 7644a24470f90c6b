"""Convolution as a bilinear form.

A GPU library may evaluate a convolution by Winograd's method or an FFT, for which our error terms
don't hold. So the transpose is a matrix product followed by shifted additions, and off the CPU the
other two directions are derived from it.
"""

import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from absint.numerics.materialising import materialise, materialise_with_gradient
from absint.program.maps import BilinearMap, ReceptiveField, Shape, same_index, window_reads


@dataclass(frozen=True)
class Convolution(BilinearMap):
    """`lax.conv_general_dilated`, with the same parameters."""

    operands: tuple[Shape, Shape]
    target: Shape
    strides: Shape
    padding: tuple[tuple[int, int], ...]
    lhs_dilation: Shape
    rhs_dilation: Shape
    layout: lax.ConvDimensionNumbers
    feature_groups: int
    batch_groups: int

    @property
    def fan_in(self) -> int:
        _, channels, *window = self._sizes(1)
        return channels * self._taps(window, self.lhs_dilation)

    def fan_out(self, side: int) -> int:
        filters, _, *window = self._sizes(1)
        if side == 1:
            return math.prod(self.target) // max(filters, 1)
        return filters // self._groups * self._taps(window, self.strides)

    def __call__(self, left: Array, right: Array) -> Array:
        if jax.default_backend() != "cpu":
            return self.by_products(left, right)
        # XLA's CPU convolution is a direct one, and is fastest with the channels last.
        spatial = tuple(range(1, left.ndim - 1))
        last = (0, left.ndim - 1, *spatial)
        batch, channel, *rest = self.layout.lhs_spec
        result = lax.conv_general_dilated(
            left.transpose(batch, *rest, channel),
            right,
            self.strides,
            self.padding,
            self.lhs_dilation,
            self.rhs_dilation,
            lax.ConvDimensionNumbers(last, self.layout.rhs_spec, last),
            self.feature_groups,
            self.batch_groups,
            precision=lax.Precision.HIGHEST,
        )
        order = [last[at] for at in np.argsort(self.layout.out_spec)]
        # Fused into what follows, the transposition would keep all that from being vectorised.
        return result if order == sorted(order) else materialise(result.transpose(order))

    def by_products(self, left: Array, right: Array) -> Array:
        """The convolution, without a convolution primitive."""
        rows = jax.ShapeDtypeStruct((*self.target, 1), left.dtype)
        forward = jax.linear_transpose(lambda r: self._to_input(right, r), rows)
        return forward(left[..., None])[0][..., 0]

    def pull_back(self, side: int, other: Array, rows: Array) -> Array:
        if side == 1:
            like = jax.ShapeDtypeStruct(self.operands[1], rows.dtype)
            transpose = jax.linear_transpose(lambda k: self.by_products(other, k), like)
            return jax.vmap(transpose, -1, -1)(rows)[0]
        # Each consumer would otherwise repeat the shifted additions, without vector instructions.
        return materialise_with_gradient(self._to_input(other, rows))

    def _to_input(self, weights: Array, rows: Array) -> Array:
        """The transpose with respect to the input, in operations that JAX can transpose again."""
        rank, groups, count = len(self.strides), self._groups, rows.shape[-1]
        batch, _, *positions = (self.target[axis] for axis in self.layout.out_spec)
        kernel = self._phases(weights)
        # (batch, filter, *positions, row) -> (group, filter, *positions, batch, row)
        batch_axis, *rest = self.layout.out_spec
        rows = rows.transpose(*rest, batch_axis, rank + 2)
        rows = rows.reshape(groups, kernel.shape[-1], math.prod(positions) * batch * count)
        flat = kernel.reshape(groups, math.prod(kernel.shape[1:-1]), kernel.shape[-1])
        axes = (((2,), (1,)), ((0,), (0,)))
        spread = lax.dot_general(flat, rows, axes, precision=lax.Precision.HIGHEST)
        # (group, *shifts, channel, *phases, *positions, batch, row)
        spread = spread.reshape(*kernel.shape[:-1], *positions, batch, count)
        for axis in range(rank):
            spread = _add_shifted(spread, spread.ndim - 3 - rank + axis)
        # Interleave each axis's positions with its phases.
        order = [at for axis in range(rank) for at in (2 + rank + axis, 2 + axis)]
        lengths = [spread.shape[2 + rank + a] * self.strides[a] for a in range(rank)]
        spread = spread.transpose(0, 1, *order, 2 + 2 * rank, 3 + 2 * rank)
        spread = self._unpad(spread.reshape(*spread.shape[:2], *lengths, batch, count))
        # (group, channel, *positions, batch, row) -> (batch, channel, *positions, row)
        outer = (0, rank + 2, 1) if self.batch_groups > 1 else (rank + 2, 0, 1)
        spread = spread.transpose(*outer, *range(2, rank + 2), rank + 3)
        spread = spread.reshape(*self._sizes(0), count)
        return spread.transpose(*np.argsort(self.layout.lhs_spec), rank + 2)

    def receptive_field(self, side: int) -> ReceptiveField:
        source, kernel, result = self.layout
        if side == 1:
            return same_index({result[1]: kernel[0]}, self.target)
        reads = same_index({result[0]: source[0]} if self.batch_groups == 1 else {}, self.target)
        for axis, at in enumerate(result[2:]):
            matrix = window_reads(
                self._sizes(0)[2 + axis],
                self.target[at],
                self._sizes(1)[2 + axis],
                self.strides[axis],
                self.padding[axis][0],
                self.lhs_dilation[axis],
                self.rhs_dilation[axis],
            )
            reads[at] = (source[2 + axis], matrix)
        return reads

    @property
    def _groups(self) -> int:
        return self.feature_groups * self.batch_groups

    def _sizes(self, side: int) -> list[int]:
        return [self.operands[side][axis] for axis in self.layout[side]]

    def _taps(self, window: list[int], steps: Shape) -> int:
        """How many taps of the window can fall on a grid with the given steps."""
        periods = [s // math.gcd(s, d) for s, d in zip(steps, self.rhs_dilation, strict=True)]
        return math.prod(-(-size // period) for size, period in zip(window, periods, strict=True))

    def _phases(self, kernel: Array) -> Array:
        """Lay the kernel out as (group, *shifts, channel, *phases, filter).

        Along each axis, tap `shift * stride + phase` of the dilated kernel is at (shift, phase).
        """
        filters, channels, *window = self._sizes(1)
        pads, split = [(0, 0, 0)] * 2, []
        for size, stride, dilation in zip(window, self.strides, self.rhs_dilation, strict=True):
            extent = (size - 1) * dilation + 1
            pads.append((0, -extent % stride, dilation - 1))
            split += [-(-extent // stride), stride]
        kernel = lax.pad(kernel.transpose(self.layout.rhs_spec), jnp.zeros((), kernel.dtype), pads)
        kernel = kernel.reshape(self._groups, filters // self._groups, channels, *split)
        return kernel.transpose(0, *range(3, kernel.ndim, 2), 2, *range(4, kernel.ndim, 2), 1)

    def _unpad(self, x: Array) -> Array:
        """Undo the padding and dilation of the input, on the axes from 2 on."""
        for axis, (size, (low, _), step) in enumerate(
            zip(self._sizes(0)[2:], self.padding, self.lhs_dilation, strict=True), start=2
        ):
            extent = (size - 1) * step + 1
            before, after = max(-low, 0), max(low + extent - x.shape[axis], 0)
            x = _pad_axis(x, axis, before, after)
            x = lax.slice_in_dim(x, low + before, low + before + extent, step, axis)
        return x


def _pad_axis(x: Array, axis: int, before: int, after: int) -> Array:
    pads = [(before, after, 0) if at == axis else (0, 0, 0) for at in range(x.ndim)]
    return lax.pad(x, jnp.zeros((), x.dtype), pads) if before or after else x


def _add_shifted(x: Array, axis: int) -> Array:
    """Sum over axis 1, moving slice i by i places along `axis` of the result."""
    last = x.shape[1] - 1
    total = _pad_axis(x[:, 0], axis, 0, last)
    for shift in range(1, last + 1):
        total = total + _pad_axis(x[:, shift], axis, shift, last - shift)
    return total
