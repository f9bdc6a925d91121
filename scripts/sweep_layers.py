#!/usr/bin/env python3
"""Times each type of layer, forward and backward, against the bandwidth of the card.

A layer runs unfused, and gets its bottoms and its gradients as in a real net: in 16 bits, and
channels-last if they are images. Its bytes are the least that it must move. Forward, those are its
bottoms and tops, once each. Backward, they are the gradients of both and the values that it needs.
So a layer that must pass over its bottom twice, such as BatchNorm, cannot reach 100%.

A row's time includes the conversions of layout or type that the plan puts around the layer.
"""

import argparse
import json
import math
import re
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

from benchmark import ROOT, print_header, print_row, run

Shape = tuple[int, ...]

# Each has over 50 MB in 16 bits, which is more than the L2 cache of an H100 holds.
EARLY = (256, 64, 56, 56)
LATE = (256, 1024, 14, 14)
PIXELS = (16, 21, 512, 512)
ROWS = (16384, 4096)
SCORES = (65536, 1000)

# Without it, MVN would normalise each element of a row alone, and give zeros.
WHOLE_SAMPLES = "mvn_param { across_channels: true }"

LEFT_OUT = {
    "bound by arithmetic": ["Attention", "Deconvolution", "InnerProduct", "LSTM", "MatMul", "RNN"],
    "run no code": ["Flatten", "Parameter", "Reshape", "Silence", "Split"],
    "bring data": [
        "Data",
        "DummyData",
        "HDF5Data",
        "ImageData",
        "Input",
        "MemoryData",
        "Mix",
        "TokenData",
    ],
    "work on a few boxes": ["DetectionOutput", "PriorBox"],
    "other names for Convolution and Permute": ["DepthwiseConvolution", "Transpose"],
}

# Starting mini_time takes over a second, so cases share a net until their blobs add up to this.
BYTES_IN_A_NET = 20 * 2**30
BYTES_WHILE_COMPILING = 3 * 2**30
MOST_RETRIES = 12


@dataclass(frozen=True)
class Blob:
    """Random values that take a gradient, targets that take none, or whole numbers."""

    shape: Shape
    role: Literal["values", "targets", "indices"] = "values"
    positive: bool = False
    classes: int = 0


@dataclass(frozen=True)
class Case:
    kind: str
    options: str
    bottoms: tuple[Blob, ...]
    backward_reads: Literal["nothing", "bottoms", "tops", "indices"] | None  # None: no backward
    tops: int = 1

    def title(self) -> str:
        options = re.sub(r"\w+_param \{ (.*) \}", r"\1", self.options)
        bottoms = f"({len(self.bottoms)} bottoms)" if len(self.bottoms) > 1 else ""
        return " ".join(filter(None, [self.kind, options, "" if self.is_loss() else bottoms]))

    def is_loss(self) -> bool:
        return self.kind.endswith("Loss")


class Row(NamedTuple):
    case: Case
    direction: str
    bytes: int
    ms: float
    converting_ms: float


def labels_for(scores: Shape) -> Blob:
    return Blob((scores[0], *scores[2:]), "indices", classes=scores[1])


def elementwise_cases(shape: Shape) -> list[Case]:
    x = Blob(shape)
    kinds = ["AbsVal", "BNLL", "ELU", "Exp", "GELU", "HardSigmoid", "HardSwish", "Mish", "PReLU"]
    kinds += ["ReLU", "ReLU6", "Sigmoid", "Swish", "TanH"]
    return [
        *(Case(kind, "", (x,), "bottoms") for kind in kinds),
        Case(
            "Arithmetic",
            'arithmetic_param { operation: "divide" }',
            (x, replace(x, positive=True)),
            "bottoms",
        ),
        Case("Bias", "", (x,), "nothing"),
        Case("Clip", "clip_param { min: -1 max: 1 }", (x,), "bottoms"),
        Case("Dropout", "", (x,), "nothing"),
        Case("Eltwise", "", (x, x), "nothing"),
        Case("Eltwise", "eltwise_param { operation: PROD }", (x, x), "bottoms"),
        Case("Eltwise", "eltwise_param { operation: MAX }", (x, x), "bottoms"),
        Case("Log", "", (replace(x, positive=True),), "bottoms"),
        Case("Power", "power_param { power: 2 }", (x,), "bottoms"),
        Case("Power", "power_param { power: 0.75 }", (replace(x, positive=True),), "bottoms"),
        Case("Threshold", "", (x,), None),
    ]


