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
from pathlib import Path
from typing import NamedTuple

from benchmark import ROOT, print_header, print_row, run
from sweep_cases import LEFT_OUT, Blob, Case, Shape, all_cases

# Starting mini_time takes over a second, so cases share a net until their blobs add up to this.
BYTES_IN_A_NET = 20 * 2**30
BYTES_WHILE_COMPILING = 3 * 2**30
MOST_RETRIES = 12


class Row(NamedTuple):
    case: Case
    direction: str
    bytes: int
    ms: float
    converting_ms: float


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
