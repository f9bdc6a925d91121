"""Trains models/unet in PyTorch, by the same recipe, and prints its mean IoU.

python unet_in_pytorch.py SCENES PREDICTIONS [--seed N]

SCENES is what make_scenes.py wrote. PREDICTIONS is mini_run's folder for the validation set: it
says which scenes are held out, and its masks are scored too.
"""

import argparse
import math
import sys
from pathlib import Path

import numpy as np
import torch
from metrics_and_losses import dice
from PIL import Image
from sklearn.metrics import jaccard_score

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "scripts"))
from torch_peer import Peer, read_layers  # noqa: E402

EPOCHS, BATCH, RATE = 8, 16, 0.005


def stacked(folder, names):
    return torch.tensor(np.stack([np.array(Image.open(folder / name)) for name in names]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("predictions", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    held = sorted(path.name for path in args.predictions.glob("*.png"))
    rest = sorted({path.name for path in (args.scenes / "images").iterdir()} - set(held))
    (images, masks), (test_images, test_masks) = (
        (
            (stacked(args.scenes / "images", names)[:, None] - 50.0) / 70,
            stacked(args.scenes / "masks", names).long(),
        )
        for names in (rest, held)
    )

    def report(name, answers):
        iou = jaccard_score(test_masks.flatten(), answers.flatten(), average="macro")
        print(f"{name}: mean IoU {iou:.6f}", flush=True)

    report("mini_run's masks", stacked(args.predictions, held))
    net = Peer(read_layers(ROOT / "models/unet/train_val.prototxt")[2:-2], images[:2])
    for part in net.modules():
        if isinstance(part, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(part.weight)
            if part.bias is not None:
                torch.nn.init.zeros_(part.bias)
    net = net.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(net.parameters(), RATE, weight_decay=0.01)
    epoch = math.ceil(len(rest) / BATCH)
    warm, total = math.ceil(epoch / 2), EPOCHS * epoch
    batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(rest)).split(BATCH)]
    for i, batch in enumerate(batches):
        share = (
            (i + 1) / warm
            if i < warm
            else (1 + math.cos(math.pi * (i - warm) / (total - warm))) / 2
        )
        optimizer.param_groups[0]["lr"] = RATE * share
        scores = net.scores(images[batch])
        optimizer.zero_grad()
        (
            torch.nn.functional.cross_entropy(scores, masks[batch]) + dice(scores, masks[batch])
        ).backward()
        optimizer.step()
    with torch.no_grad():
        report("PyTorch", net.eval().scores(test_images).argmax(1))


if __name__ == "__main__":
    main()
