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


def gradients_error(name, net, stored):
    """Of the input, and of each weight that the exporter left as PyTorch has it."""
    model, inputs = model_for(name), inputs_for(name, 2)
    leaves = [x.requires_grad_() for x in inputs.values() if x.is_floating_point()]
    model.zero_grad()
    out = model(*inputs.values())
    seed = torch.randn(out.shape, generator=torch.Generator().manual_seed(0))
    out.backward(seed)
    np.save("seed.npy", seed.numpy())
    flags = ["--weights", "net/weights.safetensors", "--backward", "--top-diff", "out=seed.npy"]
    arrays = {key: x.detach().numpy() for key, x in inputs.items()}
    found = mini_run("force_backward: true\n" + net, arrays, *flags)
    pairs = [("image", found["image.diff"], x.grad.numpy()) for x in leaves]
    for key, weight in model.named_parameters():
        layer, _, kind = re.sub(r"_(weight|bias)$", r".\1", key).rpartition(".")
        ours, value, gradient = stored.get(f"{layer}.{kind}"), weight.detach().numpy(), weight.grad
        if ours is None or gradient is None or f"{layer}.running_mean" in stored:
            continue
        for turn in (np.asarray, np.transpose):
            if np.array_equal(turn(ours), value):
                own = found[f"{layer}.{int(kind == 'bias')}.diff"]
                pairs.append((key, turn(own), gradient.numpy()))
                break
    # A gradient that should be 0, such as that of the keys' bias, is only noise.
    least = 1e-4 * np.median([np.linalg.norm(theirs) for _, _, theirs in pairs])
    errors = [require_close(*pair, TOLERANCE) for pair in pairs if np.linalg.norm(pair[2]) > least]
    assert len(errors) > 1
    return f"{len(errors)} gradients within {max(errors):.1g}"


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
    gradients = gradients_error(name, net, load_file("net/weights.safetensors"))
    types = Counter(re.findall(r'type: "(\w+)"', net))
    assert not {"MatMul", "Softmax", "Tile", "BatchReindex"} & set(types), types
    return f"{types.total()} layers, outputs within {worst:.1g}, {gradients}"


if __name__ == "__main__":
    cases = [(name, exporter) for name in NAMES for exporter in ("script", "dynamo")]
    cases += [("vit_b_16", "fixed")]
    main(__doc__, {f"{name} {how}": partial(compare, name, how) for name, how in cases})
