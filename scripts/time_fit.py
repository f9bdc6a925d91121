#!/usr/bin/env python3
"""Times a benchmark net through fit(), fed with PyTorch's tensors, against mini_time.

python scripts/time_fit.py [resnet50] [--device gpu] [--precision bf16] [--steps 200]
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import torch

import minitrain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", nargs="?", default="resnet50")
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--precision", default="bf16")
    parser.add_argument("--steps", type=int, default=200)
    args = parser.parse_args()
    folder = minitrain.PREFIX / "share/minitrain/models/benchmarks" / args.net

    with tempfile.TemporaryDirectory() as work:
        timing, fed = Path(work, "timing.json"), Path(work, "net.prototxt")
        command = [str(minitrain.PREFIX / "bin/mini_time"), f"--solver={folder}/solver.prototxt"]
        command += ["--device", args.device, "--precision", args.precision, f"--json={timing}"]
        subprocess.run(command, check=True, capture_output=True)
        alone = json.loads(timing.read_text())["ms_per_step"]

        text = (folder / "train_val.prototxt").read_text().replace('"DummyData"', '"Input"')
        text = re.sub(r"data_filler \{.*?\}", "", text).replace("dummy_data_param", "input_param")
        fed.write_text(text)
        solver = {"base_lr": 1e-4, "momentum": 0.9, "weight_decay": 5e-4, "lr_policy": "fixed"}
        solver |= {"max_iter": 10**6, "snapshot_prefix": f"{work}/run"}
        trainer = minitrain.Trainer(
            solver, fed, device=args.device, precision=args.precision, allow="all"
        )
        place = "cuda" if args.device == "gpu" else "cpu"
        images = torch.randn(trainer.shapes["data"], device=place)
        labels = torch.ones(trainer.shapes["label"], device=place, dtype=torch.int64)

        # The engine asks for batches at the pace of the device, once it is a few ahead.
        moments = []

        def batches() -> Iterator[object]:
            for _ in range(2 * args.steps):
                moments.append(time.perf_counter())
                yield images, labels

        trainer.fit(batches())
    fitted = 1000 * (moments[-1] - moments[-1 - args.steps]) / args.steps
    print(f"mini_time {alone:.3f} ms, fit() {fitted:.3f} ms: {alone / fitted:.1%} of the speed")


if __name__ == "__main__":
    main()
