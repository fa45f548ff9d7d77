"""`doctor`: what is installed, what is missing, and how to mend it."""

from __future__ import annotations

import importlib
import platform
from dataclasses import asdict, dataclass
from importlib import metadata
from typing import Any

from trtdebug import __version__
from trtdebug.errors import SetupError
from trtdebug.files import cache_folder
from trtdebug.report import Report, Table
from trtdebug.runners.telemetry import switch_off_telemetry
from trtdebug.runners.tensorrt.api import TOO_OLD_FIX, load_tensorrt
from trtdebug.runners.tensorrt.driver import gpu_present
from trtdebug.runners.tensorrt.jetson import Jetson, find_jetson

# Each module, with the package that brings it.
_LIBRARIES = {
    "numpy": "numpy",
    "onnx": "onnx",
    "onnxruntime": "onnxruntime",
    "cv2": "opencv-python-headless",
    "PIL": "pillow",
}
_SYSTEM_PACKAGES = "in a venv made with --system-site-packages"


@dataclass
class _Problem:
    what: str
    problem: str
    fix: str


def doctor() -> Report:
    """`data["problems"]` lists what keeps engines from running here. It is empty when all is well."""
    switch_off_telemetry()
    report, jetson = Report("doctor", "ready to build and run engines"), find_jetson()
    # Each check adds the versions that it finds, and returns its problems.
    versions: dict[str, Any] = {"trtdebug": __version__, "python": platform.python_version()}
    broken_libraries = _check_libraries(jetson, versions)
    problems = broken_libraries + _check_tensorrt(jetson, versions, report)
    if "numpy" in versions:  # our CUDA module cannot be imported without it
        problems += _check_gpu(jetson, versions)
    if jetson is not None:
        versions["jetson"] = f"{jetson.board}, L4T {jetson.l4t}, JetPack {jetson.jetpack}"
    versions["cache"] = str(cache_folder())
    if broken_libraries:
        report.summary = "the installation is broken"
    elif problems:
        report.summary = "engines cannot run here; forecasts, diagnose, diff and dump work"
    report.ready = not problems
    report.data.update(versions=versions, problems=[asdict(problem) for problem in problems])
    report.tables.append(Table("", [], [[name, str(version)] for name, version in versions.items()]))
    report.tables.append(_problem_table(problems))
    report.note(*_opencv_remarks(jetson))
    return report


def _problem_table(problems: list[_Problem]) -> Table:
    rows = []
    for problem in problems:
        rows += [[problem.what, problem.problem], ["", problem.fix]]
    return Table("to mend", [], rows)


def _check_libraries(jetson: Jetson | None, versions: dict[str, Any]) -> list[_Problem]:
    problems = []
    for module, package in _LIBRARIES.items():
        try:
            versions[module] = importlib.import_module(module).__version__
        except Exception as error:  # a binary built for another NumPy raises all sorts
            fix = f"pip install --force-reinstall {package}"
            if jetson is not None and module == "cv2":
                fix = f"use JetPack's own, {_SYSTEM_PACKAGES} and NumPy 1"
            problems.append(_Problem(module, f"does not load: {error}", fix))
    return problems


def _check_tensorrt(jetson: Jetson | None, versions: dict[str, Any], report: Report) -> list[_Problem]:
    try:
        trt = load_tensorrt()
    except SetupError as error:
        if error.fix == TOO_OLD_FIX:  # installing it again would not help
            fix = error.fix
        elif jetson is not None:
            fix = f"sudo apt install python3-libnvinfer, and run trtdebug {_SYSTEM_PACKAGES}"
        else:
            fix = "pip install tensorrt, or on an RTX GPU: pip install tensorrt-rtx"
        return [_Problem("tensorrt", error.message, fix)]
    report.backend = trt.backend
    versions[trt.backend] = trt.version
    return []


def _check_gpu(jetson: Jetson | None, versions: dict[str, Any]) -> list[_Problem]:
    from trtdebug.runners.tensorrt.cuda import open_gpu

    try:
        gpu = open_gpu()
    except SetupError as error:
        fix = "install NVIDIA's driver; in Docker, pass --gpus all (on a Jetson, --runtime nvidia)"
        if (jetson or gpu_present()) and isinstance(error.__cause__, ImportError):
            fix = "it compiles against CUDA: PATH=/usr/local/cuda/bin:$PATH pip install pycuda"
        return [_Problem("gpu", error.message, fix)]
    major, minor = gpu.capability
    versions["gpu"] = f"{gpu.name}, compute capability {major}.{minor}, {gpu.memory / 2**30:.0f} GiB"
    cuda = gpu.driver.get_driver_version()  # 12040 is 12.4
    versions["driver"] = f"for CUDA {cuda // 1000}.{cuda % 1000 // 10}"
    return []


def _opencv_remarks(jetson: Jetson | None) -> list[str]:
    names = {str(package.metadata["Name"]).lower().replace("_", "-") for package in metadata.distributions()}
    wheels = sorted(name for name in names if name.startswith(("opencv-python", "opencv-contrib-python")))
    if len(wheels) > 1:
        return [f"{' and '.join(wheels)} overwrite each other's cv2: keep one"]
    if wheels and jetson is not None:
        return [f"{wheels[0]} hides JetPack's OpenCV, which has GStreamer: pip uninstall {wheels[0]}"]
    return []
