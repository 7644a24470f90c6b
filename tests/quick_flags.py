"""Print the XLA_FLAGS that halve the time to compile, as far as this XLA knows them.

XLA ends the process at a flag that it doesn't know, but raises an error at such an option.
"""

import jax

QUICK = {"xla_cpu_use_fusion_emitters": False, "xla_cpu_parallel_codegen_split_count": 1}


def is_known(name, value):
    try:
        jax.jit(abs).lower(1.0).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


if __name__ == "__main__":
    print(*(f"--{name}={str(x).lower()}" for name, x in QUICK.items() if is_known(name, x)))
