"""From the data that fit() and test() are given to batches, read ahead on another thread."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeAlias

import numpy as np

from . import _core
from .arrays import Batch, Intake, is_array
from .errors import refuse

# Whole arrays in the form of one batch, or else batches.
Data: TypeAlias = Batch | Iterable[Batch]

Batches: TypeAlias = Iterator[_core.Batch]


def whole_arrays(data: Data, intake: Intake) -> Mapping[str, Any] | None:
    """None if the data is not arrays, and so is batches. Each has a row for each record."""
    several = isinstance(data, list | tuple) and len(data) == len(intake.inputs) > 1
    if not (isinstance(data, Mapping) or is_array(data) or (several and all(map(is_array, data)))):
        if not isinstance(data, Iterable) or isinstance(data, str | bytes):
            refuse(f"the data is a {type(data).__name__}", "give arrays, or an iterable of batches")
        return None
    arrays = {
        name: x if hasattr(x, "__dlpack__") else np.asarray(x)
        for name, x in intake.named(data).items()
    }
    lengths = {name: len(x) if x.ndim > 0 else 0 for name, x in arrays.items()}
    if len(set(lengths.values())) != 1 or 0 in lengths.values():
        refuse(
            f"the arrays have the lengths {lengths}",
            "give each one row for each record",
            "shape-mismatch",
        )
    return arrays


def rows_of(arrays: Mapping[str, Any], rows: Any, intake: Intake, number: int) -> _core.Batch:
    picked = {name: array[rows] for name, array in arrays.items()}
    return intake(picked, f"batch {number}", [f"row {row}" for row in rows.tolist()])


def shuffled(
    arrays: Mapping[str, Any], size: int, intake: Intake, seed: int, first: int
) -> Batches:
    """Each batch follows from the seed and its number, so a resumed run reads what is due."""
    records = len(next(iter(arrays.values())))

    @functools.lru_cache(maxsize=2)
    def order(epoch: int) -> Any:
        return np.random.default_rng([seed, epoch]).permutation(records)

    for number in itertools.count(first):
        start, end = number * size, (number + 1) * size
        pieces = [
            order(epoch)[max(start - epoch * records, 0) : end - epoch * records]
            for epoch in range(start // records, (end - 1) // records + 1)
        ]
        yield rows_of(arrays, np.concatenate(pieces), intake, number)


def in_order(arrays: Mapping[str, Any], size: int, intake: Intake) -> Batches:
    records = len(next(iter(arrays.values())))
    for number, start in enumerate(range(0, records, size)):
        yield rows_of(arrays, np.arange(start, min(start + size, records)), intake, number)


def once(data: Iterable[Batch], intake: Intake, suffix: str = "") -> Batches:
    for number, batch in enumerate(data):
        yield intake(batch, f"batch {number}{suffix}")


def epochs(data: Iterable[Batch], intake: Intake) -> Batches:
    """Until one is empty, as the second of a generator is."""
    for epoch in itertools.count():
        batch = None
        for batch in once(data, intake, f" of epoch {epoch}"):
            yield batch
        if batch is None:
            return


class Reader:
    """Starts on a batch once the engine has copied the one before, whose memory it may reuse."""

    def __init__(self, begin: Callable[[], Batches], *, restarts: bool) -> None:
        self._begin = begin
        self._restarts = restarts
        self._batches: Batches | None = None
        self._next: Future[_core.Batch | None] | None = None
        self._thread = ThreadPoolExecutor(1, "minitrain-data")

    def _read_ahead(self) -> Future[_core.Batch | None]:
        self._batches = self._batches or self._begin()
        self._next = self._next or self._thread.submit(next, self._batches, None)
        return self._next

    def __call__(self, number: int) -> _core.Batch | None:
        if number == 0 and self._restarts:
            self._batches = self._next = None
        try:
            batch = self._read_ahead().result()
        except Exception:
            self._batches = self._next = None  # a generator that has raised is over
            raise
        self._next = None
        if batch is not None:
            batch.when_copied(self._read_ahead)
        return batch
