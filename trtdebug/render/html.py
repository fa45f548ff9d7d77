"""A report as one page that needs no script and fetches nothing."""

from __future__ import annotations

import math
import platform
import sys
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

import jinja2

from trtdebug import __version__
from trtdebug.files import PathLike, write_file
from trtdebug.render.page import figures
from trtdebug.render.page.charts import layer_charts
from trtdebug.render.targets import PAGE, check_target
from trtdebug.render.terminal import tensor_verdict
from trtdebug.report import Report
from trtdebug.text import count, listing, printable

_LIBRARIES = {
    "onnxruntime": "onnxruntime",
    "onnx": "onnx",
    "numpy": "numpy",
    "cv2": "opencv",
    "PIL": "pillow",
}
_MOST_ROWS = 1000


def write_html(report: Report, path: PathLike, command: str = "") -> None:
    """Write the page. `command` is shown as what made the report. Only an HTML file is ever replaced."""
    check_target(path, PAGE)
    write_file(path, html_text(report, command))


def html_text(report: Report, command: str = "") -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("page")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_safe,
    )
    environment.filters.update(
        number=_number, share=_share, listing=listing, count=count, verdict=tensor_verdict
    )
    drawn, left_out = figures.exhibit_figures(report)
    return environment.get_template("report.html.jinja").render(
        report=report,
        command=command,
        tone="bad" if not report.passed else "forecast" if report.backend == "emulated" else "good",
        tensors=sorted(report.tensors, key=lambda tensor: tensor.ok),
        scene=figures.input_panel(report),
        figures=drawn,
        left_out=left_out,
        boxes=figures.box_panels(report),
        masks=figures.mask_panels(report),
        charts=layer_charts(report.layers),
        versions=_versions(report),
        written=datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        most_rows=_MOST_ROWS,
    )


def _versions(report: Report) -> dict[str, str]:
    """Of the libraries, only those that this process used."""
    used = {
        name: sys.modules[module].__version__ for module, name in _LIBRARIES.items() if module in sys.modules
    }
    system = {"python": platform.python_version(), platform.system(): platform.machine()}
    return {"trtdebug": __version__, **report.data.get("versions", {}), **used, **system}


def _safe(value: Any) -> Any:
    """Control characters are spelled out, as in the terminal. Markup passes as it is."""
    return printable(value) if type(value) is str and not value.isprintable() else value


def _number(value: float) -> str:
    return f"{value:.2g}"


def _share(error: float, budget: float) -> float:
    """How full to draw a meter whose middle is the budget, in percent."""
    ratio = error / budget if budget > 0 else math.inf if error else 0
    return round(50 * ratio, 1) if ratio < 2 else 100