def channel_cases(shape: Shape) -> list[Case]:
    x = Blob(shape)
    return [
        Case("BatchNorm", "", (x,), "bottoms"),
        Case("Concat", "", (x, x), "nothing"),
        Case("MVN", "" if len(shape) > 2 else WHOLE_SAMPLES, (x,), "bottoms"),
        Case(
            "Normalize",
            "norm_param { across_spatial: false channel_shared: false }",
            (x,),
            "bottoms",
        ),
        Case("Reduction", "reduction_param { operation: MEAN axis: 1 }", (x,), "nothing"),
        Case("Scale", "scale_param { bias_term: true }", (x,), "bottoms"),
        Case("Slice", "", (x,), "nothing", tops=2),
        Case("Tile", "tile_param { tiles: 2 }", (x,), "nothing"),
    ]


def image_cases(shape: Shape) -> list[Case]:
    n, c, h, w = shape
    x = Blob(shape)
    poolings = [
        "MAX kernel_size: 2 stride: 2",
        "MAX kernel_size: 3 stride: 2",
        "MAX kernel_size: 3 pad: 1",
        "AVE kernel_size: 2 stride: 2",
        "AVE kernel_size: 3 pad: 1",
        "AVE global_pooling: true",
        "MAX global_pooling: true",
    ]
    windows = ["kernel_size: 3 pad: 1", "kernel_size: 3 pad: 1 stride: 2", "kernel_size: 5 pad: 2"]
    depthwise = [f"convolution_param {{ num_output: {c} group: {c} {one} }}" for one in windows]
    return [
        *(Case("Pooling", f"pooling_param {{ pool: {one} }}", (x,), "nothing") for one in poolings),
        *(Case("Convolution", options, (x,), "bottoms") for options in depthwise),
        Case(
            "ConvolutionDepthwise", "convolution_param { kernel_size: 7 pad: 3 }", (x,), "bottoms"
        ),
        Case(
            "Arithmetic",
            'arithmetic_param { operation: "multiply" }',
            (x, Blob((n, c, 1, 1))),
            "bottoms",
        ),
        Case("Axpy", "", (Blob((n, c, 1, 1)), x, x), "bottoms"),
        Case("BatchNorm", "batch_norm_param { use_global_stats: true }", (x,), "nothing"),
        Case("BatchReindex", "", (x, Blob((n,), "indices", classes=n)), "indices"),
        Case("BN", "", (x,), "bottoms"),
        Case(
            "Crop",
            "crop_param { offset: 1 }",
            (x, Blob((1, 1, h - 2, w - 2), "targets")),
            "nothing",
        ),
        Case("GroupNorm", "", (x,), "bottoms"),
        Case("Im2col", "convolution_param { kernel_size: 3 pad: 1 stride: 2 }", (x,), "nothing"),
        Case("Interp", f"interp_param {{ height: {2 * h} width: {2 * w} }}", (x,), "nothing"),
        Case("LRN", "", (x,), "bottoms"),
        Case("LRN", "lrn_param { local_size: 3 norm_region: WITHIN_CHANNEL }", (x,), "bottoms"),
        Case("MVN", WHOLE_SAMPLES, (x,), "bottoms"),
        Case("Normalize", "", (x,), "bottoms"),
        Case(
            "Pad",
            'pad_param { top: 1 left: 1 bottom: 1 right: 1 mode: "reflect" }',
            (x,),
            "nothing",
        ),
        Case("Permute", "permute_param { order: [0, 2, 3, 1] }", (x,), "nothing"),
        Case("Resize", "resize_param { scale: 2 }", (x,), "nothing"),
        Case("Scale", "scale_param { axis: 0 }", (x, Blob((n, c))), "bottoms"),
        Case("ShuffleChannel", "shuffle_channel_param { group: 4 }", (x,), "nothing"),
        Case("SPP", "spp_param { pyramid_height: 3 }", (x,), "nothing"),
        Case("Upsample", "", (x,), "nothing"),
    ]


def score_cases(shape: Shape) -> list[Case]:
    x, labels, targets = Blob(shape), labels_for(shape), Blob(shape, "targets", positive=True)
    matrix = Blob((shape[1], shape[1]), "targets", positive=True)
    return [
        Case("Accuracy", "", (x, labels), None),
        Case("ArgMax", "argmax_param { axis: 1 }", (x,), None),
        Case("DiceLoss", "", (x, labels), "bottoms"),
        *(
            Case(f"{kind}Loss", "", (x, targets), "bottoms")
            for kind in ("Euclidean", "L1", "SmoothL1")
        ),
        Case("InfogainLoss", "", (x, labels, matrix), "bottoms"),
        Case("SigmoidCrossEntropyLoss", "", (x, targets), "bottoms"),
        Case("Softmax", "", (x,), "tops"),
        Case("SoftmaxWithLoss", "", (x, labels), "bottoms"),
    ]


