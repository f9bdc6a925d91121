#!/usr/bin/env python3
"""Prints the GPU's figures in docs/performance.md and docs/distributed.md.

steps  each benchmark net in both precisions, and the time to its first step
debug  ResNet-50 in debug mode
feed   ResNet-50 from an LMDB of raw 256x256 images
jpeg   ResNet-50 from 500x375 JPEGs of 100 KB, with random_resized_crop; needs NumPy
ranks  ResNet-50 on the path of several ranks: its cost, its buckets, and an estimate of scaling
zoo    public nets made trainable, and their depthwise layers' rates; needs --zoo
"""

import argparse
import json
import os
import random
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmark import NETS, ROOT, repeats, run
from measure_limits import png

Timing = dict[str, Any]

SOLVER = (ROOT / "models/benchmarks/resnet50/solver.prototxt").read_text()
LOSS = 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "%s" bottom: "label" top: "loss" }'
LMDB = """layer { name: "data" type: "Data" top: "data" top: "label"
  transform_param { crop_size: 224 %s mirror: true mean_value: 128 scale: 0.05 }
  data_param { source: "%s/train_lmdb" batch_size: %d shuffle: true } }"""
VARIED = """random_rotation: 15 random_scale: 0.2 random_erasing: 0.25
  color_jitter { brightness: 0.4 contrast: 0.4 saturation: 0.4 hue: 0.1 }"""
MIX = """layer { name: "mix" type: "Mix" bottom: "data" bottom: "label" top: "data" top: "label"
  include { phase: TRAIN } mix_param { mixup: 0.2 cutmix: 1 num_classes: 1000 } }"""

# A net's file, its images' side, and its scores.
ZOO = {
    "SqueezeNet 1.1": ("SqueezeNet_v1.1/train_val.prototxt", 227, "pool10"),
    "MobileNet v2": ("mobilenet_v2_deploy.prototxt", 224, "fc7"),
    "He's ResNet-50": ("ResNet-50-deploy.prototxt", 224, "fc1000"),
}

# GPUs, and the slowest link's bytes a second.
CLUSTERS = [(8, 300e9), (64, 40e9)]


@dataclass
class Bench:
    tools: Path
    device: str
    batch: int | None
    zoo: Path | None

    def time(self, net: str, *flags: str, precision: str = "bf16", count: str = "10") -> Timing:
        if self.batch:
            net = re.sub(r"(shape { dim: \[?)\d+", rf"\g<1>{self.batch}", net)
        Path("train_val.prototxt").write_text(net)
        Path("solver.prototxt").write_text(SOLVER)
        how = ["--device", self.device, "--precision", precision, *flags]
        files = ["--solver", "solver.prototxt", "--json", "time.json"]
        run([self.tools / "mini_time", *files, "--iterations", "1" if self.batch else count, *how])
        timing: Timing = json.loads(Path("time.json").read_text())
        return timing

    def ms(self, net: str, *flags: str) -> float:
        return float(self.time(net, "--brief", *flags)["ms_per_step"])


def benchmark_net(name: str = "resnet50") -> str:
    return (ROOT / "models/benchmarks" / name / "train_val.prototxt").read_text()


