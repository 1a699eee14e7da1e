"""Seconds for one YOLO11n forward pass at 640x480 in ONNX Runtime. Runs in an environment of its own.

Usage: yolo_peer.py MODEL.onnx THREADS. If the file is missing, it is made with random weights.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime


def export(path):
    import torch
    from ultralytics.nn.tasks import DetectionModel

    network = DetectionModel("yolo11n.yaml", verbose=False).eval().fuse(verbose=False)
    network.model[-1].export, network.model[-1].format = True, "onnx"
    for module in network.modules():
        module.forward = getattr(module, "forward_split", module.forward)  # as its own exporter does
    torch.onnx.export(network, torch.rand(1, 3, 480, 640), path, dynamo=False, opset_version=17)


if __name__ == "__main__":
    model, options = Path(sys.argv[1]), onnxruntime.SessionOptions()
    if not model.exists():
        export(model)
    options.intra_op_num_threads = int(sys.argv[2])
    session = onnxruntime.InferenceSession(model, options)
    picture = {session.get_inputs()[0].name: np.random.default_rng(0).random((1, 3, 480, 640), np.float32)}
    seconds = []
    for _ in range(80):
        start = time.perf_counter()
        session.run(None, picture)
        seconds.append(time.perf_counter() - start)
    print(statistics.median(seconds))
