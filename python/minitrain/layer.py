"""What a Python layer is written with. The names are pycaffe's."""

import enum
import operator
from typing import Any

import numpy as np

from .arrays import Floats


class Phase(enum.IntEnum):
    TRAIN = 0
    TEST = 1


TRAIN = Phase.TRAIN
TEST = Phase.TEST


class Blob:
    """A bottom, a top or a parameter of a Python layer: values, and their gradient."""

    def __init__(self, *shape: int) -> None:
        self._data: Floats = np.zeros(shape, np.float32)
        self._diff: Floats | None = None

    def reshape(self, *shape: Any) -> None:
        """The values stay if their count does, and are otherwise zeros."""
        sizes = shape[0] if len(shape) == 1 and np.ndim(shape[0]) == 1 else shape
        dims = tuple(map(operator.index, sizes))
        if dims != self.shape:
            same = np.prod(dims) == self.count
            self._data = self._data.reshape(dims) if same else np.zeros(dims, np.float32)
            self._diff = None

    @property
    def data(self) -> Floats:
        return self._data

    @data.setter
    def data(self, values: Any) -> None:
        self._data[...] = values

    @property
    def diff(self) -> Floats:
        if self._diff is None:
            self._diff = np.zeros(self.shape, np.float32)
        return self._diff

    @diff.setter
    def diff(self, values: Any) -> None:
        self.diff[...] = values

    @property
    def shape(self) -> tuple[int, ...]:
        return self._data.shape

    @property
    def count(self) -> int:
        return self._data.size

    def _size(self, axis: int) -> int:
        return self.shape[axis] if axis < len(self.shape) else 1

    num = property(lambda self: self._size(0))
    channels = property(lambda self: self._size(1))
    height = property(lambda self: self._size(2))
    width = property(lambda self: self._size(3))


class Blobs(list[Blob]):
    def add_blob(self, *shape: int) -> None:
        """Adds a parameter, which starts with the values that setup() leaves in it."""
        self.append(Blob(*shape))


class Layer:
    """A layer of `type: "Python"`. One without bottoms is a data layer.

    The three flags are for the audit, which docs/python.md describes.
    """

    param_str: str = ""
    phase: Phase = TEST
    blobs: Blobs
    records: list[str] | None = None  # a data layer may name each row of its batch, for errors

    estimates_gradient = False
    mixes_samples = False
    audited = True

    def setup(self, bottom: list[Blob], top: list[Blob]) -> None:
        """Is called once, before reshape()."""

    def reshape(self, bottom: list[Blob], top: list[Blob]) -> None:
        """Gives the tops their shapes. It is called at set-up, and before each forward()."""

    def forward(self, bottom: list[Blob], top: list[Blob]) -> None:
        """Fills `top[i].data`."""
        raise NotImplementedError(f"{type(self).__name__} has no forward()")

    def backward(self, top: list[Blob], propagate_down: list[bool], bottom: list[Blob]) -> None:
        """Fills `bottom[i].diff` where `propagate_down[i]` is true, and `self.blobs[i].diff`."""
        raise NotImplementedError(f"{type(self).__name__} has no backward()")
