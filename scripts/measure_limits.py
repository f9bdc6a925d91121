"""Prints the tables of docs/limits.md: the cost of refusals, and how time and heap grow.

usage: measure_limits.py BIN [refusals] [layers] [records]
"""

import multiprocessing
import os
import re
import struct
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
INPUT = "layer { name: 'in' type: 'DummyData' top: 'x' dummy_data_param { shape { dim: %s } } }\n"
LOSS = "layer { name: 'loss' type: 'Reduction' bottom: 'x' top: 'loss' loss_weight: 1 }\n"
SOLVER = "net: 'net' base_lr: 0 lr_policy: 'fixed' snapshot_prefix: 'run' max_iter: %d"


@dataclass
class Cost:
    seconds: float  # of the processor, in user and system mode
    resident: float  # the peak in MiB, with the pages of mapped files
    heap: float  # the peak of anonymous memory in MiB, sampled every 2 ms
    code: str


def run(command: str) -> Cost:
    with open("log", "w") as log:
        child = subprocess.Popen(command.split(), stdout=log, stderr=log)
    heap = 0
    while not (ended := os.wait4(child.pid, os.WNOHANG))[0]:
        found = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
        heap = max(heap, int(found[1]) if found else 0)
        time.sleep(0.002)
    child.returncode = ended[1]
    error = re.search(r"error\[(.*?)\]", Path("log").read_text(errors="replace"))
    usage = ended[2]
    code = error[1] if error else f"status {ended[1]}"
    return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, heap / 1024, code)


def write(name: str, content: str | bytes, size: int = 0) -> None:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    if size:
        os.truncate(name, size)


