"""Fills a working directory for mini_fuzz from this project's models, tests and tools.

usage: make_seeds.py BIN FOLDER
"""

import contextlib
import gzip
import json
import math
import re
import struct
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/peers"))
from layer_examples import layer_examples  # noqa: E402

LISTS = [
    "a b.JPG 0\nsub/café.png 12\n",
    "Photos of 2024\n\nimage\tclass\na.png\t\tsea lion\nsub\\b.jpeg\tant\n# the end\n",
    'sep=;\nDatei;Klasse\n"a;b.png";1,0;;\n;;;\nc.png;2\n',
    ",path,label,width\n0,a.png,0,640\n1,'b.png',true,480\n",
]
TABLES = [
    'file,x,y\n"a,""b"".png",1.5,-2\ncafé.png,0.25,1e3\nfile,x,y\n',
    "Points\nfile;x;y\na.png;1,5;−2\nb.png;1.000;1E+03\n",
    "x\tfile\ty\n1,5\ta.png\t-2\n",
    "file x y\na b.png 1.5 -2\nc.png  .25  +1000\n",
    "a.png|1|0\nb.png|0|1\n",
]
NET = """
layer { name: 'in' type: 'DummyData' top: 'x' top: 'label'
        dummy_data_param { shape { dim: [2, 2, 3, 3] } shape { dim: 2 } } }
layer { name: 'conv' type: 'Convolution' bottom: 'x' top: 'y'
        convolution_param { num_output: 2 kernel_size: 2 weight_filler { type: 'xavier' } } }
layer { name: 'norm' type: 'BatchNorm' bottom: 'y' top: 'y' }
layer { name: 'scale' type: 'Scale' bottom: 'y' top: 'y' scale_param { bias_term: true } }
layer { name: 'relu' type: 'ReLU' bottom: 'y' top: 'y' }
layer { name: 'score' type: 'InnerProduct' bottom: 'y' top: 'z'
        inner_product_param { num_output: 2 } }
layer { name: 'loss' type: 'SoftmaxWithLoss' bottom: 'z' bottom: 'label' top: 'loss' }
"""
OLD_NET = """
input: 'x' input_dim: 1 input_dim: 2 input_dim: 4 input_dim: 4
layers { name: 'a' type: INNER_PRODUCT bottom: 'x' top: 'y' blobs_lr: 1 weight_decay: 0 param: 'w'
         inner_product_param { num_output: 3 } }
"""


def as_saved(texts):
    for text in texts:
        yield text.encode()
        yield text.replace("\n", "\r\n").encode("utf-16")
        yield text.encode("cp1252", "replace")


def arrays():
    for kind in ["<f4", ">f8", "<f2", "|u1", "|b1", ">i2", "<i8"]:
        for version, size, order in [(1, "<H", False), (2, "<I", True)]:
            header = repr({"descr": kind, "fortran_order": order, "shape": (2, 3)}).encode()
            start = b"\x93NUMPY" + bytes([version, 0]) + struct.pack(size, len(header))
            yield start + header + bytes(range(6 * int(kind[2])))


def idx_files():
    for kind, size in [(8, 1), (9, 1), (11, 2), (12, 4), (13, 4), (14, 8)]:
        for dims in [(6,), (1, 2, 3)]:
            plain = struct.pack(f">4B{len(dims)}I", 0, 0, kind, len(dims), *dims) + bytes(6 * size)
            yield from (plain, gzip.compress(plain))


def with_each_option(layer, schema):
    """The layer, and for each number or flag that its first block leaves out, one that has it."""
    yield layer
    block = re.search(r"(\w+_param) \{", layer)
    message = block and re.search(rf"(\w+) {block[1]} =", schema)
    body = message and re.search(rf"^message {message[1]} \{{.*?^\}}", schema, re.M | re.S)
    for field in re.findall(r"(?:int\d\d|float|bool) (\w+) =", body[0] if body else ""):
        if f" {field}:" not in layer:
            yield layer.replace(block[0], f"{block[0]} {field}: 1", 1)


def at_the_edges(layer):
    """With all of its numbers large at once, which mutations take long to reach."""
    for edge in ["2147483647", "4294967295", "-2147483648"]:
        yield re.sub(r"(?<=[ \[])-?[\d.]+", edge, layer)


def prototxts():
    yield from (NET.encode(), OLD_NET.encode("utf-16"), OLD_NET.encode())
    for path in sorted(ROOT.glob("models/**/*.prototxt")):
        yield re.sub(r'source: "[^"]*"', 'source: "lmdb"', path.read_text()).encode()
    schema = "".join(path.read_text() for path in sorted(ROOT.glob("proto/*.proto")))
    for kind, options, shapes, tops in layer_examples():
        layer = f"type: '{kind}' {options}"
        inputs = "".join(
            f"input: 'x{i}' input_shape {{ dim: {dims} }}\n" for i, dims in enumerate(shapes)
        )
        ports = [f"bottom: 'x{i}'" for i in range(len(shapes))]
        ports += [f"top: 'y{i}' loss_weight: 1" for i in range(tops)]
        texts = list(with_each_option(re.sub(r"loss_weight: \d", "", layer), schema))
        for text in dict.fromkeys(texts + [edge for one in texts for edge in at_the_edges(one)]):
            yield f"force_backward: true {inputs}layer {{ {' '.join(ports)} {text} }}\n".encode()


