"""The examples that the built-in layers register, read from their sources."""

import re
from pathlib import Path

LAYERS = Path(__file__).resolve().parents[2] / "layers"
REGISTRATION = re.compile(r'^MINI_REGISTER_LAYER\("(\w+)".*?\);$', re.M | re.S)
EXAMPLE = re.compile(r'\.example\(\s*"([^"]*)",\s*\{([\d\s,{}]*)\}(?:,\s*(\d+))?\)')


def layer_examples():
    """Each one's type, options, bottoms' shapes and count of tops."""
    for path in sorted(LAYERS.glob("**/*.cpp")):
        for layer in REGISTRATION.finditer(re.sub(r'"\s+"', "", path.read_text())):
            for options, bottoms, tops in EXAMPLE.findall(layer[0]):
                shapes = [
                    [int(size) for size in dims.split(",")]
                    for dims in re.findall(r"\{([\d\s,]+)\}", bottoms)
                ]
                yield layer[1], options, shapes, int(tops or 1)
