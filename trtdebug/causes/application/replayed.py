"""Turns the result of a replay search into faults, with no more certainty than the output can give."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from typing import Mapping

import numpy as np

from trtdebug.causes.application import fixes
from trtdebug.causes.application.fault import Fault
from trtdebug.causes.application.inputs import RightInput, input_faults
from trtdebug.causes.application.mistake import Mistake, Stack, causes_of, without
from trtdebug.causes.application.outputs import BIND_BY_NAME, output_faults
from trtdebug.causes.application.picture.scene import Scene
from trtdebug.causes.application.read_back import ReadBack
from trtdebug.causes.application.reading import Dump
from trtdebug.causes.application.replay import Replay, Trial
from trtdebug.causes.application.stack_search import CLEAR, StackSearch, ties_of
from trtdebug.causes.application.tensor.likeness import is_telling
from trtdebug.judge.budget import CEILING
from trtdebug.judge.metrics import norm
from trtdebug.judge.oracle import Oracle
from trtdebug.judge.tensor import ROUNDING, judge_tensor
from trtdebug.model.spec import Tensors
from trtdebug.text import listing

# As shares of the right input's distance from the application's output.
_NEAR = 0.25  # a trial this near has the main cause, though not all of it
_NEARER = 0.7  # a trial that is no nearer explains nothing, even within the budget

_EXACT = 1e-5  # a distance that no engine's rounding has touched

# As multiples of the winner's distance.
_TIE = 1.5
_NEEDED = 2.0  # an inexact match that gets no worse without a mistake does not show it

# In powers of ten. A wrong range makes an output 255 times larger, or 255 squared.
_ABSURD_SIZE, _SAME_SIZE = 8, 1


@dataclass
class Replayed:
    """`feeds` is the input that came nearest, and `blameless` how near a guessed step alone could come.

    `filter_noise` is how far another filter moves the output, and `level_noise` pixels that are a level off.
    `output_faults` are keyed by the output's name.
    """

    name: str
    feeds: Tensors
    runs: int
    reproduced: bool
    tried: list[str]
    blameless: float = math.inf
    filter_noise: float = 0.0
    level_noise: float = 0.0
    input_faults: list[Fault] = field(default_factory=list)
    output_faults: dict[str, list[Fault]] = field(default_factory=dict)


def replayed(
    oracle: Oracle, inputs: Mapping[str, RightInput], actual: Tensors, expected: Tensors, precision: str
) -> Replayed:
    """Mistakes are tried in the input that is a picture, or else in the largest."""
    name = max(inputs, key=lambda key: (inputs[key].scene(0) is not None, inputs[key].tensor.size))
    replay = Replay(oracle, inputs, name, actual, expected)
    winner, reproduced = StackSearch(replay, partial(_reproduces, replay, precision)).run()
    tried = list(dict.fromkeys(mistake.cause for trial in replay.trials for mistake in trial.stack))
    found = Replayed(name, replay.feeds(winner.stack), len(replay.trials), reproduced, tried)
    telling = any(is_telling(values, winner.distance) for values in winner.read_back.observed.values())
    if reproduced or winner.distance < _NEAR * min(replay.trials[0].distance, 1):
        stack = winner.stack if reproduced and telling else _essentials(replay, winner, reproduced)
        found.input_faults = _input_faults(replay, stack)
        found.output_faults = _read_back_faults(replay, winner, actual, precision)
        _add_proof(found, replay, winner, telling)
    else:
        _suspect_misread_bytes(found, replay)
    scene = inputs[name].scene(0)
    if not reproduced and scene is not None and not scene.inferred:
        _measure_doubt(found, replay, scene)
    return found


def _reproduces(replay: Replay, precision: str, trial: Trial) -> bool:
    """Whether every value of the trial's outputs is the application's, within that input's own budget."""
    if not trial.distance <= min(CEILING, _NEARER * replay.trials[0].distance):
        return False
    expectation = replay.oracle.expect(replay.feeds(trial.stack))
    for name, observed in trial.read_back.observed.items():
        outputs = (expectation.outputs, *expectation.draws(precision))
        exact, *draws = (trial.read_back.changed(name, tensors[name]) for tensors in outputs)
        result = judge_tensor(name, exact, observed, precision, draws)
        if not (result.error <= result.budget or result.details.get("kind") == ROUNDING):
            return False
    return True


