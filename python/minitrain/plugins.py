"""Custom layers in C++."""

import fcntl
import hashlib
import os
import pathlib
import shutil
import subprocess

from . import _core
from .errors import refuse
from .settings import Path

# It has bin/, include/, lib/ and share/. Give it to CMake as CMAKE_PREFIX_PATH.
PREFIX = pathlib.Path(_core.__file__).absolute().parent

PROJECT = """cmake_minimum_required(VERSION 3.22)
project(layer CXX)
find_package(minitrain REQUIRED)
mini_add_plugin(layer ${HOW} layer.cpp)
"""


def load_plugin(path: Path) -> list[str]:
    """Loads a library of layers that `mini_add_plugin` has built, and gives their types."""
    return _core.load_plugin(os.fspath(path))


def digest(*parts: bytes) -> str:
    return hashlib.sha256(b"\0".join(parts)).hexdigest()[:24]


def build(source: pathlib.Path, folder: pathlib.Path) -> None:
    """CMake's own record of the headers decides whether there is anything to do."""
    host_only = shutil.which(os.environ.get("CUDACXX", "nvcc")) is None
    configure = [
        *("-S", str(folder), "-B", str(folder / "build")),
        *(f"-Dminitrain_DIR={PREFIX}/lib/cmake/minitrain", f"-DHOW={'HOST_ONLY' * host_only}"),
    ]
    if not (folder / "CMakeLists.txt").exists():
        # nvcc gives the names of its files to a shell, so the user's stays off its command line.
        (folder / "layer.cpp").write_bytes(b'#include "%s"\n' % bytes(source))
        (folder / "CMakeLists.txt").write_text(PROJECT)
    for arguments in (configure, ["--build", str(folder / "build")]):
        done = subprocess.run(
            ["cmake", *arguments], capture_output=True, text=True, errors="replace"
        )
        if done.returncode != 0:
            message = f"{source} does not compile:\n{done.stdout}{done.stderr}".rstrip()
            refuse(message, "docs/custom-layers.md shows how to write a layer", "layer-invalid")


def load_layer(source: Path) -> list[str]:
    """Compiles a C++ file of custom layers, loads it, and gives their types.

    It needs CMake and a C++ compiler. The result is kept in ~/.cache/minitrain/layers.
    """
    path = pathlib.Path(source).resolve()
    if not path.is_file():
        refuse(f"there is no file {source}", "give the layer's .cpp file", "file-missing")
    if {'"', "\n"} & set(str(path)):
        refuse(f"C++ cannot include a file named {path}", "remove its quote or line break")
    if shutil.which("cmake") is None:
        refuse("load_layer() needs cmake", "pip install cmake", "file-missing")
    cache = pathlib.Path(os.environ.get("XDG_CACHE_HOME") or pathlib.Path.home() / ".cache")
    key = digest(bytes(PREFIX), _core.version.encode(), bytes(path), path.read_bytes())
    folder = cache / "minitrain/layers" / key
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        build(path, folder)

        # A library that is loaded again under one name would silently stay the old one.
        built = folder / "build/liblayer.so"
        objects = sorted(folder.glob("build/CMakeFiles/layer.dir/**/*.o"))  # linking may vary
        library = folder / f"{digest(*(part.read_bytes() for part in objects))}.so"
        if not library.exists():
            pathlib.Path(shutil.copy(built, folder / "copy")).rename(library)
    return load_plugin(library)
