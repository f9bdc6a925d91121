"""SSD nets with trained weights against OpenCV 4, from mini_run and from their ONNX exports.

python detectors.py BIN NET.prototxt WEIGHTS.caffemodel MEAN SCALE PHOTO...
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime

LEAST_SCORE = 0.05  # below it, a rounding may decide which of two overlapping boxes stays


def best(rows):
    rows = rows.reshape(-1, 7)
    rows = rows[rows[:, 2] > LEAST_SCORE]
    return rows[np.lexsort((-rows[:, 2], rows[:, 0]))]


def main(tools, net, weights, mean, scale, *photos):
    images = [cv2.imread(photo) for photo in photos]
    means = [float(number) for number in mean.split(",")]
    batch = cv2.dnn.blobFromImages(images, float(scale), (300, 300), means)
    peer = cv2.dnn.readNetFromCaffe(net, weights)
    expected = []
    for number, image in enumerate(batch):
        peer.setInput(image[None])
        expected.append(best(peer.forward()) + np.eye(7)[0] * number)
    expected = np.concatenate(expected)

    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/data.npy", batch)
        files = ["--model", net, "--weights", weights]
        run = [Path(tools, "mini_run"), *files, "--input", f"data={folder}/data.npy"]
        subprocess.run([*run, "--precision", "fp32", "--out", folder], check=True)
        export = [Path(tools, "mini_export"), *files, "--out", f"{folder}/net.onnx"]
        subprocess.run([*export, "--shape", "data=1,3,300,300"], check=True)
        session = onnxruntime.InferenceSession(f"{folder}/net.onnx")
        found = {"mini_run": np.load(f"{folder}/detection_out.npy")}
        found["ONNX Runtime"] = session.run(None, {"data": batch})[0]
        again = f"{folder}/again"
        subprocess.run([Path(tools, "mini_import"), export[-1], "--out", again], check=True)
        run[1:5] = (
            "--model",
            f"{again}/deploy.prototxt",
            "--weights",
            f"{again}/weights.safetensors",
        )
        subprocess.run([*run, "--precision", "fp32", "--out", again], check=True)
        found["imported again"] = np.load(f"{again}/detection_out.npy")
    for name, rows in found.items():
        error = np.abs(best(rows) - expected).max()
        print(f"{name}: {len(expected)} boxes in {len(photos)} photographs, within {error:.1g}")
        assert error < 1e-4


if __name__ == "__main__":
    main(*sys.argv[1:])
