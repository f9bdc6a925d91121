"""Nets from both of PyTorch's exporters through mini_import, against ONNX Runtime and PyTorch.

python import_models.py --bin build/bin [--only WORD]

$EXPORTS may name a folder in which the ONNX files are kept from run to run.
"""

import os
import re
from collections import Counter
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torch.nn.functional as F
from caffe_support import main, mini_run, require_close, tool
from safetensors.numpy import load_file
from torch.overrides import TorchFunctionMode
from torch_exports import NAMES, export, inputs_for, model_for

TOLERANCE = 1e-3  # of a gradient's norm

model_for = lru_cache(1)(model_for)


class SameBranches(TorchFunctionMode):
    """Makes PyTorch's ReLUs and max poolings choose as ours did.

    An input that rounds to the other side of 0 changes every gradient before it, by up to 3% in
    ResNet-50. That parts PyTorch's own f32 from its f64 too. Our choice is taken only where the two
    are a rounding apart, so a wrong one still fails.
    """

    def __init__(self, rectified):
        super().__init__()
        self.rectified = [torch.from_numpy(blob) for blob in rectified]
        self.last = None
        self.flips = 0

    def take_blob_like(self, y):
        for i, blob in enumerate(self.rectified):
            if blob.numel() == y.numel() and is_rounding(blob.view(y.shape), y):
                return self.rectified.pop(i).view(y.shape)
        raise AssertionError(f"no ReLU of ours gives PyTorch's {list(y.shape)}")

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is F.relu:
            self.last = self.take_blob_like(args[0].relu())
            self.flips += int(((self.last > 0) != (args[0] > 0)).sum())
            return args[0] * (self.last > 0)
        if function is F.max_pool2d:
            assert is_rounding(self.last, args[0])
            _, winners = function(self.last, *args[1:], **kwargs | {"return_indices": True})
            return args[0].flatten(2).gather(2, winners.flatten(2)).view(winners.shape)
        return function(*args, **kwargs)


def is_rounding(ours, exact):
    return (ours - exact).abs().max() <= TOLERANCE * exact.abs().max()


def gradients_in_pytorch(name, inputs, seed, branches):
    """In f64."""
    model = model_for(name).double()
    inputs = {
        k: x.double().requires_grad_() if x.is_floating_point() else x for k, x in inputs.items()
    }
    model.zero_grad()
    with branches:
        out = model(*inputs.values())
    out.backward(seed.double())
    leaves = inputs | dict(model.named_parameters())
    gradients = {key: x.grad.numpy().copy() for key, x in leaves.items() if x.grad is not None}
    model.float()
    return gradients


def gain_between(weight, stored):
    """1, or that of a BatchNorm which the exporter folded in. None if it is another weight."""
    if np.array_equal(weight, stored):
        return 1
    if weight.ndim != 4 or weight.shape != stored.shape:
        return None
    dot = partial(np.sum, axis=(1, 2, 3), keepdims=True)
    gain = dot(stored * weight) / dot(weight * weight)
    return gain if np.allclose(weight * gain, stored, rtol=1e-4, atol=0) else None


def gradient_errors(name, inputs, net, stored):
    """Of the input, and of each weight that kept its name.

    Returns their number, the largest, and how many inputs of ReLUs rounded to the other side of 0.
    """
    with torch.no_grad():
        shape = model_for(name)(*inputs.values()).shape
    seed = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    np.save("seed.npy", seed.numpy())
    flags = ["--weights", "net/weights.safetensors", "--backward", "--top-diff", "out=seed.npy"]
    rectified = re.findall(r'type: "ReLU".* top: "([^"]+)"', net)
    flags += ["--blobs", ",".join(rectified)] if rectified else []
    found = mini_run(
        "force_backward: true\n" + net, {k: x.numpy() for k, x in inputs.items()}, *flags
    )
    branches = SameBranches(found[blob] for blob in rectified)
    exact = gradients_in_pytorch(name, inputs, seed, branches)
    ours = {key: found[f"{key}.diff"] for key in inputs if key in exact}
    for key, weight in model_for(name).named_parameters():
        layer, _, kind = re.sub(r"_(weight|bias)$", r".\1", key).rpartition(".")
        for turn in (np.asarray, np.transpose):
            gain = gain_between(weight.detach().numpy(), turn(stored.get(f"{layer}.{kind}")))
            if key in exact and gain is not None:
                first = 3 if f"{layer}.running_mean" in stored else 0
                ours[key] = turn(found[f"{layer}.{first + (kind == 'bias')}.diff"]) * gain
                break
    # A gradient that should be 0, such as that of the keys' bias, is only noise.
    least = 1e-4 * np.median([np.linalg.norm(exact[key]) for key in ours])
    keys = [key for key in ours if np.linalg.norm(exact[key]) > least]
    assert len(keys) > 1
    worst = max(require_close(key, ours[key], exact[key], TOLERANCE) for key in keys)
    return len(keys), worst, branches.flips


def require_gradients(name, net, stored):
    counts, errors, flips = zip(
        *(gradient_errors(name, inputs_for(name, 2, draw), net, stored) for draw in range(2)),
        strict=True,
    )
    return f"{min(counts)} gradients within {max(errors):.1g}, with {sum(flips)} ReLUs at 0"


def compare(name, exporter):
    folder = Path(os.environ.get("EXPORTS", "."))
    file = folder / f"{name.replace('/', '_')}.{exporter}.onnx"
    if not file.exists():
        export(name, model_for(name), file, exporter == "dynamo", exporter != "fixed")
    tool("mini_import", file, "--out", "net")
    net = Path("net/deploy.prototxt").read_text()
    session = onnxruntime.InferenceSession(file)
    worst = 0
    for batch in (1, 3):
        inputs = {key: x.numpy() for key, x in inputs_for(name, batch).items()}
        rows = [{key: x[i : i + 1] for key, x in inputs.items()} for i in range(batch)]
        parts = [session.run(None, part)[0] for part in (rows if exporter == "fixed" else [inputs])]
        expected = np.concatenate(parts)
        found = mini_run(net, inputs, "--weights", "net/weights.safetensors")["out"]
        assert found.shape == expected.shape
        worst = max(worst, np.abs(found - expected).max() / np.abs(expected).max())
    assert worst < 1e-4, worst
    gradients = require_gradients(name, net, load_file("net/weights.safetensors"))
    types = Counter(re.findall(r'type: "(\w+)"', net))
    assert not {"MatMul", "Softmax", "Tile", "BatchReindex"} & set(types), types
    return f"{types.total()} layers, outputs within {worst:.1g}, {gradients}"


if __name__ == "__main__":
    cases = [(name, exporter) for name in NAMES for exporter in ("script", "dynamo")]
    cases += [("vit_b_16", "fixed")]
    main(__doc__, {f"{name} {how}": partial(compare, name, how) for name, how in cases})
