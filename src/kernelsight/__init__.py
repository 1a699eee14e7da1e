"""Vehicle detection on a CPU, built on multiple kernel learning."""

from importlib import import_module
from pathlib import Path
from typing import Any

from kernelsight.compile_cache import prepare_cache

__version__ = "0.1.0"

prepare_cache(Path(__file__).parent)

# Names load on first use, so that the command line starts without Numba or scikit-learn.
_MODULE_OF = {
    "AerialDetector": "aerial.detector",
    "AerialModel": "aerial.model",
    "CascadeClassifier": "learning.cascade",
    "Descriptors": "features.descriptors",
    "Detections": "detections",
    "Frame": "frame",
    "FrameResult": "detections",
    "GMKLClassifier": "learning.gmkl",
    "GentleBoostClassifier": "learning.boosting",
    "GeometricBlur": "features.geometric_blur",
    "HOG": "features.hog",
    "Haar": "features.haar",
    "IncrementalMKLClassifier": "learning.incremental",
    "InputError": "errors",
    "InputWarning": "errors",
    "Kernel": "learning.kernels",
    "PHOG": "features.phog",
    "PHOW": "features.phow",
    "SimpleMKLClassifier": "learning.simple_mkl",
    "SimpleMKLRegressor": "learning.simple_mkl",
    "dense_sift": "features.sift",
    "Adaptation": "traffic.settings",
    "TrafficDetector": "traffic.detector",
    "Tracker": "analysis.tracking",
    "track": "analysis.tracking",
    "count": "analysis.counting",
    "Line": "analysis.crossings",
    "Run": "io.run",
    "train_traffic": "traffic.training",
    "detect_into": "jobs.camera",
    "detect_batch": "jobs.batch",
    "evaluate": "analysis.evaluation",
    "export_run": "report.export",
    "kernel_family": "learning.kernels",
    "load_estimator": "io.estimators",
    "read_boxes": "io.boxes",
    "read_frames": "io.frames",
    "save_estimator": "io.estimators",
    "train_aerial": "aerial.training",
    "write_report": "report.run_page",
    "write_run": "io.run_writer",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