def row(*cells: object) -> None:
    texts = [f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def header(*titles: str) -> None:
    print()
    row(*titles)
    row(*["---"] * len(titles))


def steps(bench: Bench) -> None:
    header("net", "precision", "ms", "peak GiB", "first step, s", "again, s")
    for name in NETS:
        for precision in ("bf16", "tf32"):
            cold, warm = (
                bench.time(benchmark_net(name), "--brief", precision=precision, count=count)
                for count in (repeats(name), "1")
            )
            starts = cold["first_step_s"], warm["first_step_s"]
            row(name, precision, cold["ms_per_step"], cold["peak_bytes"] / 2**30, *starts)


def debug(bench: Bench) -> None:
    header("release, ms", "debug, ms", "ratio")
    release, checked = (bench.ms(benchmark_net(), "--mode", mode) for mode in ("release", "debug"))
    row(release, checked, checked / release)


def time_fed(bench: Bench, name: str, files: list[str], crop: str, *flags: str) -> None:
    batch = bench.batch or 256
    records = 8 * batch
    Path("list").write_text(
        "".join(f"{files[i % len(files)]} {i % 1000}\n" for i in range(records))
    )
    run([bench.tools / "mini_data", "list", "list", name, "--val-share", "0", *flags])
    size = Path(name, "train_lmdb/data.mdb").stat().st_size / records
    header("batches from", "KB a record", "ms", "share of the speed")
    alone = bench.ms(benchmark_net())
    row("the device", "", alone, 1.0)
    for title, layers, soft in (
        (f"an LMDB, {name}", LMDB % (crop, name, batch), "false"),
        ("with all augmentation", LMDB % (f"{crop} {VARIED}", name, batch) + MIX, "true"),
    ):
        net = re.sub(r'layer { name: "data".*', layers, benchmark_net())
        labels = f"--set=loss.loss_param.soft_labels={soft}"
        # A short run would be fed by the batches that were read ahead.
        fed = bench.time(net, "--brief", labels, count="50")["ms_per_step"]
        row(title, size / 1e3, fed, alone / fed)


def feed(bench: Bench) -> None:
    draws = random.Random(0)
    files = [f"{i}.png" for i in range(64)]
    for file in files:
        rows = (b"\0" + draws.randbytes(3 * 256) for _ in range(256))
        Path(file).write_bytes(png(256, b"".join(rows), colour=True))
    time_fed(bench, "raw", files, "")


def jpeg(bench: Bench) -> None:
    """The images are noise with a photograph's spectrum: strong in coarse detail and in grey."""
    import numpy as np  # type: ignore[import-not-found, unused-ignore]

    height, width = 375, 500
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 2 / width
    draws = np.random.default_rng(0)

    def field(slope: float, deviation: float) -> Any:
        spectrum = np.fft.rfft2(draws.normal(size=(height, width))) / frequency**slope
        values = np.fft.irfft2(spectrum, (height, width))
        return deviation * values / values.std()

    files = [f"{i}.ppm" for i in range(32)]
    for file in files:
        pixels = 128 + field(1.1, 50)[..., None] + np.dstack([field(1.5, 20) for _ in range(3)])
        samples = pixels.clip(0, 255).astype(np.uint8).tobytes()
        Path(file).write_bytes(b"P6 %d %d 255\n" % (width, height) + samples)
    time_fed(bench, "jpeg", files, "random_resized_crop { }", "--jpeg", "86")


def ranks(bench: Bench) -> None:
    plain, timing = bench.ms(benchmark_net()), bench.time(benchmark_net(), "--collectives")
    header("plain, ms", "with collectives, ms", "ratio")
    row(plain, timing["ms_per_step"], timing["ms_per_step"] / plain)

    starts = {step["title"]: step["start_ms"] for step in timing["steps"]}
    buckets = [
        (step["start_ms"], step["bytes"] / 2)  # each byte is read and written
        for step in timing["steps"]
        if (step["title"], step["pass"]) == ("all_reduce", "backward")
    ]
    header("what", "starts at, ms", "MB")
    row("the backward pass", starts["loss backward"], "")
    for number, (start, size) in enumerate(buckets, 1):
        row(f"bucket {number}", start, size / 1e6)
    row("the end of the pass", starts["end_pass"], "")

    header("GPUs", "assumed GB/s", "sums, ms", "of that after the pass", "speed over one GPU")
    for count, rate in CLUSTERS:
        sums = [2e3 * size * (count - 1) / (count * rate) for _, size in buckets]
        end = 0.0
        for (start, _), length in zip(buckets, sums, strict=True):
            end = max(end, start) + length
        late = max(end - starts["end_pass"], 0.0)
        row(count, rate / 1e9, sum(sums), late, count * plain / (timing["ms_per_step"] + late))


def trainable(text: str, side: int, scores: str) -> str:
    """With random images, msra weights, batch statistics and a loss."""
    text = re.sub(r"#.*|weight_filler\s*{[^}]*}|use_global_stats: true", "", text)
    text = re.sub(
        r"(convolution|inner_product)_param\s*{", r'\g<0> weight_filler { type: "msra" }', text
    )
    layers = re.split(r"\n(?=layer\s*{)", text)[1:]
    kept = [layer for layer in layers if not re.search(r'type: "(Data|Softmax|Accuracy)', layer)]
    data = benchmark_net().splitlines()[2].replace("224", str(side))
    return "\n".join([data, *kept, LOSS % scores])


def zoo(bench: Bench) -> None:
    assert bench.zoo
    header("net", "ms", "peak GiB", "depthwise layers, GB/s")
    for name, (file, side, scores) in ZOO.items():
        timing = bench.time(trainable(next(bench.zoo.glob(f"**/{file}")).read_text(), side, scores))
        depthwise = [s for s in timing["steps"] if s["layer"].endswith("dwise")]
        depthwise = [s for s in depthwise if "(" not in s["title"]]  # not the plan's conversions
        seconds = sum(s["ms"] for s in depthwise) / 1e3
        rate = round(sum(s["bytes"] for s in depthwise) / seconds / 1e9) if depthwise else ""
        row(name, timing["ms_per_step"], timing["peak_bytes"] / 2**30, rate)


def main() -> None:
    def path(text: str) -> Path:
        return Path(text).absolute()

    parts = {part.__name__: part for part in (steps, debug, feed, jpeg, ranks, zoo)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help="default: all that can run")
    parser.add_argument("--bin", type=path, default=ROOT / "build/bin", help="holds the tools")
    parser.add_argument("--zoo", type=path, help="a folder with the public nets' prototxt files")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--batch", type=int, help="a quick trial, at this batch size")
    args = parser.parse_args()
    if not args.zoo:
        del parts["zoo"]
    if unknown := set(args.parts) - set(parts):
        parser.error(f"cannot run {', '.join(unknown)}: --help lists the parts and their needs")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["MINI_CACHE_DIR"] = folder
        for name in args.parts or parts:
            parts[name](Bench(args.bin, args.device, args.batch, args.zoo))


if __name__ == "__main__":
    main()
