"""Trains neural networks, in runs that compute the right thing or say why not.

The manual is in the folder `minitrain.PREFIX / "share/minitrain/docs"`. Start with python.md.
"""

from . import _core
from .errors import Error, RunWarning
from .layer import TEST, TRAIN, Blob, Layer, Phase
from .netspec import NetSpec, layers, params
from .network import Network
from .plugins import PREFIX, load_layer, load_plugin
from .trainer import Trainer

__version__: str = _core.version

__all__ = [
    "PREFIX",
    "TEST",
    "TRAIN",
    "Blob",
    "Error",
    "Layer",
    "NetSpec",
    "Network",
    "Phase",
    "RunWarning",
    "Trainer",
    "layers",
    "load_layer",
    "load_plugin",
    "params",
]
