"""The dependencies of a wheel, which differ with MINI_CUDA. pyproject.toml names this module."""

import os
import re
import subprocess
from collections.abc import Mapping
from typing import Any


def nvidia_wheels() -> list[str]:
    """Those of the CUDA version that nvcc builds for."""
    nvcc = os.environ.get("CUDACXX", "nvcc")
    text = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=True).stdout
    major, minor = re.findall(r"release (\d+)\.(\d+)", text)[0]
    suffix = "-cu12" if major == "12" else ""
    toolkit = [
        f"nvidia-{name}{suffix}~={major}.{minor}"
        for name in ("cuda-runtime", "cuda-nvrtc", "cublas")
    ]
    return [*toolkit, f"nvidia-cudnn-cu{major}~=9.19", f"nvidia-nccl-cu{major}"]


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, Any]:
    for_gpu = nvidia_wheels() if os.environ.get("MINI_CUDA") == "ON" else []
    return {"dependencies": [*settings["always"], *for_gpu]}
