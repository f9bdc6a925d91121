"""Compares mini_test's metrics with scikit-learn's, and the losses and gradients with PyTorch's.

python metrics_and_losses.py --bin build/bin
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn import metrics
from torch.nn import functional as F

rng = np.random.default_rng(0)


def tool(name, *flags):
    subprocess.run([BIN / name, *flags, "--device", "cpu"], check=True, capture_output=True)


def scored(loss, scores, labels):
    """23 records in batches of 5."""
    for name, array in (("x", scores), ("label", labels)):
        np.save(f"{name}.npy", np.float32(array).reshape(*array.shape, *[1] * (4 - array.ndim)))
        subprocess.run(["rm", "-rf", name], check=True)
        whole = ["--val-share", "0", "--keep-order", "--layout", "nchw"]
        subprocess.run(
            [BIN / "mini_data", "npy", f"{name}.npy", name, *whole], check=True, capture_output=True
        )
    data = 'layer {{ name: "{0}" type: "Data" top: "{0}" data_param {{ source: "{0}/train_lmdb" batch_size: 5 }} }}\n'
    Path("net.prototxt").write_text(
        data.format("x")
        + data.format("label")
        + 'layer { name: "same" type: "Bias" bottom: "x" top: "y" }\n'
        + f'layer {{ name: "loss" bottom: "y" bottom: "label" top: "loss" {loss} }}'
    )
    tool("mini_run", "--model", "net.prototxt", "--out", "o", "--save-weights", "w.caffemodel")
    tool("mini_test", "--model", "net.prototxt", "--weights", "w.caffemodel", "--json", "t.json")
    return json.loads(Path("t.json").read_text())


def class_metrics(truth, answers):
    scores = {
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
        "f1": metrics.f1_score,
    }
    return {name: f(truth, answers, average="macro", zero_division=0) for name, f in scores.items()}


def metric_cases():
    scores = np.float32(rng.standard_normal((23, 7, 6, 5)))
    scores[:, 5] = -9  # never answered, and never a label
    labels = rng.choice([0, 1, 2, 3, 6, 255], (23, 1, 6, 5))
    counted = labels[:, 0] != 255
    truth, answers = labels[:, 0][counted], scores.argmax(1)[counted]
    yield (
        "masks",
        scored('type: "SoftmaxWithLoss" loss_param { ignore_label: 255 }', scores, labels),
        class_metrics(truth, answers)
        | {"accuracy": metrics.accuracy_score(truth, answers)}
        | {"mean_iou": metrics.jaccard_score(truth, answers, average="macro")},
    )

    rows, tags = scores[:, :, 0, 0], rng.integers(2, size=(23, 7))
    got = scored('type: "SigmoidCrossEntropyLoss"', rows, tags)
    yield "tags", got, class_metrics(tags, rows > 0)

    for width in (1, 4):
        targets = np.float32(1000 + rng.standard_normal((23, width)))
        guesses = np.float32(targets + rng.standard_normal((23, width)) / 2)
        pair = np.float64(targets), np.float64(guesses)
        yield (
            f"regression of {width}",
            scored('type: "EuclideanLoss"', guesses, targets),
            {
                "mae": metrics.mean_absolute_error(*pair),
                "rmse": metrics.root_mean_squared_error(*pair),
                "r2": metrics.r2_score(*pair),
            },
        )


def dice(x, labels):
    counted = (labels != 255)[:, None]
    p = x.softmax(1) * counted
    t = F.one_hot(labels % 255, x.shape[1]).permute(0, 3, 1, 2) * counted
    return 1 - ((2 * (p * t).sum((0, 2, 3)) + 1) / ((p + t).sum((0, 2, 3)) + 1)).mean()


def loss_cases():
    shape = (3, 5, 4, 6)
    hard, soft = rng.choice([0, 1, 2, 4, 255], (3, 4, 6)), rng.dirichlet([0.5] * 5, (3, 4, 6))
    soft, reals = np.float32(soft.transpose(0, 3, 1, 2)), np.float32(rng.standard_normal(shape))
    weights = [0.5, 2, 0.1, 1, 3]
    entropy = 'type: "SoftmaxWithLoss" loss_param {{ soft_labels: true ignore_label: 255 class_weight: {} label_smoothing: {} }}'

    def cross_entropy(smoothing):
        def loss(x, t):
            ignored = -100 if t.is_floating_point() else 255
            weight = torch.tensor(weights, dtype=x.dtype)
            return F.cross_entropy(x, t, weight, ignore_index=ignored, label_smoothing=smoothing)

        return loss

    cases = [
        (f"{name} labels, smoothing {s}", entropy.format(weights, s), t, cross_entropy(s))
        for name, t in (("whole", hard), ("soft", soft))
        for s in (0, 0.1)
    ]
    mean = "loss_param { normalization: FULL }"
    cases += [
        ("Dice", 'type: "DiceLoss" loss_param { ignore_label: 255 }', hard, dice),
        ("L1", f'type: "L1Loss" {mean}', reals, F.l1_loss),
        (
            "SmoothL1",
            f'type: "SmoothL1Loss" smooth_l1_loss_param {{ sigma: 2 }} {mean}',
            reals,
            lambda x, t: F.smooth_l1_loss(x, t, beta=0.25),
        ),
    ]
    for name, layer, targets, theirs in cases:
        scores = np.float32(2 * rng.standard_normal(shape))
        np.save("x.npy", scores)
        np.save("t.npy", np.float32(targets))
        Path("net.prototxt").write_text(
            'force_backward: true layer { name: "in" type: "Input" top: "x" top: "t" input_param { shape { } } }'
            f'layer {{ name: "loss" bottom: "x" bottom: "t" top: "loss" {layer} }}'
        )
        inputs = ["--input", "x=x.npy", "--input", "t=t.npy"]
        tool("mini_run", "--model", "net.prototxt", *inputs, "--backward", "--out", "o")
        x, t = torch.tensor(np.float64(scores), requires_grad=True), torch.tensor(targets)
        loss = theirs(x, t.double() if t.is_floating_point() else t)
        loss.backward()
        size = x.grad.abs().max().item()
        yield (
            name,
            {"loss": np.load("o/loss.npy"), "gradient": np.load("o/x.diff.npy") / size},
            {"loss": loss.item(), "gradient": x.grad.numpy() / size},
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True, help="the folder of the tools")
    BIN = parser.parse_args().bin.absolute()
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, ours, expected in (*metric_cases(), *loss_cases()):
            error = max(np.abs(ours[key] - value).max() for key, value in expected.items())
            failed += not error <= 1e-6
            print(f"{'ok  ' if error <= 1e-6 else 'FAIL'}  {name:32}  {error:.1e}")
    print(f"{failed} differ by more than 1e-6")
    sys.exit(failed > 0)
