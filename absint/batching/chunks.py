"""Run a function of examples in chunks that fit a memory limit, sharded over devices."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from absint.engine.analysis import Analysis
from absint.engine.cache import cached
from absint.properties.regions import Example, Examples

Kernel = Callable[[Analysis, list[Any], Example], Any]
"""From the weights and a stack of examples to arrays whose first axis is the examples'."""

CPU_MEMORY = 4e9
GPU_SHARE = 0.75
NUMBERS_PER_CHUNK = {"cpu": 2**21}
"""The values that a chunk's forward pass has, on each device. More would leave a CPU's caches."""
LARGEST_CHUNK = 1024
ATTEMPTS = 4
"""Each is a compilation. The last one takes one example and one neuron at a time."""

_WHOLE, _BY_EXAMPLE = PartitionSpec(), PartitionSpec("examples")


@dataclass(frozen=True, eq=False)
class Batches:
    """A compiled kernel, and the size of the chunks that it takes."""

    analysis: Analysis
    examples: Examples
    size: int
    mesh: Mesh
    compiled: Any

    @classmethod
    def planned(
        cls,
        kernel: Kernel,
        analysis: Analysis,
        examples: Examples,
        chunk_size: int | None = None,
        memory_limit: float | None = None,
        devices: Sequence[Any] | None = None,
    ) -> "Batches":
        """Shrink the chunks until XLA's plan for the memory fits. That allocates nothing."""
        total, mesh = len(examples.labels), _mesh(devices, len(examples.labels))
        limit = _default_limit(mesh) if memory_limit is None else memory_limit
        if not isinstance(limit, Real | float) or not limit > 0:
            raise ValueError(f"`memory_limit` must be a positive number of bytes, not {limit!r}.")
        if chunk_size is not None and (not isinstance(chunk_size, Integral) or chunk_size < 1):
            raise ValueError(f"`chunk_size` must be a whole number from 1 on, not {chunk_size!r}.")
        weights = sum(x.size * x.dtype.itemsize for x in analysis.program.inputs[1:])
        if weights >= limit:
            raise _refusal(weights, limit, "for its weights alone")
        share = math.ceil(min(chunk_size or total, total) / mesh.size)
        most = share if chunk_size else _usual_size(analysis, mesh)
        room = (limit - weights) / analysis.working.itemsize
        # A backward pass holds several arrays of coefficients at once.
        workspace = int(min(analysis.domain.workspace, room / 8))
        for attempt in range(1, ATTEMPTS + 1):
            each, workspace = _even(share, most), max(workspace, 1)
            if workspace != analysis.domain.workspace and analysis.domain.relational:
                analysis = replace(analysis, domain=replace(analysis.domain, workspace=workspace))
            leaves, structure = jax.tree.flatten(examples.take(np.zeros(0, int)))
            shapes = tuple(((each * mesh.size, *x.shape[1:]), x.dtype) for x in leaves)
            job = kernel, analysis, mesh, structure, shapes
            with analysis.scope():
                compiled, needed = cached(job, partial(_compile, *job))
            if needed <= limit:
                return cls(analysis, examples, each * mesh.size, mesh, compiled)
            if (chunk_size or each == 1) and (workspace == 1 or not analysis.domain.relational):
                break
            factor = 2 * (needed - weights) / (limit - weights)
            factor = factor if attempt < ATTEMPTS - 1 else math.inf
            most = most if chunk_size else max(int(each / factor), 1)
            workspace = int(workspace / factor)
        if each > 1:
            raise _refusal(needed, limit, f"for chunks of {chunk_size}", "lower the chunk size, ")
        raise _refusal(needed, limit, "even for one example at a time")

    def run(self, weights: list[Any], start: int = 0) -> Iterator[tuple[slice, Any]]:
        """The results for each chunk from the example `start` on, as NumPy arrays."""
        total = len(self.examples.labels)
        weights = self._placed(weights, _WHOLE)
        for first in range(start, total, self.size):
            rows = np.minimum(np.arange(first, first + self.size), total - 1)
            chunk = self.examples.take(rows)
            with self.analysis.scope():
                # For one device the call itself copies the chunk, with less overhead.
                chunk = chunk if self.mesh.size == 1 else self._placed(chunk, _BY_EXAMPLE)
                results = self.compiled(weights, chunk)
            count = min(self.size, total - first)
            unpadded = jax.tree.map(itemgetter(slice(count)), jax.device_get(results))
            yield slice(first, first + count), unpadded

    def _placed(self, arrays: Any, spec: PartitionSpec) -> Any:
        sharding = NamedSharding(self.mesh, spec)
        if sharding.is_fully_addressable:
            return jax.device_put(arrays, sharding)
        # Every host has all the data, and hands each of its devices that device's part.
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, x.__getitem__),
            jax.tree.map(np.asarray, arrays),
        )