def _essentials(replay: Replay, winner: Trial, reproduced: bool) -> Stack:
    """What a match that proves little cannot do without. Its other mistakes only came nearest."""
    # Misread bytes are junk of the same kind under any other fault.
    if _retyping(winner.stack) or reproduced or len(winner.stack) == 1:
        return _retyping(winner.stack) or winner.stack
    stack = []
    for mistake in winner.stack:
        rest = replay.trial_of(without(winner.stack, mistake.family))
        margin = CLEAR if mistake.family == "filter" else _NEEDED
        if rest is None or rest.distance > margin * winner.distance:
            stack.append(mistake)
    return tuple(stack)


def _suspect_misread_bytes(found: Replayed, replay: Replay) -> None:
    """Such junk changes with the last bit of each value, so it may match in nothing but its absurd size."""

    def size(sketches: Mapping[ReadBack, np.ndarray]) -> float:
        return math.log10(norm(sketches[replay.plain]) or 1) if replay.plain in sketches else math.nan

    observed = size(replay.observed)
    growth = observed - size(replay.trials[0].sketches)
    retyped = [trial for trial in replay.trials if _retyping(trial.stack)]
    alike = [trial for trial in retyped if abs(size(trial.sketches) - observed) < _SAME_SIZE]
    widened = [trial for trial in retyped if "float64" in _retyping(trial.stack)[0].label]
    if not ((alike or widened) and growth > _ABSURD_SIZE):
        return
    stack = _retyping(min(alike or widened, key=lambda trial: trial.distance).stack)
    found.feeds, found.input_faults = replay.feeds(stack), _input_faults(replay, stack)
    proof = (
        "replaying it gives junk of the same size" if alike else "such bytes, or others, give junk like this"
    )
    for fault in found.input_faults:
        fault.sure = False
        fault.evidence += f"\n{proof}, {10**growth:.0e} times the right output"


def _retyping(stack: Stack) -> Stack:
    return tuple(mistake for mistake in stack if mistake.cause == "dtype")


def _input_faults(replay: Replay, stack: Stack) -> list[Fault]:
    """The input that the stack makes is diagnosed like any dump, which gives the parameters and the fixes."""
    made, faults = without(stack, "binding"), []
    if made:
        dump = Dump(replay.feeds(made)[replay.name])
        faults = input_faults(replay.inputs[replay.name], dump)
        faults = [fault for fault in faults if fault.sure or fault.cause in causes_of(made)]
        faults = _with_decoder_faults(faults, made)
    if not faults:  # it is within a level of the right input, and the model still tells them apart
        fix = "make it as in training"
        faults = [
            Fault(m.cause, f"the input had {m.label}", fix, step=m.step) for m in without(made, "filter")
        ]
    swaps = [mistake for mistake in stack if mistake.swap]
    return faults + [Fault(swap.cause, swap.label, BIND_BY_NAME, {"code": fixes.by_name()}) for swap in swaps]


def _with_decoder_faults(faults: list[Fault], stack: Stack) -> list[Fault]:
    """A decoder clips before the resize, so in a dump its fault can look like other levels and a clamp."""
    decoded = [mistake for mistake in stack if mistake.decoder is not None]
    if not decoded:
        return faults
    mimicked = {"normalization", "clipping"} - causes_of(stack)
    faults = [fault for fault in faults if fault.cause not in mimicked]
    if any(fault.cause == "color-space" for fault in faults):
        return faults
    evidence, fix = "; ".join(mistake.label for mistake in decoded), "convert the colours as in training"
    return [*faults, Fault("color-space", evidence, fix, step=decoded[0].step)]


