#!/usr/bin/env python3
"""Times whole training steps of the nets in models/benchmarks, in minitrain and in PyTorch.

PyTorch gets the same layers, read from the same prototxt, at its best: channels-last, cuDNN's
autotuner, the fused optimizer, torch.compile, and the whole step in a CUDA graph. Beside
minitrain's fp16 it runs in bf16. The time to the first step depends on minitrain's tuning cache.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NETS = ["lenet", "alexnet", "googlenet", "vgg16", "resnet50"]
NETS += ["efficientnet_b0", "mobilenet_v2", "densenet121", "unet", "gpt2", "vit"]

# Each of these processes takes a whole step on the card, in up to 25 GiB.
COMPILING_AT_ONCE = 3

IN_PYTORCH = {"bf16": "bf16", "fp16": "bf16", "tf32": "tf32"}

Figures = dict[str, float]


def run(command: list[str | Path]) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def folder_of(net: str) -> Path:
    own = ROOT / "models/benchmarks" / net
    return own if own.is_dir() else Path(net)


def ours(tools: Path, net: str, precision: str) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        result = Path(folder) / "time.json"
        solver = folder_of(net) / "solver.prototxt"
        flags = ["--device", "gpu", "--precision", precision, "--iterations", repeats(net)]
        run([tools / "mini_time", "--solver", solver, "--brief", "--json", result, *flags])
        figures: Figures = json.loads(result.read_text())
    return figures


@cache
def theirs(net: str, precision: str, count: str) -> Figures:
    prototxt = folder_of(net) / "train_val.prototxt"
    output = run([sys.executable, ROOT / "scripts/torch_peer.py", prototxt, precision, count])
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


def repeats(net: str) -> str:
    return "500" if folder_of(net).name == "lenet" else "10"


def print_row(cells: list[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(columns: list[str]) -> None:
    print_row(columns)
    print_row(["---"] * len(columns))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "nets",
        nargs="*",
        default=NETS,
        help="names, or folders that hold solver.prototxt and, for PyTorch, train_val.prototxt; "
        f"default: {' '.join(NETS)}",
    )
    parser.add_argument("--bin", type=Path, default=ROOT / "build/bin", help="holds mini_time")
    parser.add_argument("--precision", nargs="+", choices=list(IN_PYTORCH), default=["bf16"])
    parser.add_argument("--no-pytorch", action="store_true", help="time minitrain alone")
    args = parser.parse_args()
    for net in args.nets:
        if not (folder_of(net) / "solver.prototxt").is_file():
            parser.error(f"{net} is neither a benchmark net nor a folder with a solver.prototxt")
    cases = [(net, precision) for precision in args.precision for net in args.nets]

    columns = ["minitrain, ms", "minitrain, GiB"]
    if not args.no_pytorch:
        columns = ["minitrain, ms", "PyTorch, ms", "minitrain, GiB", "PyTorch, GiB"]
        # PyTorch compiles for minutes, so its cache is filled side by side. Timings run one by one.
        distinct = dict.fromkeys((net, IN_PYTORCH[precision]) for net, precision in cases)
        with ThreadPoolExecutor(COMPILING_AT_ONCE) as pool:
            list(pool.map(lambda case: theirs(case[0], case[1], "0"), distinct))

    print_header(["net", "precision", *columns, "first step, s"])
    for net, precision in cases:
        programs = [ours(args.bin, net, precision)]
        if not args.no_pytorch:
            programs.append(theirs(net, IN_PYTORCH[precision], repeats(net)))
        cells = [f"{one['ms_per_step']:.3g}" for one in programs]
        cells += [f"{one['peak_bytes'] / 2**30:.2f}" for one in programs]
        print_row([net, precision, *cells, f"{programs[0]['first_step_s']:.1f}"])


if __name__ == "__main__":
    main()
