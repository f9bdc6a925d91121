#!/usr/bin/env python3
"""Times whole training steps of the nets in models/benchmarks, in minitrain and in PyTorch.

PyTorch gets the same layers, read from the same prototxt, at its best: channels-last, cuDNN's
autotuner, the fused optimizer, torch.compile, and the whole step in a CUDA graph.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NETS = ["lenet", "alexnet", "googlenet", "vgg16", "resnet50"]

Figures = dict[str, float]


def run(command: list[str | Path]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def ours(tools: Path, net: str, precision: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "time.json"
        solver = ROOT / "models/benchmarks" / net / "solver.prototxt"
        flags = ["--device", "gpu", "--precision", precision, "--iterations", repeats(net)]
        run([tools / "mini_time", "--solver", solver, "--brief", "--json", result, *flags])
        figures: Figures = json.loads(result.read_text())
    return figures


def theirs(net: str, precision: str, count: str) -> Figures:
    prototxt = ROOT / "models/benchmarks" / net / "train_val.prototxt"
    output = run([sys.executable, ROOT / "scripts/torch_peer.py", prototxt, precision, count])
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


def repeats(net: str) -> str:
    return "500" if net == "lenet" else "10"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nets", nargs="*", default=NETS, help=f"default: {' '.join(NETS)}")
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="holds mini_time")
    parser.add_argument("--precision", nargs="+", choices=["bf16", "tf32"], default=["bf16"])
    args = parser.parse_args()
    cases = [(net, precision) for precision in args.precision for net in args.nets]

    # PyTorch compiles for minutes, so its cache is filled side by side. Timings run one by one.
    with ThreadPoolExecutor(len(NETS)) as pool:
        list(pool.map(lambda case: theirs(case[0], case[1], "0"), cases))

    print("| net | precision | minitrain, ms | PyTorch, ms | minitrain, GiB | PyTorch, GiB |")
    print("| --- | --- | --- | --- | --- | --- |")
    for net, precision in cases:
        both = [ours(args.bin, net, precision), theirs(net, precision, repeats(net))]
        cells = [f"{one['ms_per_step']:.3g}" for one in both]
        cells += [f"{one['peak_bytes'] / 2**30:.2f}" for one in both]
        print(f"| {net} | {precision} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
