"""The checks of `validate` as JUnit XML, with one test case for each."""

from __future__ import annotations

import re
from typing import Iterator, Sequence
from xml.etree import ElementTree

from trtdebug.render.document import Document
from trtdebug.render.targets import Kind
from trtdebug.text import printable

JUNIT = Kind("a JUnit file", (".xml",), re.compile(rb"(?s)(\xef\xbb\xbf)?\s*(<\?xml.*?\?>\s*)?<testsuite"))


def junit_text(checks: Sequence[Document], shard: str = "") -> str:
    """`checks` are the entries under that key of the JSON report."""
    statuses = [check["status"] for check in checks]
    totals = {
        "tests": str(len(checks)),
        "failures": str(statuses.count("fail")),
        "errors": str(statuses.count("error")),
        "time": f"{sum(check['seconds'] for check in checks):.3f}",
    }
    root = ElementTree.Element("testsuites", {"name": "trtdebug", **totals})
    facts = {"name": f"trtdebug {shard}".strip(), **totals, "skipped": str(statuses.count("skipped"))}
    suite = ElementTree.SubElement(root, "testsuite", facts)
    suite.extend([_case(check, shard) for check in checks])
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _case(check: Document, shard: str) -> ElementTree.Element:
    # Servers that merge the files of several shards keep only one case of each name.
    name = printable(f"{check['name']} ({shard})" if shard else check["name"])
    case = ElementTree.Element(
        "testcase", name=name, classname="trtdebug.validate", time=f"{check['seconds']:.3f}"
    )
    text = printable("\n".join(_lines(check)))
    if check["status"] == "skipped":
        ElementTree.SubElement(case, "skipped", message=check["summary"])
    elif check["status"] == "error":
        kind = check["error"]["cause"] or f"exit {check['error']['exit']}"
        ElementTree.SubElement(case, "error", message=printable(check["summary"]), type=kind).text = text
    elif check["status"] == "fail":
        causes = [finding["cause"] for finding in check["findings"]] or ["unexplained"]
        message = f"{', '.join(causes)}: {check['about'].get('samples', check['summary'])}"
        ElementTree.SubElement(case, "failure", message=printable(message), type=causes[0]).text = text
    else:
        ElementTree.SubElement(case, "system-out").text = text
    return case


def _lines(check: Document) -> Iterator[str]:
    yield check["summary"]
    if check.get("error", {}).get("fix"):
        yield f"fix: {check['error']['fix']}"
    for finding in check["findings"]:
        yield f"{finding['cause']} ({finding['certainty']}) at {finding['where']}"
        yield f"  evidence: {finding['evidence']}"
        yield f"  fix: {finding['fix']}"
    yield from (f"{label}: {text}" for label, text in check["about"].items())
    yield from (
        f"{worst['sample']}: {worst['name']}: {worst['problem']}"
        for worst in check.get("worst", [])
        if not worst["ok"]
    )
    yield from (f"note: {note}" for note in check["notes"])