def _read_back_faults(
    replay: Replay, winner: Trial, actual: Tensors, precision: str
) -> dict[str, list[Fault]]:
    """Against the outputs of the faulty input, a wrong read-back is diagnosed as if it were alone."""
    way = winner.read_back
    if not way.cause:
        return {}
    expectation = replay.oracle.expect(replay.feeds(winner.stack))
    failed = [result for result in expectation.first_opinion(actual, precision) if not result.ok]
    found = output_faults(expectation.outputs, {name: Dump(x) for name, x in actual.items()}, failed)
    if any(fault.cause == way.cause for faults in found.values() for fault in faults):
        return found
    evidence = "the output comes nearest with this fault in its read-back as well"
    return {way.where: [Fault(way.cause, evidence, "mend the input, and diagnose again", sure=False)]}


def _add_proof(found: Replayed, replay: Replay, winner: Trial, telling: bool) -> None:
    """Says how near the replay came, and takes back the certainty of each fault that has a rival."""
    ties = ties_of(replay, winner, _TIE if telling and len(winner.stack) <= 1 else CLEAR)
    in_outputs = [fault for faults in found.output_faults.values() for fault in faults]
    for fault in found.input_faults:
        rivals = [tie for tie in ties if fault.cause not in causes_of(tie)]
        made = fault.cause in causes_of(winner.stack)  # or else it is only how the input looks as a dump
        fault.sure = found.reproduced and telling and made and not rivals
        if fault.cause == "stale-buffer" and winner.distance > _EXACT:
            fault.sure = False
            fault.evidence += "; values that are only tiny, as after a second division by 255, give the same"
        fault.details.pop("residual_levels", None)
        if rivals:
            fault.details["ties"] = sorted(set().union(*map(causes_of, rivals)) - causes_of(winner.stack))
    for fault in in_outputs:
        fault.sure &= found.reproduced and telling
    faults = [*found.input_faults, *in_outputs]
    for fault in faults:
        fault.details["replay_error"] = winner.distance
    if not faults:
        return
    result = "reproduces the output" if found.reproduced else "comes nearest, but not within rounding"
    start = replay.trials[0].distance
    faults[
        0
    ].evidence += f"\nreplaying it {result}: the error falls from {start:.2g} to {winner.distance:.2g}"
    if found.reproduced and not telling:
        faults[0].evidence += "; so few distinct values prove little"
    if ties:
        faults[0].evidence += f"\nties with: {listing(list(dict.fromkeys(map(_stack_text, ties))), 3)}"


def _stack_text(stack: Stack) -> str:
    return " with ".join(f"{mistake.label} ({mistake.cause})" for mistake in stack) or "the right input"


def _measure_doubt(found: Replayed, replay: Replay, scene: Scene) -> None:
    """How near an application that is not to blame could come, and what harmless differences add to that."""
    excused = [t for t in replay.trials if all(m.step and not scene.recipe.states(m.step) for m in t.stack)]
    nearest = min(excused, key=lambda trial: trial.distance)
    if not nearest.sketches or nearest.read_back.cause:
        return
    rest = without(nearest.stack, "filter")
    linear, smooth = (
        Mistake("", "", "filter", recipe={"filter": name}) for name in ("linear", "pil-bilinear")
    )
    noise = np.random.default_rng(0).integers(-1, 2, (*scene.size, scene.channels)) * scene.tone.gain
    noisy = Mistake("", "", "noise", picture=lambda values: values + noise.reshape(values.shape).astype("f4"))
    found.blameless = nearest.distance
    found.filter_noise = replay.between((*rest, linear), (*rest, smooth))
    found.level_noise = replay.between(rest, (*rest, noisy))
