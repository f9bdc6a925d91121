#!/usr/bin/env python3
"""Composes scenes from Fashion-MNIST, and writes them to OUT/images and their masks to OUT/masks.

A scene has a few garments on a noisy ground. In its mask the ground is 0, and a garment is its
class plus 1.
"""

import argparse
import gzip
import os
import random
import struct
import zlib
from pathlib import Path

CLASSES = [
    "ground",
    "t-shirt",
    "trousers",
    "pullover",
    "dress",
    "coat",
    "sandal",
    "shirt",
    "sneaker",
    "bag",
    "boot",
]
GARMENT = 28  # pixels on a side
FAINTEST = 24  # a darker pixel is not part of its garment


def png(side: int, pixels: bytearray) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = b"".join(b"\0" + pixels[y * side : (y + 1) * side] for y in range(side))
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        map(chunk, [header, b"IDAT" + zlib.compress(rows), b"IEND"])
    )


def scene(side: int, garments: list[tuple[bytes, int]], draws: random.Random) -> list[bytearray]:
    ground = draws.randrange(40)
    image = bytearray(ground + noise // 8 for noise in draws.randbytes(side * side))
    mask = bytearray(side * side)
    for pixels, label in garments:
        top, left = (draws.randrange(side - GARMENT + 1) for _ in range(2))
        for i, value in enumerate(pixels):
            if value >= FAINTEST:
                at = (top + i // GARMENT) * side + left + i % GARMENT
                image[at], mask[at] = value, label + 1
    return [image, mask]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--count", type=int, default=4000, help="default: 4000")
    parser.add_argument("--side", type=int, default=64, help="in pixels; default: 64")
    usual = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
    parser.add_argument("--fashion", type=Path, default=usual, help=f"default: {usual}")
    args = parser.parse_args()
    if args.side < GARMENT or args.count < 1:
        parser.error(f"--side must be {GARMENT} or more, and --count 1 or more")
    if args.out.exists():
        parser.error(f"{args.out} exists already")
    try:
        images = gzip.decompress((args.fashion / "train-images-idx3-ubyte.gz").read_bytes())[16:]
        labels = gzip.decompress((args.fashion / "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    except OSError as error:
        parser.error(f"cannot read Fashion-MNIST: {error}")

    folders = [args.out / "images", args.out / "masks"]
    for folder in folders:
        folder.mkdir(parents=True)
    (args.out / "classes.txt").write_text("\n".join(CLASSES) + "\n")
    draws = random.Random(0)
    each = max(3 * args.side**2 // 64**2, 1)
    for number in range(args.count):
        picks = [(number * each + k) % len(labels) for k in range(each)]
        garments = [(images[i * GARMENT**2 : (i + 1) * GARMENT**2], labels[i]) for i in picks]
        for folder, pixels in zip(folders, scene(args.side, garments, draws), strict=True):
            (folder / f"{number:05}.png").write_bytes(png(args.side, pixels))


if __name__ == "__main__":
    main()
