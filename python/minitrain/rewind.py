"""Lets a Python layer run a batch again, as the audit and the tracing of a NaN have it do."""

import contextlib
import copy
import functools
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np


def numpy_state() -> Any:
    state: Any = np.random.get_state()
    return (state[0], state[1].tobytes(), *state[2:])


def set_numpy_state(state: Any) -> None:
    np.random.set_state((state[0], np.frombuffer(state[1], np.uint32), *state[2:]))


GENERATORS = ((random.getstate, random.setstate), (numpy_state, set_numpy_state))


def restorer(value: object) -> Callable[[], object]:
    """Puts back what a container or a generator holds now. Others may refer to it, so it stays."""
    if isinstance(value, np.random.Generator):
        bits, state = value.bit_generator, value.bit_generator.state
        return lambda: setattr(bits, "state", state)
    if isinstance(value, np.random.RandomState | random.Random):
        generator: Any = value
        held = generator.__getstate__()
        return lambda: generator.__setstate__(held)
    if isinstance(value, list) or (isinstance(value, np.ndarray) and value.flags.writeable):
        items = copy.copy(value)
        return lambda: value.__setitem__(slice(None) if isinstance(value, list) else ..., items)  # type: ignore[index]
    if isinstance(value, dict | set):
        entries = copy.copy(value)
        return lambda: (value.clear(), value.update(entries))
    return lambda: None


class Rewind:
    """A counter or a random draw then moves on once for each batch, as it would in Caffe."""

    def __init__(self, layer: object) -> None:
        self._layer = layer
        self._batch: int | None = None
        self._attributes: dict[str, Any] = {}
        self._restorers: list[Callable[[], object]] = []

    @contextlib.contextmanager
    def at(self, batch: int) -> Iterator[None]:
        attributes = vars(self._layer)
        if batch == self._batch:
            attributes.clear()
            attributes.update(self._attributes)
            for restore in self._restorers:
                restore()
            yield
            return

        # Copies of a growing list would cost ever more, so only the audit's batch gets them.
        self._restorers = [restorer(x) for x in attributes.values()] if self._batch is None else []
        self._batch, self._attributes = batch, dict(attributes)
        before = [state() for state, _ in GENERATORS]
        try:
            yield
        finally:
            for (state, set_state), earlier in zip(GENERATORS, before, strict=True):
                if state() != earlier:
                    self._restorers.append(functools.partial(set_state, earlier))