def _compile(
    kernel: Kernel, analysis: Analysis, mesh: Mesh, structure: Any, shapes: tuple
) -> tuple[Any, int]:
    """The executable, and the bytes that it needs on each device."""
    whole, by_example = (NamedSharding(mesh, spec) for spec in (_WHOLE, _BY_EXAMPLE))
    function: Any = partial(kernel, analysis)
    if mesh.size > 1:
        specs: dict[str, Any] = {"in_specs": (_WHOLE, _BY_EXAMPLE), "out_specs": _BY_EXAMPLE}
        function = jax.shard_map(function, mesh=mesh, check_vma=False, **specs)
    weights = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in analysis.program.inputs[1:]]
    chunk = structure.unflatten(jax.ShapeDtypeStruct(*shape) for shape in shapes)
    jitted = jax.jit(function, in_shardings=(whole, by_example), out_shardings=whole)
    compiled = jitted.lower(weights, chunk).compile()
    plan: Any = compiled.memory_analysis()
    sizes = plan.argument_size_in_bytes, plan.temp_size_in_bytes, plan.output_size_in_bytes
    return compiled, sum(sizes)


def _mesh(devices: Sequence[Any] | None, total: int) -> Mesh:
    if devices is None:
        devices = jax.local_devices()[:total]
    if not isinstance(devices, Sequence) or {isinstance(x, jax.Device) for x in devices} != {True}:
        raise TypeError(f"`devices` must be a list such as `jax.devices()`, not {devices!r}.")
    if {x.platform for x in devices} != {jax.default_backend()}:
        # How the verifier guards its own rounding is chosen for the default backend.
        raise ValueError(
            f"`devices` must be of JAX's default backend, {jax.default_backend()}. Choose another "
            "with the environment variable JAX_PLATFORMS."
        )
    return Mesh(np.array(devices), ("examples",))


def _default_limit(mesh: Mesh) -> float:
    statistics = mesh.local_devices[0].memory_stats() or {}
    return GPU_SHARE * statistics["bytes_limit"] if "bytes_limit" in statistics else CPU_MEMORY


def _usual_size(analysis: Analysis, mesh: Mesh) -> int:
    values = sum(analysis.program.computed_sizes)
    numbers = NUMBERS_PER_CHUNK.get(mesh.local_devices[0].platform, 2**26)
    return min(max(numbers // max(values, 1), 1), LARGEST_CHUNK)


def _even(total: int, most: int) -> int:
    """The size, up to `most`, that needs the fewest chunks and then the least padding."""
    return math.ceil(total / math.ceil(total / most))


def _refusal(needed: float, limit: float, what: str, remedy: str = "") -> ValueError:
    return ValueError(
        f"This job needs {needed / 1e6:,.6g} MB {what}, and the memory limit is "
        f"{limit / 1e6:,.6g} MB. Raise `memory_limit` (--memory-limit), {remedy}or choose a "
        "lighter domain: intervals need the least, and tuned slopes the most."
    )
