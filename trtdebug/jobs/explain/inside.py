"""The causes that show when a candidate's layers are judged one by one."""

from __future__ import annotations

from trtdebug.causes.layer import layer_findings
from trtdebug.jobs.backend import Backend
from trtdebug.jobs.explain.failure import Failure
from trtdebug.jobs.explain.locate import locate
from trtdebug.model.graph import producers
from trtdebug.report import Finding, LayerResult, Report
from trtdebug.text import count, listing


def inner_causes(failure: Failure, backend: Backend, root: Finding | None) -> list[Finding]:
    """The faulty layers that `root`, a cause found before, does not account for."""
    located = locate(backend, failure.candidate, failure.trial)
    failure.report.layers = located.layers
    failure.report.note(*located.notes)
    undone = [layer.nodes[0] for layer in located.layers if layer.ok and layer.error > layer.budget]
    if undone:
        failure.report.note(f"the differences at {listing(undone, 3)} undo each other, and are no fault")
    if not failure.trial.failed:
        _excuse_harmless_overflow(located.layers, failure.report)
    faulty = [layer for layer in located.layers if not layer.ok]
    if root is None:
        findings = _layer_findings(failure, backend, faulty)
        if located.hidden_by is not None:
            return _fusion_findings(backend, findings, located.hidden_by)
        return findings
    if root.cause == "overflow":
        kept = root.details["keep"]
        others = [layer for layer in faulty if not layer.out_of_range and layer.nodes[0] not in kept]
        return _layer_findings(failure, backend, others)
    if root.cause == "nondeterminism":
        _trace_instability(root, faulty, located.hidden_by)
    return []


def _excuse_harmless_overflow(layers: list[LayerResult], report: Report) -> None:
    """For outputs that pass: an infinity that a later Tanh or Softmax absorbs is no fault."""
    harmless = [layer for layer in layers if layer.out_of_range]
    for layer in harmless:
        layer.ok = True
    if harmless:
        names = listing([layer.nodes[0] for layer in harmless], 3)
        report.note(f"values leave FP16's range at {names}, with no harm to the outputs for this input")


def _layer_findings(failure: Failure, backend: Backend, faulty: list[LayerResult]) -> list[Finding]:
    case = failure.case
    if backend.options.parser == "native":
        command = case.command_for_model("convert", to="model.onnx")
        fix = f"NVIDIA's {case.model.format} parser gets this layer wrong, so build from ONNX:  {command}"
    else:
        command = case.command("reduce", to="reduced")
        files_differ = backend.kind != "tensorrt" and backend.judges_another_model
        advice = (
            "find how the two files differ here"
            if files_differ
            else "rewrite the node or try another TensorRT version"
        )
        fix = f"{advice}; for a bug report:  {command}"
    other_model = backend.model if backend.judges_another_model else None
    findings = layer_findings(faulty, case.model, other_model, fix)
    if len(faulty) > len(findings) > 1:
        failure.report.note(f"{count(len(faulty), 'layer')} are wrong in all; --json lists them")
    return findings


def _fusion_findings(backend: Backend, findings: list[Finding], tensor: str) -> list[Finding]:
    """`findings`, or else a new one, for a fault that vanishes when `tensor` is made an output."""
    if not findings:
        node = producers(backend.model.graph)[tensor].name
        evidence = "every layer is right on its own"
        findings = [Finding("layer", "suspected", node, evidence, fix="", details={"node": node})]
    for finding in findings:
        finding.evidence += (
            f"\nwith {tensor} tapped, the fault vanishes: it lies in how TensorRT fuses the nodes around it"
        )
        finding.fix = f"break the fusion by making {tensor} an output, or try another TensorRT version"
    return findings


def _trace_instability(finding: Finding, faulty: list[LayerResult], hidden_by: str | None) -> None:
    """Add to a `nondeterminism` finding what the layers of a bad run showed."""
    if faulty:
        nodes = [layer.nodes[0] for layer in faulty]
        finding.where = nodes[0]
        finding.details.update(node=nodes[0], nodes=nodes)
        finding.evidence += (
            f"\nin a bad run the error is born at {listing(nodes, 3)}; "
            f"the first is off by {faulty[0].error:.2g} on its own inputs, and every layer before it is right"
        )
    if hidden_by:
        finding.details["hidden_by"] = hidden_by
        finding.evidence += (
            f"\nwith every tensor up to {hidden_by} tapped, the fault vanishes, and with one fewer it stays: "
            "the race depends on how the engine reuses or schedules its memory there"
        )
    elif not faulty:
        finding.evidence += "\nno layer's own error stands out in a bad run"
