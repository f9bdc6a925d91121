"""Fine-tunes timm's ResNet-18 on 100 Fashion-MNIST images a class, with three commands and no edit.

python fine_tune_imported.py BIN MODEL [SEEDS]

MODEL is a folder with the model.safetensors and config.json of timm/resnet18.a1_in1k. The result is
compared with the same recipe in PyTorch, with training from nothing, and with its own export.
"""

import copy
import csv
import gzip
import json
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import timm
import torch
from PIL import Image
from safetensors.torch import load_file
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.transforms import RandomResizedCrop

FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOOLS, MODEL = (Path(word).absolute() for word in sys.argv[1:3])
CONFIG = json.loads((MODEL / "config.json").read_text())["pretrained_cfg"]


def tool(command):
    name, *flags = command.split()
    done = subprocess.run([TOOLS / name, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def write_images(part, each):
    def read(kind, header):
        return np.frombuffer(gzip.open(FASHION / f"{part}-{kind}-ubyte.gz").read()[header:], "u1")

    images, labels = read("images-idx3", 16).reshape(-1, 28, 28), read("labels-idx1", 8)
    chosen = np.concatenate([np.flatnonzero(labels == c)[:each] for c in range(10)])
    for i in chosen:
        Path(f"{part}/{labels[i]}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[i]).save(f"{part}/{labels[i]}/{i}.png")
    return (torch.tensor(x[chosen], device=DEVICE) for x in (images, labels))


def prepared(images, trains):
    side = round(28 * CONFIG["crop_pct"])
    rows = []
    for image in images[:, None].float() / 255:
        window = ((28 - side) // 2,) * 2 + (side, side)
        top, left, height, width = (
            RandomResizedCrop.get_params(image, (0.5, 1), (3 / 4, 4 / 3)) if trains else window
        )
        crop = image[None, :, top : top + height, left : left + width]
        crop = functional.interpolate(crop, 224, mode="bilinear")
        rows.append(crop.flip(3) if trains and torch.rand(()) < 0.5 else crop)
    mean, deviation = (
        torch.tensor(CONFIG[key], device=DEVICE)[:, None, None] for key in ("mean", "std")
    )
    return (torch.cat(rows) - mean) / deviation


def in_pytorch(model, train, test, seed):
    """With BatchNorm folded into the convolutions, as the exporter leaves it."""
    torch.manual_seed(seed)
    model = copy.deepcopy(model).eval()
    for parent in list(model.modules()):
        names = list(parent._modules)
        for first, second in zip(names, names[1:], strict=False):
            if isinstance(norm := parent._modules[second], torch.nn.BatchNorm2d):
                parent._modules[first] = fuse_conv_bn_eval(parent._modules[first], norm)
                parent._modules[second] = torch.nn.Identity()
    model.fc = torch.nn.Linear(512, 10)
    torch.nn.init.normal_(model.fc.weight, std=0.01)
    torch.nn.init.zeros_(model.fc.bias)
    groups = [
        {
            "params": [weight],
            "lr": 1e-3 if head else 1e-4,
            "weight_decay": 0.01 if head or weight.ndim > 1 else 0,
        }
        for name, weight in model.to(DEVICE).named_parameters()
        for head in [name.startswith("fc.")]
    ]
    solver = torch.optim.AdamW(groups, fused=True)
    steps, warmup, accuracies = 160, 16, []
    schedule = torch.optim.lr_scheduler.LambdaLR(
        solver, lambda i: min((i + 1) / warmup, 1) * (1 + math.cos(math.pi * i / steps)) / 2
    )
    order = torch.cat([torch.randperm(1000) for _ in range(6)]).split(32)
    for step in range(steps):
        solver.zero_grad()
        images, labels = (x[order[step]] for x in train)
        functional.cross_entropy(model(prepared(images, True)), labels.long()).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        solver.step()
        schedule.step()
        if step % 32 == 31:
            with torch.no_grad():
                found = torch.cat([model(prepared(x, False)) for x in test[0].split(200)])
            accuracies.append((found.argmax(1) == test[1]).float().mean().item())
    return max(accuracies)


def best_accuracy(flags):
    return max(
        map(float, re.findall(r"output #\d: accuracy = ([\d.]+)", tool(f"mini_train {flags}")))
    )


def main(seeds):
    train, test = list(write_images("train", 100)), list(write_images("t10k", 200))
    model = timm.create_model("resnet18").eval()
    model.load_state_dict(load_file(MODEL / "model.safetensors"))
    shutil.copy(MODEL / "config.json", ".")
    torch.onnx.export(model, torch.zeros(1, 3, 224, 224), "resnet18.onnx", verbose=False)

    tool("mini_data folders train data --val t10k")
    tool("mini_import resnet18.onnx --out job --data data")
    ours = [best_accuracy(f"--solver job/solver.prototxt --seed {seed}") for seed in seeds]
    theirs = [in_pytorch(model, train, test, seed) for seed in seeds]
    print(
        f"minitrain {np.mean(ours):.4f} {ours}, PyTorch {np.mean(theirs):.4f} {np.round(theirs, 4)}"
    )

    files = "--model job/train_val.prototxt --weights job/snapshots/run_best.safetensors"
    tool(f"mini_export {files} --out tuned.onnx")
    tool(f"mini_run {files} t10k --out answers --precision fp32")
    rows = list(csv.DictReader(Path("answers/predictions.csv").read_text().splitlines()))[::20]
    images = torch.tensor(np.stack([Image.open(row["file"]) for row in rows]), device=DEVICE)
    session = onnxruntime.InferenceSession("tuned.onnx")
    (scores,) = session.run(
        None, {session.get_inputs()[0].name: prepared(images, False).cpu().numpy()}
    )
    same = sum(int(row["class"]) == best for row, best in zip(rows, scores.argmax(1), strict=True))
    apart = np.abs(scores.max(1) - [float(row["score"]) for row in rows]).max()
    print(
        f"ONNX Runtime gives {same} of mini_run's {len(rows)} classes, with scores within {apart:.1g}"
    )

    solver = re.sub(r"weights: .*\n", "", Path("job/solver.prototxt").read_text())
    Path("job/bare.prototxt").write_text(solver.replace("snapshots/run", "snapshots/bare"))
    net = Path("job/train_val.prototxt")
    net.write_text(net.read_text().replace("lr_mult: 0.1", "lr_mult: 1"))
    bare = best_accuracy("--solver job/bare.prototxt --seed 1")
    print(f"from nothing, at the head's rate throughout, {bare:.4f}")
    assert np.mean(ours) > max(np.mean(theirs) - 0.01, bare) and same == len(rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(range(1, 1 + int(sys.argv[3] if len(sys.argv) > 3 else 3)))