def all_cases(shrink: int) -> list[Case]:
    early, late, pixels, rows, scores = (
        (max(shape[0] // shrink, 2), *shape[1:]) for shape in (EARLY, LATE, PIXELS, ROWS, SCORES)
    )
    pixels = (*pixels[:2], *(max(side // math.isqrt(shrink), 2) for side in pixels[2:]))
    pairs = (Blob(rows), Blob(rows), Blob(rows[:1], "indices", classes=2))
    words = Blob(scores[:1], "indices", classes=1000)
    return [
        *elementwise_cases(early),
        *(case for shape in (early, late, rows) for case in channel_cases(shape)),
        *(case for shape in (early, late) for case in image_cases(shape)),
        *(case for shape in (pixels, scores) for case in score_cases(shape)),
        *(
            c
            for shape in (late, rows)
            for c in elementwise_cases(shape)
            if c.kind in ("Bias", "Dropout", "PReLU", "ReLU")
        ),
        Case("ContrastiveLoss", "", pairs, "bottoms"),
        Case("Embed", "embed_param { input_dim: 1000 num_output: 1024 }", (words,), "indices"),
        Case("HingeLoss", "", (Blob(scores), labels_for(scores)), "bottoms"),
        *(Case("LayerNorm", "", (Blob(shape),), "bottoms") for shape in (rows, scores)),
        Case(
            "MultinomialLogisticLoss",
            "",
            (Blob(scores, positive=True), labels_for(scores)),
            "indices",
        ),
    ]


class Net:
    """Cases side by side. The layer of case 7 is c7, between c7/in0 and c7/out0."""

    def __init__(self, cases: list[Case]) -> None:
        self.lines: list[str] = []
        self.sources: dict[Blob, str] = {}
        for i, case in enumerate(cases):
            bottoms = [self.feed(f"c{i}/in{j}", blob) for j, blob in enumerate(case.bottoms)]
            self.add(f"c{i}", case.kind, bottoms, case.options, tops_of(i, case))

    def add(
        self,
        name: str,
        kind: str,
        bottoms: list[str],
        more: str = "",
        tops: list[str] | None = None,
    ) -> str:
        ports = [f'bottom: "{bottom}"' for bottom in bottoms]
        ports += [f'top: "{top}"' for top in ([name] if tops is None else tops)]
        self.lines.append(f'layer {{ name: "{name}" type: "{kind}" {" ".join(ports)} {more} }}')
        return name

    def reshape(self, name: str, x: str, shape: Shape) -> str:
        return self.add(name, "Reshape", [x], f"reshape_param {{ shape {{ dim: {list(shape)} }} }}")

    def random(self, name: str, shape: Shape, positive: bool = False) -> str:
        filler = 'type: "uniform" min: 0.1 max: 0.9' if positive else 'type: "gaussian"'
        block = f"shape {{ dim: {list(shape)} }} data_filler {{ {filler} }}"
        return self.add(name, "DummyData", [], f"dummy_data_param {{ {block} }}")

    def source(self, blob: Blob) -> str:
        if blob not in self.sources:
            name = self.sources[blob] = f"source{len(self.sources)}"
            if blob.role == "indices":  # no filler draws whole numbers
                draws = self.random(f"{name}/draws", (math.prod(blob.shape), blob.classes))
                best = self.add(f"{name}/best", "ArgMax", [draws], "argmax_param { axis: 1 }")
                self.reshape(name, best, blob.shape)
            else:
                self.random(name, blob.shape, blob.positive)
        return self.sources[blob]

    def feed(self, name: str, blob: Blob) -> str:
        """A Bias gives the blob the run's type, and asks for its gradient unless it is frozen."""
        if blob.role == "indices":
            return self.source(blob)
        frozen = "param { lr_mult: 0 }" if blob.role == "targets" else ""
        return self.add(name, "Bias", [self.source(blob)], frozen)

    def drain(self, name: str, x: str, shape: Shape) -> None:
        """A Reduction gives a gradient in the type and the layout of its bottom."""
        options = f"reduction_param {{ axis: {min(len(shape) - 1, 1)} }} loss_weight: 1"
        self.add(name, "Reduction", [x], options)

    def drain_image(self, name: str, x: str) -> None:
        """A global pooling gives one in the run's type, and channels-last."""
        options = "pooling_param { pool: AVE global_pooling: true } loss_weight: 1"
        self.add(name, "Pooling", [x], options)

    def write(self, path: Path) -> Path:
        path.write_text("\n".join(self.lines) + "\n")
        return path


def tops_of(i: int, case: Case) -> list[str]:
    return [f"c{i}/top{j}" for j in range(case.tops)]


def least_bytes(case: Case, tops: list[Shape], direction: str, size: int) -> int:
    """Whole numbers and probabilities are f32 in every run."""
    counts: dict[str, int] = defaultdict(int)
    for blob in case.bottoms:
        counts[blob.role] += math.prod(blob.shape) * (4 if blob.role == "indices" else size)
    top = sum(map(math.prod, tops)) * (4 if case.kind in ("ArgMax", "Softmax") else size)
    bottom = sum(counts.values())
    if direction == "forward":
        return top + (top if case.kind == "Crop" else bottom)
    if case.kind == "Axpy":  # the gradients need the factor and x, but not z
        bottom -= top
    read = {"bottoms": bottom, "tops": top, "indices": counts["indices"]}
    return top + counts["values"] + read.get(case.backward_reads or "", 0)


class Sweep:
    def __init__(self, args: argparse.Namespace, folder: Path, cases: list[Case]) -> None:
        self.args = args
        self.folder = folder
        self.size = 2 if args.precision in ("bf16", "fp16") else 4
        self.retries = MOST_RETRIES
        self.failed: list[Case] = []

        model, result = Net(cases).write(folder / "shapes.prototxt"), folder / "shapes.json"
        run([args.bin / "mini_check", "--model", model, "--phase", "TRAIN", "--shapes", result])
        shapes = json.loads(result.read_text())
        self.tops: dict[Case, list[Shape]] = {
            case: [tuple(shapes[top]) for top in tops_of(i, case)] for i, case in enumerate(cases)
        }

    def groups(self, most_bytes: int) -> list[list[Case]]:
        groups: list[list[Case]] = [[]]
        total = 0
        for case, tops in self.tops.items():
            needed = least_bytes(case, tops, "forward", self.size)
            if groups[-1] and total + needed > most_bytes:
                groups.append([])
                total = 0
            groups[-1].append(case)
            total += needed
        return groups

    def net_of(self, cases: list[Case]) -> Net:
        net = Net(cases)
        for i, case in enumerate(cases):
            if case.backward_reads is None:
                net.add(f"c{i}/out0", "Silence", tops_of(i, case), tops=[])
            elif not case.is_loss():
                for j, (top, shape) in enumerate(
                    zip(tops_of(i, case), self.tops[case], strict=True)
                ):
                    if len(shape) == 4 and case.kind not in ("Permute", "Softmax"):
                        net.drain_image(f"c{i}/out{j}", top)
                    else:
                        net.drain(f"c{i}/out{j}", top, shape)
        return net

    def mini_time(
        self, cases: list[Case], name: str, *flags: str
    ) -> subprocess.CompletedProcess[str]:
        model = self.net_of(cases).write(self.folder / f"{name}.prototxt")
        command = [self.args.bin / "mini_time", "--model", model, "--no-fuse", *flags]
        command += ["--device", self.args.device, "--precision", self.args.precision]
        command += ["--iterations", "1", "--allow", "all"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def fill_cache(self) -> None:
        """Unfused layers compile their kernels one by one, so several processes share that work.

        A failure is ignored here. If a layer is its cause, measure() meets it again.
        """
        groups = self.groups(BYTES_WHILE_COMPILING)
        if len(groups) == 1:
            return
        start = time.monotonic()
        with ThreadPoolExecutor(self.args.jobs) as pool:
            list(
                pool.map(
                    lambda i: self.mini_time(groups[i], f"part{i}", "--brief"), range(len(groups))
                )
            )
        print(f"Compiling took {time.monotonic() - start:.1f} s", file=sys.stderr)

    def measure(self, cases: list[Case]) -> list[Row]:
        """If the net fails, its halves are tried, so that one bad layer does not lose the rest."""
        result = self.folder / "time.json"
        start = time.monotonic()
        done = self.mini_time(cases, "net", "--json", str(result))
        print(f"{len(cases)} cases took {time.monotonic() - start:.1f} s", file=sys.stderr)
        if done.returncode == 0:
            return self.rows_of(cases, result)

        print(f"mini_time ended with status {done.returncode}:\n{done.stderr}", file=sys.stderr)
        if len(cases) == 1 or self.retries < 2:
            self.failed += cases
            return []
        self.retries -= 2
        blamed = re.search(r"^\s*layer\s+c(\d+)\b", done.stderr, re.MULTILINE)
        if blamed:
            i = int(blamed[1])
            self.failed.append(cases[i])
            return self.measure(cases[:i] + cases[i + 1 :])
        half = len(cases) // 2
        return self.measure(cases[:half]) + self.measure(cases[half:])

    def rows_of(self, cases: list[Case], result: Path) -> list[Row]:
        own: dict[tuple[int, str], float] = defaultdict(float)
        converting: dict[tuple[int, str], float] = defaultdict(float)
        for step in json.loads(result.read_text())["steps"]:
            named = re.match(r"c(\d+)(?:/(in|out))?", step["layer"])
            if not named or step["title"].endswith("_loss)"):
                continue
            key, neighbour = (int(named[1]), step["pass"]), named[2]
            if step["title"].endswith(("(convert)", " copy")):
                # A conversion is named after the layer that reads its result.
                if neighbour in (None, "out" if step["pass"] == "forward" else "in"):
                    converting[key] += step["ms"]
            elif neighbour is None:
                own[key] += step["ms"]
        return [
            Row(
                case,
                direction,
                least_bytes(case, self.tops[case], direction, self.size),
                own[i, direction] + converting[i, direction],
                converting[i, direction],
            )
            for i, case in enumerate(cases)
            for direction in (["forward", "backward"] if case.backward_reads else ["forward"])
        ]


def print_table(rows: list[Row], bandwidth: float) -> None:
    def share(row: Row) -> float:
        return row.bytes / (row.ms * 1e6 * bandwidth) if row.ms > 0 else math.inf

    print_header(["layer", "shape", "pass", "ms", "of the bandwidth", "conversions"])
    for row in sorted(rows, key=share):
        shape = max((b.shape for b in row.case.bottoms if b.role != "targets"), key=math.prod)
        cells = [row.case.title(), "x".join(map(str, shape)), row.direction, f"{row.ms:.3f}"]
        cells.append(f"{share(row):.0%}" if row.ms > 0 else "no step")
        print_row([*cells, f"{row.converting_ms:.3f} ms" if row.converting_ms else "none"])


def print_missing(cases: list[Case]) -> None:
    print()
    for reason, kinds in LEFT_OUT.items():
        print(f"Left out ({reason}): {', '.join(kinds)}")
    known = {case.kind for case in cases}.union(*LEFT_OUT.values())
    documented = re.findall(r"^## (\w+)$", (ROOT / "docs/layers.md").read_text(), re.MULTILINE)
    if missing := [kind for kind in documented if kind not in known]:
        print(f"In the manual, but with no case here: {', '.join(missing)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("types", nargs="*", help="default: all")
    parser.add_argument(
        "--bin", type=Path, default=ROOT / "build/bin", help="holds mini_time and mini_check"
    )
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--precision", choices=["bf16", "fp16", "fp32"], default="bf16")
    parser.add_argument(
        "--bandwidth",
        type=float,
        default=3000,
        help="in GB/s; default: 3000, at which an H100 copies",
    )
    parser.add_argument(
        "--shrink",
        type=int,
        default=1,
        metavar="N",
        help="make blobs about N times smaller, for a trial",
    )
    parser.add_argument(
        "--jobs",
        type=int,
        default=12,
        help="processes that first compile the kernels, in about 4 GiB of the card each; "
        "0 if they are cached; default: 12",
    )
    args = parser.parse_args()
    if args.shrink < 1 or args.bandwidth <= 0:
        parser.error("--shrink and --bandwidth must be positive")
    cases = all_cases(args.shrink)
    if unknown := set(args.types) - {case.kind for case in cases}:
        parser.error(f"there is no case for {', '.join(sorted(unknown))}")

    with tempfile.TemporaryDirectory() as folder:
        sweep = Sweep(
            args, Path(folder), [c for c in cases if c.kind in args.types or not args.types]
        )
        if args.device == "gpu" and args.jobs > 0:
            sweep.fill_cache()
        rows = [row for group in sweep.groups(BYTES_IN_A_NET) for row in sweep.measure(group)]
    print_table(rows, args.bandwidth)
    if not args.types:
        print_missing(cases)
    if sweep.failed:
        sys.exit(
            "Not timed, since mini_time failed:\n"
            + "\n".join(f"  {case.title()} {list(case.bottoms[0].shape)}" for case in sweep.failed)
        )


if __name__ == "__main__":
    main()