def png(side: int, pixels: bytes, colour: bool = False) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = chunk(b"IHDR" + struct.pack(">2I5B", side, side, 8, 2 if colour else 0, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT" + zlib.compress(pixels)) + chunk(b"IEND")


def write_npy(name: str, shape: tuple[int, int]) -> None:
    header = repr({"descr": "|u1", "fortran_order": False, "shape": shape}).encode()
    start = b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header
    write(name, start, len(start) + shape[0] * shape[1])


def tower(layers: int, shape: str = "[1, 2, 4, 4]") -> str:
    """Convolution, BatchNorm, Scale and ReLU, over and over."""
    kinds = [
        "'Convolution' convolution_param { num_output: 2 kernel_size: 1 }",
        "'BatchNorm'",
        "'Scale' scale_param { bias_term: true }",
        "'ReLU'",
    ]
    body = "".join(
        f"layer {{ name: 'l{i}' bottom: 'x' top: 'x' type: {kinds[i % 4]} }}\n"
        for i in range(layers - 2)
    )
    return INPUT % shape + body + LOSS


def many_losses(layer: str, count: int) -> str:
    """Layers of 10,000 tops, each of which takes three steps for its loss weight."""
    tops = [
        "".join(f"top: 'y{k}_{i}' loss_weight: 1 " for i in range(10_000)) for k in range(count)
    ]
    return tower(3, "[10000, 1, 1, 1]") + "".join(f"layer {{ {top}{layer} }}\n" for top in tops)


def refusals() -> None:
    net = "mini_check --phase TRAIN --model file"
    weights = "mini_check --model net --weights file"
    write("net", tower(6))
    write("images/a/huge.png", png(16385, bytes(MIB)))
    each = "bottom: 'x' " * 10_000
    convolve = each + "type: 'Convolution' convolution_param { num_output: 1 kernel_size: 1 }"
    cut = "bottom: 'x' type: 'Slice' slice_param { axis: 0 }"
    cases: list[tuple[str, Callable[[], None], str]] = [
        ("weights of 2 GiB", lambda: write("file", "", 2048 * MIB), weights),
        ("an endless stream", lambda: None, "mini_check --model /dev/zero"),
        ("a prototxt of 1 GiB", lambda: write("file", "", 1024 * MIB), net),
        ("a line of 1.9 GiB", lambda: write("file", "a", 1950 * MIB), "mini_data list file out"),
        ("a million nested blocks", lambda: write("file", "layer {" * 10**6), net),
        ("20,001 layers", lambda: write("file", tower(20_001)), net),
        ("4 million fields", lambda: write("file", "layer {" + "param{}" * 4_000_000 + "}"), net),
        ("400,000 bottoms", lambda: write("file", "layer {" + "bottom:'x'" * 400_000 + "}"), net),
        ("300,000 tops", lambda: write("file", many_losses(cut, 30)), net),
        ("40,000 layers by their bottoms", lambda: write("file", many_losses(convolve, 4)), net),
        ("270,000 steps", lambda: write("file", many_losses(cut, 9)), net),
        ("10 million stored layers", lambda: write("file", b"\xa2\x06\0" * 10**7), weights),
        ("the same in 1.9 GiB", lambda: write("file", b"\xa2\x06\0" * 10**7, 1950 * MIB), weights),
        ("a blob of 2^38 elements", lambda: write("file", tower(6, f"[1, 2, {1 << 37}, 1]")), net),
        ("a blob of 500,000 axes", lambda: write("file", tower(6, str([1] * 500_000))), net),
        ("an image of 16385x16385", lambda: None, "mini_data folders images out --val-share 0"),
        (
            "a record of 2^30 values",
            lambda: write_npy("file", (1, 1 << 30)),
            "mini_data npy file out",
        ),
    ]
    print("| input | error | seconds | MiB |\n| --- | --- | --- | --- |")
    for name, prepare, command in cases:
        writer = multiprocessing.get_context("fork").Process(target=prepare)
        writer.start()  # a tool would inherit this process's peak of memory
        writer.join()
        cost = run(command)
        print(f"| {name} | `{cost.code}` | {cost.seconds:.2f} | {cost.resident:.0f} |")


def compare(name: str, small: int, measure: Callable[[int], Cost]) -> None:
    a, b = measure(small), measure(10 * small)
    if a.code != "status 0" or b.code != "status 0":
        sys.exit(f"{name}: {Path('log').read_text(errors='replace')[-1000:]}")
    each = (b.heap - a.heap) * MIB / (9 * small)
    print(
        f"| {name} | {small:,} | {a.seconds:.2f}, {b.seconds:.2f} | {b.seconds / a.seconds:.1f} "
        f"| {a.heap:.0f}, {b.heap:.0f} | {each:,.0f} |"
    )


def layers() -> None:
    def on_tower(command: str, shape: str = "[1, 2, 4, 4]") -> Callable[[int], Cost]:
        def measure(count: int) -> Cost:
            write("net", tower(count, shape))
            return run(command)

        return measure

    write("solver", SOLVER % 2)
    check = "mini_check --solver solver"
    compare("layers: check", 2000, on_tower(check))
    compare("layers: check, with blobs of 8 MiB", 2000, on_tower(check, "[1, 2, 1024, 1024]"))
    compare("layers: train and save", 2000, on_tower("mini_train --solver solver --device cpu"))


def records() -> None:
    def from_array(count: int) -> Cost:
        write_npy("array", (count, 1024))
        return run(f"mini_data npy array set{count} --val-share 0")

    def from_list(count: int) -> Cost:
        write("list", "".join(f"some_class/an_image_file.png {i % 10}\n" for i in range(count)))
        return run(f"mini_data list list listed{count}")

    def train(count: int) -> Cost:
        data = f"data_param {{ source: 'set{count}/train_lmdb' batch_size: 100 }}"
        write("net", f"layer {{ name: 'data' type: 'Data' top: 'x' {data} }}\n" + LOSS)
        write("solver", SOLVER % (count // 100))
        return run("mini_train --solver solver --device cpu")

    write("some_class/an_image_file.png", png(16, bytes(17 * 16)))
    compare("records: convert an array", 50_000, from_array)
    compare("records: convert a list", 50_000, from_list)
    compare("records: inspect", 50_000, lambda count: run(f"mini_data inspect set{count}"))
    compare("records: train one epoch", 50_000, train)


def main() -> None:
    os.environ["PATH"] = f"{Path(sys.argv[1]).resolve()}{os.pathsep}{os.environ['PATH']}"
    os.environ["OMP_NUM_THREADS"] = "1"
    wanted = sys.argv[2:] or ["refusals", "layers", "records"]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if "refusals" in wanted:
            refusals()
        print("\n| work | N | seconds at N, 10 N | ratio | heap in MiB | bytes for each |")
        print("| --- " * 6 + "|")
        for part in (layers, records):
            if part.__name__ in wanted:
                part()


if __name__ == "__main__":
    main()