def tokenizers():
    vocabulary = {token: i for i, token in enumerate([*"abcs'12<>ĠĊÃ©", "ab", "Ġab", "abc"])}
    added = [{"id": 16, "content": "<s>", "special": True, "lstrip": True}]
    level = {"type": "ByteLevel", "use_regex": True}
    split = {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": r" ?\p{L}+|\s+"}}
    several = {"type": "Sequence", "pretokenizers": [{"type": "Digits"}, split, level]}
    for steps, merges in ((level, ["a b", "Ġ ab"]), (several, [["a", "b"], ["ab", "c"]])):
        model = {"type": "BPE", "vocab": vocabulary, "merges": merges}
        whole = {"added_tokens": added, "pre_tokenizer": steps, "model": model}
        yield json.dumps(whole, ensure_ascii=False).encode()


def exports(run, work):
    """Of each layer's examples, but for those that have no ONNX form."""
    for kind, options, shapes, tops in layer_examples():
        inputs = (f"input: 'x{i}' input_shape {{ dim: {dims} }} " for i, dims in enumerate(shapes))
        ports = [f"bottom: 'x{i}'" for i in range(len(shapes))] + [
            f"top: 'y{i}'" for i in range(tops)
        ]
        layer = f"layer {{ name: 'it' type: '{kind}' {' '.join(ports)} {options} }}"
        (work / "one.prototxt").write_text("".join(inputs) + layer)
        given = ""
        for i, dims in enumerate(shapes):
            header = (
                str({"descr": "<f4", "fortran_order": False, "shape": tuple(dims)}).ljust(117)
                + "\n"
            )
            ones = struct.pack("<f", 1) * math.prod(dims)
            (work / f"x{i}.npy").write_bytes(b"\x93NUMPY\1\0v\0" + header.encode() + ones)
            given += f" --input x{i}=x{i}.npy"
        with contextlib.suppress(subprocess.CalledProcessError):
            run("mini_run", f"--model one.prototxt --out one --save-weights one.caffemodel{given}")
            run("mini_export", "--model one.prototxt --weights one.caffemodel --out one.onnx")
            yield (work / "one.onnx").read_bytes()


def dictionary():
    schema = "".join(path.read_text() for path in ROOT.glob("proto/*.proto"))
    words = {f" {name}: " for name in re.findall(r"(?:optional|repeated) [\w.]+ (\w+) =", schema)}
    words |= set(re.findall(r"^\s+([A-Z][A-Z_0-9]+) =", schema, re.M))
    for path in ROOT.glob("layers/**/*.cpp"):
        words |= set(re.findall(r'MINI_REGISTER_LAYER\("(\w+)"', path.read_text()))
    return "".join(f'"{word}"\n' for word in sorted(words))


def main(tools, work):
    def run(tool, arguments):
        subprocess.run(
            [tools / tool, *arguments.split()], cwd=work, check=True, capture_output=True
        )

    work.mkdir(parents=True, exist_ok=True)
    (work / "net.prototxt").write_text(NET)
    (work / "solver.prototxt").write_text(
        "net: 'net.prototxt' base_lr: 0.1 lr_policy: 'fixed' max_iter: 1 snapshot_prefix: 'run'"
    )
    run("mini_train", "--solver solver.prototxt --device cpu --seed 1 --trace reference.trace")
    named = "--set snapshot_format=SAFETENSORS --set snapshot_prefix=named"
    run("mini_train", f"--solver solver.prototxt --device cpu --seed 1 {named}")
    if not (work / "lmdb").exists():
        (work / "idx").write_bytes(struct.pack(">4B3I", 0, 0, 8, 3, 1, 28, 28) + bytes(28 * 28))
        run("mini_data", "idx --images idx --out lmdb")
    run("mini_data", "inspect lmdb --sheet image.png")
    (work / "images.txt").write_text("image.png 0\n")
    (work / "prototxt.dict").write_text(dictionary())

    trace = (work / "reference.trace").read_bytes().splitlines(keepends=True)
    seeds = {
        "list": as_saved(LISTS),
        "csv": as_saved(TABLES),
        "npy": arrays(),
        "idx": idx_files(),
        "trace": [b"".join(trace[:2]), b"".join(trace[:1] + trace[-3:])],
        "prototxt": prototxts(),
        "weights": [(work / "run_iter_1.caffemodel").read_bytes()],
        "safetensors": [path.read_bytes() for path in work.glob("named_iter_1.*")],
        "tokenizer": tokenizers(),
        "onnx": exports(run, work),
    }
    for target, files in seeds.items():
        folder = work / "corpus" / target
        folder.mkdir(parents=True, exist_ok=True)
        for number, content in enumerate(files):
            (folder / f"seed{number}").write_bytes(content)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
