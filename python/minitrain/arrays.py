"""From what users call an array or a batch to what the engine reads in place."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _core
from .errors import refuse

Floats: TypeAlias = NDArray[np.float32]

# Arrays by name, or in the order of the net's inputs, or the only one.
Batch: TypeAlias = Mapping[str, Any] | Sequence[Any] | Any

ON_CUDA = (2, 13)  # DLPack's numbers for a GPU's own memory, and for managed memory


def is_array(value: object) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def readable(name: str, value: Any, stream: int) -> object:
    """The value itself if it can be. `stream` is made to wait for the work that writes it."""
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
        value = value.detach() if getattr(value, "requires_grad", False) else value
        ordered = stream != 0 and value.__dlpack_device__()[0] in ON_CUDA
        return value.__dlpack__(stream=stream) if ordered else value.__dlpack__()
    if isinstance(value, np.ma.MaskedArray) and value.mask.any():
        refuse(f"the array for {name} has masked elements", "give them values with .filled()")
    try:
        array = np.asarray(value)
    except ValueError as problem:
        refuse(f"the value for {name} is not an array: {problem}", "give rows of one length")
    if array.dtype.kind not in "fiub":
        refuse(f"the array for {name} holds {array.dtype}", "give floats, integers or booleans")
    usual = array.dtype.isnative and array.flags.aligned and array.itemsize <= 8
    return array if usual else array.astype(np.float32)


class Intake:
    """Makes batches for one net."""

    def __init__(self, net: _core.LiveNet, shapes: list[tuple[str, list[int]]]) -> None:
        self.net = net  # which owns the stream
        self.shapes = dict(shapes)
        self.inputs = list(self.shapes)

    def batch_size(self) -> int:
        sizes = {shape[0] if shape else 0 for shape in self.shapes.values()}
        if len(sizes) != 1 or 0 in sizes:
            refuse(
                f"the net's inputs, {self.shapes}, have no batch size in common",
                "whole arrays need Input layers with the batch as axis 0; otherwise give batches",
            )
        return sizes.pop()

    def named(self, batch: Batch) -> Mapping[str, Any]:
        if isinstance(batch, Mapping):
            return batch
        values = batch if isinstance(batch, list | tuple) else [batch]
        if len(values) != len(self.inputs):
            refuse(
                f"the net has the inputs {self.inputs}, and the batch is a list of {len(values)}",
                "give a dict of arrays, or a list with one array for each input",
            )
        return dict(zip(self.inputs, values, strict=True))

    def __call__(self, batch: Batch, name: str = "", rows: Sequence[str] = ()) -> _core.Batch:
        stream = self.net.stream()
        arrays = {str(blob): readable(blob, x, stream) for blob, x in self.named(batch).items()}
        return _core.Batch(arrays, name, rows)
