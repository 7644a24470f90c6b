"""Whether an execution on this machine is among those that a deployment allows."""

from collections.abc import Iterable
from typing import Literal

import numpy as np

from absint.numerics.allowances import allowance_for
from absint.numerics.deployment import Deployment, Precision
from absint.numerics.formats import format_of, is_float


def unkept_promise(
    deployment: Deployment, dtypes: Iterable[np.dtype], backend: Literal["cpu", "gpu"] | None
) -> str:
    """What `deployment` promises for these types beyond the default for `backend`, if anything.

    Rounding to nearest is no such promise, since the verifier needs it of this machine too.
    """
    here = Deployment(backend=backend)
    for dtype in sorted(filter(is_float, dtypes), key=str):
        traced = format_of(dtype)
        promised, given = (x.product(Precision(), dtype, dtype) for x in (deployment, here))
        if not given.accumulator.holds(promised.accumulator):
            return f"sums of {dtype} in {promised.accumulator.name}"
        if not given.operand.holds(promised.operand) or given.truncating > promised.truncating:
            return f"a CPU's products of {dtype}"
        if deployment.underflow(deployment.storage(dtype)) < here.underflow(traced):
            return f"the subnormal numbers of {dtype}"
        for function, allowance in dict(deployment.allowances).items():
            measured = allowance_for(function, traced)
            if allowance.relative < measured.relative or allowance.absolute < measured.absolute:
                return f"a more accurate `{function}`"
    return ""
