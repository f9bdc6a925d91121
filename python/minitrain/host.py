"""Runs a user's Python layer for the engine, by pycaffe's protocol."""

import contextvars
import importlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _core
from .arrays import Floats
from .errors import Refusal
from .layer import TEST, TRAIN, Blob, Blobs
from .rewind import Rewind

# Whether the net that is being set up may import modules.
ALLOWED = contextvars.ContextVar("python_layers", default=False)

Shape = Sequence[int]


def find_class(module: str, name: str, prototxt: str) -> Any:
    for folder in (os.getcwd(), os.path.dirname(os.path.abspath(prototxt))):
        if folder not in sys.path:
            sys.path.append(folder)
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(module)
    except ModuleNotFoundError as problem:
        if problem.name == "caffe":
            advice = "change its `import caffe` to `import minitrain as caffe`"
            raise Refusal("layer-invalid", f"the module {module} imports caffe", advice) from None
        if not f"{module}.".startswith(f"{problem.name}."):
            raise
        advice = "put it beside the prototxt or in the working directory, or set PYTHONPATH"
        raise Refusal("file-missing", f"there is no Python module {module}", advice) from None
    if not isinstance(getattr(found, name, None), type):
        classes = [key for key, value in vars(found).items() if isinstance(value, type)]
        advice = _core.suggest(name, classes, "name a class of that module as python_param.layer")
        raise Refusal("unknown-layer", f"the module {module} has no class {name}", advice)
    return getattr(found, name)


def require_unchanged(blob: Blob, given: Floats, name: str) -> None:
    if blob.shape == given.shape and blob.data.tobytes() == given.tobytes():
        return
    facts: dict[str, object] = {"blob": name}
    if blob.shape == given.shape:
        facts["index"] = np.argwhere(blob.data.view("u4") != given.view("u4"))[0].tolist()
    raise Refusal(
        "input-modified",
        f"forward() changed {name}, and may only read it",
        "work on `.data.copy()`: other steps still need the values",
        **facts,
    )


class Host:
    """The blobs are this side's own and last from call to call, as they do in Caffe."""

    def __init__(
        self,
        module: str,
        name: str,
        param_str: str,
        prototxt: str,
        trains: bool,
        bottoms: list[str],
        tops: list[str],
        shapes: list[Shape],
    ) -> None:
        self.layer = layer = find_class(module, name, prototxt)()
        layer.param_str = layer.param_str_ = param_str
        layer.phase = TRAIN if trains else TEST
        layer.blobs = self.params = Blobs()
        self.bottom_names, self.top_names = bottoms, tops
        self.bottom = [Blob(*shape) for shape in shapes]
        self.in_place = [i for i, top in enumerate(tops) if bottoms[i : i + 1] == [top]]
        self.top = [self.bottom[i] if i in self.in_place else Blob(0) for i in range(len(tops))]
        layer.setup(self.bottom, self.top)
        if self.params and not bottoms:
            advice = "use a Parameter layer for them"
            raise Refusal("layer-invalid", "a layer without bottoms has parameters", advice)
        self.starts = [blob.data.copy() for blob in self.params]
        self.rewind = Rewind(layer)

    def shapes(self, of_bottoms: list[Shape]) -> list[Shape]:
        """Those of the tops, for bottoms of zeros."""
        for blob, shape in zip(self.bottom, of_bottoms, strict=True):
            blob.reshape(*shape)
            blob.data = 0
        self.layer.reshape(self.bottom, self.top)
        for blob, name in zip(self.top, self.top_names, strict=True):
            if blob.count == 0:
                raise Refusal(
                    "shape-mismatch",
                    f"setup() and reshape() leave {name} with no elements",
                    "call top[i].reshape() there; only a data layer's shapes may depend on values",
                    blob=name,
                )
        return [blob.shape for blob in self.top]

    def batch(self, number: int) -> _core.Batch:
        """The next one of a data layer."""
        self.layer.reshape(self.bottom, self.top)
        self.layer.forward(self.bottom, self.top)
        arrays = {name: blob.data for name, blob in zip(self.top_names, self.top, strict=True)}
        records = getattr(self.layer, "records", None)
        rows = list(map(str, records)) if isinstance(records, list | tuple) else []
        return _core.Batch(arrays, f"batch {number}", rows)

    def forward(
        self, batch: int, bottoms: list[Floats], params: list[Floats], planned: list[Shape]
    ) -> list[Floats]:
        with self.rewind.at(batch):
            for blob, given in zip(self.bottom + self.params, bottoms + params, strict=True):
                blob.reshape(*given.shape)
                blob.data = given
            self.layer.reshape(self.bottom, self.top)
            self.layer.forward(self.bottom, self.top)
        for i, given in enumerate(bottoms):
            if i not in self.in_place:
                require_unchanged(self.bottom[i], given, self.bottom_names[i])
        for i, given in enumerate(params):
            require_unchanged(self.params[i], given, f"self.blobs[{i}]")
        for blob, name, shape in zip(self.top, self.top_names, planned, strict=True):
            if list(blob.shape) != shape:
                raise Refusal(
                    "shape-mismatch",
                    f"the shape of {name} depends on values: it is {list(blob.shape)} for this "
                    f"batch, and {shape} for bottoms of zeros",
                    "give it a fixed size and pad it: only a data layer's shapes may vary so",
                    blob=name,
                    expected_shape=shape,
                    actual_shape=blob.shape,
                )
        return [blob.data for blob in self.top]

    def backward(
        self, top_diffs: list[Floats], wanted: list[bool]
    ) -> tuple[list[Floats], list[Floats]]:
        """A loss is told that its gradient is 1, since many never look, and is weighted here."""
        is_loss = len(top_diffs) == 1 and top_diffs[0].size == 1
        for blob in self.bottom + self.params:
            blob.diff = 0
        for blob, diff in zip(self.top, top_diffs, strict=True):
            blob.diff = 1 if is_loss else diff
        self.layer.backward(self.top, wanted, self.bottom)
        weight = top_diffs[0].item() if is_loss else 1
        bottoms, params = (
            [np.asarray(blob.diff * weight) for blob in blobs]
            for blobs in (self.bottom, self.params)
        )
        return bottoms, params
