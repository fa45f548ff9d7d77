"""The checks of `validate` as Markdown, for a job summary or a comment on a pull request."""

from __future__ import annotations

import re
from typing import Iterator, Sequence

from trtdebug.render.document import Document
from trtdebug.text import printable

_WORST_SHOWN = 5


def markdown_text(checks: Sequence[Document], shard: str = "") -> str:
    """`checks` are the entries under that key of the JSON report."""
    results = {_result(check) for check in checks}
    overall = "FAIL" if results & {"FAIL", "ERROR"} else "PASS" if "PASS" in results else "FORECAST"
    rows = [
        [
            _code(check["name"]),
            _result(check),
            _samples(check),
            *(check["about"].get(key, "") for key in ("agreement", "latency")),
        ]
        for check in checks
    ]
    blocks = [
        f"## trtdebug validate: {overall}" + (f" ({shard})" if shard else ""),
        _table(["Check", "Result", "Samples", "Agreement", "Latency"], rows),
        *(block for check in checks if check["status"] in ("fail", "error") for block in _failure(check)),
    ]
    return "\n\n".join(blocks) + "\n"


def _result(check: Document) -> str:
    forecast = check["status"] == "pass" and check["backend"] == "emulated"
    return "FORECAST" if forecast else check["status"].upper()


def _samples(check: Document) -> str:
    return "{failed} of {count} fail".format(**check["samples"]) if "samples" in check else ""


def _failure(check: Document) -> Iterator[str]:
    yield f"### {_code(check['name'])}"
    yield _block(check["summary"], check.get("error", {}).get("fix", ""))
    for finding in check["findings"]:
        yield f"**{finding['cause']}** ({finding['certainty']}) at {_code(finding['where'])}"
        yield _block(f"evidence: {finding['evidence']}", f"fix: {finding['fix']}")
    rows = [
        [
            _code(worst["sample"]),
            _code(worst["name"]),
            _number(worst["error"]),
            _number(worst["budget"]),
            worst["problem"] or "ok",
        ]
        for worst in check.get("worst", [])[:_WORST_SHOWN]
    ]
    if rows:
        yield _table(["Worst samples", "Tensor", "Error", "Budget", ""], rows)


def _number(value: float | None) -> str:
    return "inf" if value is None else f"{value:.2g}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = (header, ["---"] * len(header), *rows)
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def _code(name: str) -> str:
    """Inside a code span, a name can be no link, mention or markup."""
    text = printable(name).replace("\n", " ")
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def _block(*lines: str) -> str:
    text = printable("\n".join(filter(None, lines)))
    return f"{_fence(text, 3)}\n{text}\n{_fence(text, 3)}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
