"""Tell whoever waits for an analysis which layer it has reached."""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any

import jax

Listener = Callable[[str], object]

_LISTENERS = ContextVar[tuple[Listener, ...]]("listeners", default=())
_SCOPE = re.compile(r"absint_layer_(\d+)_of_(\d+)")


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    """Call `listener` with each new status, in this thread and in the searches that it starts."""
    token = _LISTENERS.set((*_LISTENERS.get(), listener))
    try:
        yield
    finally:
        _LISTENERS.reset(token)


@contextmanager
def telling(progress: Callable[..., object] | None) -> Iterator[Callable[[int], None]]:
    """Serve a user's `progress`. Yields the function to call with a number of finished examples.

    Only a `progress` that has a further parameter `status` hears of anything else.
    """
    if progress is not None and not callable(progress):
        raise TypeError(f"`progress` must be a function, not {progress!r}.")
    wants_status = progress is not None and _has_status(progress)

    def tell(finished: int, status: str = "finished") -> None:
        if progress is not None and wants_status:
            progress(finished, status=status)
        elif progress is not None and finished:
            progress(finished)

    with listening(lambda status: tell(0, status)):
        yield tell


def _has_status(function: Callable[..., object]) -> bool:
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:  # Some built-in functions have no signature.
        return False
    return "status" in names[1:]


def report(status: str) -> None:
    # The newest comes first, so that a search that is out of time tells its caller nothing more.
    for listener in reversed(_LISTENERS.get()):
        listener(status)


def report_layer(stage: str, layer: int, layers: int) -> None:
    report(f"{stage} layer {layer} of {layers}")


def layer_scope(layer: int, layers: int) -> AbstractContextManager[Any]:
    """Mark the equations that are traced inside as part of that layer."""
    return jax.named_scope(f"absint_layer_{layer}_of_{layers}")


def layer_of(equation: Any) -> tuple[int, int] | None:
    found = _SCOPE.search(str(equation.source_info.name_stack))
    return (int(found[1]), int(found[2])) if found else None
