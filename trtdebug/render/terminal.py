"""A report on one screen, most important line first."""

from __future__ import annotations

import os
from itertools import zip_longest
from typing import Iterator, Sequence

import click

from trtdebug.errors import TrtdebugError
from trtdebug.report import Box, Finding, LayerResult, Prediction, Report, Table, TensorResult
from trtdebug.text import listing, printable

_MOST_RESULTS, _MOST_ROWS = 6, 30
_LABEL_WIDTH = 9  # at least, so that most blocks line up with each other too
_CODE_ORDER = ("python", "cpp", "nvinfer", "trtexec")


def print_report(report: Report) -> None:
    colour = "red" if not report.passed else "yellow" if report.backend == "emulated" else "green"
    remarks = [*report.about.items(), *(("note", note) for note in report.notes)]
    blocks = [
        [click.style(report.headline, colour, bold=True) + printable(f"  {report.summary}")],
        *(_finding(finding, report.findings[:place]) for place, finding in enumerate(report.findings)),
        *(list(_table(table)) for table in (*_results(report), *report.tables) if table.rows),
        _labelled(remarks),
    ]
    # Lines are left unbroken, so that a command or a fix can be copied whole.
    _echo("\n\n".join("\n".join(block) for block in blocks if block))


def print_error(error: TrtdebugError) -> None:
    cause = f" ({error.cause})" if error.cause else ""
    lines = [f"{click.style(f'error{cause}:', 'red', bold=True)} {printable(error.message)}"]
    _echo("\n".join(lines + _labelled([("fix", error.fix)] if error.fix else [])), err=True)


def tensor_verdict(tensor: TensorResult) -> str:
    if not tensor.ok:
        return tensor.problem or "over budget"
    if "excused" in tensor.details:
        return f"ok: {tensor.details['excused']}"
    tipped = tensor.details.get("borderline")
    return f"ok: {tipped} came or went on a threshold or a tie" if tipped else "ok"


def _echo(text: str, err: bool = False) -> None:
    click.echo(text, err=err, color=False if os.environ.get("NO_COLOR") else None)


def _labelled(entries: Sequence[tuple[str, str]]) -> list[str]:
    """Each text after its label, and all of them starting in one column."""
    labels = [printable(label) for label, _ in entries]
    width = max([_LABEL_WIDTH, *map(len, labels)])
    margin = "\n" + " " * (width + 3)
    return [
        click.style(f"  {label:<{width}} ", dim=True) + printable(text).replace("\n", margin)
        for label, (_, text) in zip(labels, entries)
    ]


def _finding(finding: Finding, earlier: list[Finding]) -> list[str]:
    kind = "node " if finding.details.get("node") == finding.where else ""
    place = printable(f" ({finding.certainty}) at {kind}{finding.where}")
    code = dict(finding.details.get("code", {}))
    for other in earlier:  # one snippet can mend two faults
        shared = code.items() & other.details.get("code", {}).items()
        code.update({language: f"as for {other.cause}" for language, text in shared if "\n" in text})
    entries = [("evidence", finding.evidence), ("fix", finding.fix)]
    entries += [(language, code[language]) for language in _CODE_ORDER if language in code]
    return [click.style(finding.cause, bold=True) + place, *_labelled(entries)]


def _table(table: Table) -> Iterator[str]:
    rows = [
        [printable(cell).replace("\n", " ") for cell in row]
        for row in (table.header, *_first(table.rows, _MOST_ROWS))
        if row
    ]
    widths = [
        max(map(len, column)) for column in zip_longest(*(row for row in rows if len(row) > 1), fillvalue="")
    ] or [0]
    if table.title:
        yield click.style(printable(table.title), bold=True)
    for place, row in enumerate(rows):
        cells = "  ".join(cell.ljust(width) for cell, width in zip(row, widths))
        yield click.style(f"  {cells}".rstrip(), dim=bool(table.header) and place == 0)


def _results(report: Report) -> Iterator[Table]:
    rows = [_tensor_row(tensor) for tensor in sorted(report.tensors, key=_worst_first)]
    yield Table("", ["tensor", "error", "budget", ""], _first(rows, _MOST_RESULTS))

    rows = [_layer_row(layer) for layer in sorted(report.layers, key=_worst_first)]
    yield Table("", ["layer", "own error", "budget", "inherited", "budget"], _first(rows, _MOST_RESULTS))

    rows = _side_by_side([list(map(_box, boxes)) for boxes in report.boxes.values()])
    yield Table("", list(report.boxes), _first(rows, _MOST_RESULTS))

    sides = {side: list(map(_prediction, ranking)) for side, ranking in report.predictions.items() if ranking}
    yield Table("", list(sides), _side_by_side(list(sides.values())))


def _worst_first(result: TensorResult | LayerResult) -> tuple[bool, float]:
    return result.ok, -result.error / result.budget if result.budget > 0 else 0


def _tensor_row(tensor: TensorResult) -> list[str]:
    budget = "-" if "excused" in tensor.details else f"{tensor.budget:.2g}"
    return [tensor.name, f"{tensor.error:.2g}", budget, tensor_verdict(tensor)]


def _layer_row(layer: LayerResult) -> list[str]:
    numbers = layer.error, layer.budget, layer.inherited, layer.inherited_budget
    return [listing(layer.nodes, 2), *(f"{number:.2g}" for number in numbers)]


def _side_by_side(columns: list[list[str]]) -> list[list[str]]:
    return [list(row) for row in zip_longest(*columns, fillvalue="")]


def _first(rows: list[list[str]], most: int) -> list[list[str]]:
    rest = len(rows) - most
    return rows if rest <= 1 else [*rows[:most], [f"and {rest} more, in --json"]]


def _box(box: Box) -> str:
    corners = f"{box.x1:.0f},{box.y1:.0f} to {box.x2:.0f},{box.y2:.0f}"
    return f"{_prediction(Prediction(box.index, box.label[:16], box.score))} at {corners}"


def _prediction(prediction: Prediction) -> str:
    label = (
        f"{prediction.label[:28]} ({prediction.index})" if prediction.label else f"class {prediction.index}"
    )
    return f"{prediction.score:6.3f}  {label}"
