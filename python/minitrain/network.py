"""Running a net forward."""

import os
from typing import Any, Unpack

import numpy as np

from . import _core
from .arrays import Batch, Floats
from .live import LiveNet
from .netspec import Net, options_of
from .settings import Path, Paths, Settings, applied, listed


class Network(LiveNet):
    """The test phase of a net, with its weights.

    `net` is the path of a prototxt, or a NetSpec. Without weights files the fillers apply. With
    them, every layer must be in one.
    """

    _native: _core.Network

    def __init__(self, net: Net, weights: Paths = (), **settings: Unpack[Settings]) -> None:
        with applied(settings) as how:
            super().__init__(_core.Network(options_of(net), listed(weights), how))
        self._outputs: dict[str, Any] = {}

    def forward(self, inputs: Batch = None, /, **named: Any) -> dict[str, Any]:
        """Runs one batch of any shape that fits the weights, and gives the outputs and kept blobs.

        They are NumPy arrays. If an input was on the GPU they stay there, as objects for DLPack.
        """
        batch = self._intake(named if inputs is None else {**self._intake.named(inputs), **named})
        with self._using():
            self._outputs = {}
            outputs = self._native.forward(batch)
            self._outputs = dict(outputs)
            return outputs

    def read(self, name: str) -> Floats:
        """A copy of a parameter, an output, or a blob that the setting `keep` names."""
        output = self._outputs.get(name)
        return output.copy() if isinstance(output, np.ndarray) else super().read(name)

    def prepare(self, image: Path, input: str = "") -> Floats:
        """An image file as a batch of one, prepared as the weights say that test images were."""
        with self._using():
            array: Floats = self._native.prepare(os.fspath(image), input)
            return array

    def classes(self) -> list[str]:
        """Their names, if the weights hold them."""
        return self._native.classes()

    def save(self, path: Path) -> None:
        """Writes the weights as they are now, with the recipe that they came with."""
        with self._using():
            self._native.save(os.fspath(path))
