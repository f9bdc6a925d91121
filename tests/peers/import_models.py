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
from caffe_support import main, mini_run, require_close, tool
from safetensors.numpy import load_file
from torch_exports import NAMES, export, inputs_for, model_for

TOLERANCE = 1e-3  # of a gradient's norm

model_for = lru_cache(1)(model_for)


def gradients_in_pytorch(name, inputs, seed, dtype):
    model = model_for(name).to(dtype)
    inputs = {
        k: x.to(dtype, copy=True).requires_grad_() if x.is_floating_point() else x
        for k, x in inputs.items()
    }
    model.zero_grad()
    model(*inputs.values()).backward(seed.to(dtype))
    leaves = inputs | dict(model.named_parameters())
    return {key: x.grad.numpy().copy() for key, x in leaves.items() if x.grad is not None}


def gradient_errors(name, inputs, net, stored):
    """Of the input, and of each weight that the exporter left as PyTorch has it.

    Returns their number, our distance from PyTorch in f64, and that of PyTorch in f32.
    """
    with torch.no_grad():
        shape = model_for(name)(*inputs.values()).shape
    seed = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    exact, single = (
        gradients_in_pytorch(name, inputs, seed, t) for t in (torch.float64, torch.float32)
    )
    np.save("seed.npy", seed.numpy())
    flags = ["--weights", "net/weights.safetensors", "--backward", "--top-diff", "out=seed.npy"]
    found = mini_run(
        "force_backward: true\n" + net, {k: x.numpy() for k, x in inputs.items()}, *flags
    )
    ours = {key: found[f"{key}.diff"] for key in inputs if key in exact}
    for key, weight in model_for(name).named_parameters():
        layer, _, kind = re.sub(r"_(weight|bias)$", r".\1", key).rpartition(".")
        for turn in (np.asarray, np.transpose):
            if key in exact and np.array_equal(
                turn(stored.get(f"{layer}.{kind}")), weight.detach()
            ):
                first = 3 if f"{layer}.running_mean" in stored else 0
                ours[key] = turn(found[f"{layer}.{first + (kind == 'bias')}.diff"])
                break
    # A gradient that should be 0, such as that of the keys' bias, is only noise.
    least = 1e-4 * np.median([np.linalg.norm(exact[key]) for key in ours])
    keys = [key for key in ours if np.linalg.norm(exact[key]) > least]
    own, usual = (
        max(require_close(key, side[key], exact[key], 1) for key in keys) for side in (ours, single)
    )
    assert len(keys) > 1
    return len(keys), own, usual


def require_gradients(name, net, stored):
    """A ReLU whose input rounds to the other side of 0 changes every gradient before it.

    That befalls either program on some batches, whereas a wrong gradient is wrong on all of them.
    So one of three batches must be within the tolerance, or within three times PyTorch's own error.
    """
    notes = []
    for draw in range(3):
        count, own, usual = gradient_errors(name, inputs_for(name, 2, draw), net, stored)
        notes.append(f"{own:.1g} (PyTorch {usual:.1g})")
        note = f"{count} gradients within {', then '.join(notes)}"
        if own <= max(TOLERANCE, 3 * usual):
            return note
    raise AssertionError(note)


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
