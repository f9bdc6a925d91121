"""Times whole steps of an imported ResNet-50 and ViT on a GPU, beside the benchmark nets.

python time_imported.py BIN
"""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import timm
import torch

BENCHMARKS = Path(__file__).resolve().parents[2] / "models/benchmarks"
LOSS = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "out" bottom: "label" top: "loss" }'


def tool(name, *flags):
    subprocess.run([Path(sys.argv[1], name), *flags], check=True, capture_output=True)


def milliseconds(solver, folder):
    how = ["--device", "gpu", "--precision", "bf16", "--iterations", "10", "--brief"]
    tool("mini_time", "--solver", solver, "--json", folder / "time.json", *how)
    return json.loads((folder / "time.json").read_text())["ms_per_step"]


def compare(ours, theirs, folder):
    """BatchNorm stays in the file, so that both nets do the same work."""
    model, names = (
        timm.create_model(theirs).eval(),
        {"input_names": ["data"], "output_names": ["out"]},
    )
    for weight in model.parameters():
        if weight.ndim == 1:
            weight.data += 0.1 * torch.rand_like(weight)
    file, example = folder / "net.onnx", torch.zeros(1, 3, 224, 224)
    torch.onnx.export(model, example, file, dynamo=False, do_constant_folding=False, **names)
    tool("mini_import", file, "--out", folder)
    (data,) = re.findall(r".*DummyData.*", (BENCHMARKS / ours / "train_val.prototxt").read_text())
    net = re.sub(r'.*type: "Input".*', data, (folder / "deploy.prototxt").read_text())
    (folder / "train_val.prototxt").write_text(net + LOSS)
    solver = BENCHMARKS / ours / "solver.prototxt"
    (folder / solver.name).write_text(solver.read_text() + 'weights: "weights.safetensors"')
    own, imported = (milliseconds(path, folder) for path in (solver, folder / solver.name))
    norms = net.count('"BatchNorm"')
    print(f"{ours}: {own:.2f} ms, and imported with {norms} BatchNorm layers {imported:.2f} ms")


if __name__ == "__main__":
    for pair in (("resnet50", "resnet50"), ("vit", "vit_base_patch16_224")):
        with tempfile.TemporaryDirectory() as work:
            compare(*pair, Path(work))
