"""Random weights for any net, written into a .caffemodel that mini_run saved."""

import math
from pathlib import Path

import numpy as np

# Field numbers of NetParameter, LayerParameter, BlobProto and BlobShape.
LAYER, TYPE, BLOBS, DATA, SHAPE, DIM = 100, 2, 7, 5, 7, 1


def varint(data, at):
    value = shift = 0
    while True:
        value |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return value, at


def fields(message, number):
    """Writable views of the length-delimited fields with this number."""
    found, at = [], 0
    while at < len(message):
        key, at = varint(message, at)
        if key & 7 == 0:
            _, at = varint(message, at)
            continue
        size, at = varint(message, at) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], at)
        if key >> 3 == number:
            found.append(message[at : at + size])
        at += size
    return found


def array_of(blob):
    dims = []
    for packed in fields(fields(blob, SHAPE)[0], DIM):
        at = 0
        while at < len(packed):
            size, at = varint(packed, at)
            dims.append(size)
    return np.frombuffer(fields(blob, DATA)[0], np.float32).reshape(dims)


def spread_of(kind, weights):
    """The deviation that keeps a layer's output about as large as its input."""
    if kind in ("Embed", "Parameter"):
        return 1
    if kind == "Deconvolution":  # about four taps of each input channel meet in an output
        return 1 / math.sqrt(4 * weights.shape[1])
    return math.sqrt((2 if "Convolution" in kind else 1) * len(weights) / weights.size)


def randomise(path: Path, rng, input_size=1.0):
    """The first layer's weights are divided by `input_size`, the size of its input's values."""
    content = memoryview(bytearray(path.read_bytes()))
    for layer in fields(content, LAYER):
        kind = bytes(fields(layer, TYPE)[0]).decode()
        for k, blob in enumerate(map(array_of, fields(layer, BLOBS))):
            normal = rng.standard_normal(blob.shape, np.float32)
            if kind == "BatchNorm" and k < 3:  # sums of means and variances, and their factor
                blob[...] = (0.6 * normal, rng.uniform(2, 4, blob.shape), 3)[k]
            elif (kind, k) in (("Scale", 0), ("BatchNorm", 3), ("BN", 3), ("Normalize", 0)):
                blob[...] = rng.uniform(0.5, 1, blob.shape)
            elif blob.ndim < 2:
                blob[...] = 0.2 * normal
            else:
                blob[...] = normal * (spread_of(kind, blob) / input_size)
                input_size = 1.0
    path.write_bytes(content)
