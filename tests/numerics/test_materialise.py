"""XLA computes a materialised array once, so all its consumers see the same value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from absint.numerics.materialising import materialise, materialise_with_gradient

VARIANTS = [materialise, materialise_with_gradient]
SHAPES = [(1,), (7,), (64, 300)]
on_a_cpu = pytest.mark.skipif(jax.default_backend() != "cpu", reason="is about the CPU's fusion")


def consumers(keep):
    """Several uses of one product. If it is computed anew for the sum, that becomes an FMA."""

    def run(a, b, c):
        product = keep(a * b)
        return -product, product + c, jnp.abs(product)

    return run


def copies_of_the_product(keep, shape, dtype, batched=False):
    run = jax.vmap(consumers(keep)) if batched else consumers(keep)
    with jax.enable_x64(dtype == "float64"):
        like = jax.ShapeDtypeStruct(shape, dtype)
        optimised = jax.jit(run).lower(like, like, like).compile().as_text()
    return optimised.count(" multiply(")


@pytest.mark.parametrize("keep", VARIANTS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_optimised_program_has_one_copy_of_a_materialised_product(keep, shape, dtype):
    assert copies_of_the_product(keep, shape, dtype) == 1


@pytest.mark.parametrize("keep", VARIANTS)
def test_materialising_holds_under_vmap(keep):
    assert copies_of_the_product(keep, (5, 7), "float32", batched=True) == 1


@on_a_cpu
@pytest.mark.parametrize("shape", SHAPES)
def test_without_materialising_the_product_is_copied(shape):
    """If XLA stops doing so, the tests above can no longer fail, and need another program."""
    assert copies_of_the_product(lambda x: x, shape, "float32") > 1


@pytest.mark.parametrize("keep", VARIANTS)
@pytest.mark.parametrize("size", [1, 7, 5000])
def test_two_consumers_see_the_same_rounding_of_a_materialised_product(keep, size):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, size)).astype(np.float32)
    negated, residual, _ = jax.jit(consumers(keep))(a, b, -(a * b))
    assert np.array_equal(negated, -(a * b))
    assert not np.asarray(residual).any()


@pytest.mark.parametrize("keep", VARIANTS)
def test_materialising_changes_no_normal_or_special_value(keep):
    info = np.finfo(np.float32)
    sizes = np.float32([0, info.tiny, 1 / 3, 1, 3, info.max, np.inf])
    values = np.concatenate([sizes, -sizes])
    assert np.asarray(jax.jit(keep)(values)).tobytes() == values.tobytes()
    assert np.isnan(jax.jit(keep)(np.float32(np.nan)))
