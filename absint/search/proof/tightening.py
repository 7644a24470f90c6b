"""Bound the neurons of a batch of subproblems, from the input to the output."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from absint.search.network.network import Network
from absint.search.problem import Clock
from absint.search.proof.columns import magnitude
from absint.search.proof.forward import Forward
from absint.search.proof.passes import back_substitute
from absint.search.proof.relaxation import Columns, Relaxation
from absint.search.proof.workers import side_by_side, slices

MOST_SYMBOLS = 40
NUMBERS_AT_ONCE = 2**16
NARROW = 2**-12
"""A curve is nearly straight over a box that is this small a share of its layer's magnitude."""

Passes = Literal["none", "bending", "live"]
"""Which neurons get a backward pass. The live ones include those on a kink's rising arm."""


class Swept(NamedTuple):
    lower: np.ndarray
    """Of the target."""
    upper: np.ndarray
    symbols: np.ndarray
    """As in `Forward`."""
    tangents: dict[int, np.ndarray]
    """For each neuron, how far each symbol moves its followed elements."""


def sweep(
    relaxation: Relaxation,
    clock: Clock,
    passes: Passes,
    after: Callable[[int], None] = lambda _: None,
) -> Swept:
    """Tighten the batch's bounds in place, and call `after` with each neuron that is done."""
    network, focus, symbols = relaxation.network, relaxation.focus, _symbols(relaxation)
    forwards = [Forward(relaxation, x) for x in (symbols[:0], symbols)[: 1 + bool(len(symbols))]]
    is_exact = exact_nodes(network, is_affine=len(symbols) > 0, in_ball=focus.ball is not None)
    readers = Counter(x for node in network.nodes for x in (*node.parents, *node.operands))
    tangents = {}
    for at, node in list(enumerate(network.nodes))[1:]:
        forms = [forward.visit(at) for forward in forwards]
        for source in (*node.parents, *node.operands):
            readers[source] -= 1
            for forward in () if readers[source] else forwards:
                del forward.forms[source]
        if at not in focus.spans:
            continue
        clock.check()
        (lower, upper), followed = relaxation.ends(at), focus.elements[at]
        for low, high in (form.ends for form in forms):
            np.fmax(lower, low[followed], out=lower)
            np.fmin(upper, high[followed], out=upper)
        tangents[at] = forms[-1].terms[followed, 1:]
        if passes != "none" and not is_exact[at]:
            _by_passes(relaxation, at, clock, passes)
        after(at)
    lows, highs = zip(*(form.ends for form in forms), strict=True)
    ends = np.fmax.reduce(lows, initial=-np.inf), np.fmin.reduce(highs, initial=np.inf)
    return Swept(*ends, symbols, tangents)


def _symbols(relaxation: Relaxation) -> np.ndarray:
    """The inputs that vary in each subproblem, if they are few."""
    lower, upper = relaxation.ends(0)
    varies = np.nextafter(lower.astype(relaxation.network.dtype), np.inf) < upper
    count = varies.sum(0).max(initial=0)
    return np.argsort(~varies, 0, kind="stable")[: count if count <= MOST_SYMBOLS else 0]


def wanted(relaxation: Relaxation, at: int, passes: Passes = "bending") -> np.ndarray:
    """Where tighter bounds on a neuron would matter."""
    lower, upper = relaxation.ends(at)
    if passes == "bending" and relaxation.focus.only_kinks_read(at):
        return (lower < 0) & (upper > 0)
    size = magnitude(lower, upper)
    is_wide = ~(upper - lower <= NARROW * np.where(size < np.inf, size, 0).max(0, initial=0))
    if not relaxation.focus.only_kinks_read(at):
        return is_wide
    return (upper > 0) & (is_wide | (lower < 0))


def columns_at_once(network: Network, last: int) -> int:
    return int(np.clip(NUMBERS_AT_ONCE // max(*network.sizes[: last + 1], 1), 32, 4096))


def _by_passes(relaxation: Relaxation, at: int, clock: Clock, passes: Passes) -> None:
    """The end that is nearer to zero comes first, as it may show a neuron to be stable."""
    network, (lower, upper) = relaxation.network, relaxation.ends(at)
    elements = np.arange(network.sizes[at])[relaxation.focus.elements[at]]
    is_wanted, upper_first = wanted(relaxation, at, passes), upper < -lower
    for is_upper in (upper_first, ~upper_first):
        owners, rows = is_wanted.T.nonzero()
        signs = np.where(is_upper[rows, owners], 1.0, -1.0)
        cuts = slices(len(rows), columns_at_once(network, at))
        parts = [(elements[rows[x]], signs[x], owners[x]) for x in cuts]
        found = side_by_side(partial(_bounds, relaxation, at, clock), parts)
        narrow(relaxation, at, (rows, owners), signs, np.concatenate([[], *found]))
        is_wanted &= wanted(relaxation, at, passes)


def _bounds(relaxation: Relaxation, at: int, clock: Clock, part: tuple) -> np.ndarray:
    """Upper bounds on sign · element, each in the subproblem of its owner."""
    clock.check()
    elements, signs, owners = part
    seed = np.zeros((relaxation.network.sizes[at], len(signs)))
    seed[elements, np.arange(len(signs))] = signs
    return back_substitute(Columns(relaxation, owners), {at: seed}).bound


def narrow(
    relaxation: Relaxation, at: int, where: tuple, signs: np.ndarray, bounds: np.ndarray
) -> None:
    """Note that sign · neuron ≤ bound. No place may come twice with one sign."""
    for sign, end in zip((-1, 1), relaxation.ends(at), strict=True):
        own = tuple(x[signs == sign] for x in where)
        end[own] = sign * np.fmin(sign * end[own], bounds[signs == sign])


def exact_nodes(network: Network, *, is_affine: bool, in_ball: bool) -> list[bool]:
    """Whether forward bounds are as good as a backward pass would make them."""
    is_tight, is_apart, is_linear = [True], [not in_ball], [is_affine and not in_ball]
    for at, node in list(enumerate(network.nodes))[1:]:
        tight = apart = False
        if node.function is not None:
            tight, apart = True, is_apart[node.operands[0]]
        elif len(node.parents) == 1:
            (matrix,), (parent,) = node.matrices, node.parents
            tight = is_apart[parent] or (is_tight[parent] and not matrix.mixes)
            apart = is_apart[parent] and not (matrix.mixes or matrix.copies)
        is_linear.append(
            not node.operands and all(is_linear[x] for x in node.parents) and is_linear[0]
        )
        is_tight.append(tight or is_linear[at] or not (node.parents or node.form))
        is_apart.append(apart)
    return is_tight


def pass_work(network: Network) -> np.ndarray:
    """For each node, about the elementwise operations in one column of a pass from it."""
    own = [
        sum(x.work for x in node.matrices)
        + node.size * (6 if node.operands else 2)
        + (4 * network.products[at].work if node.form else 0)
        for at, node in enumerate(network.nodes)
    ]
    return np.cumsum(own)
