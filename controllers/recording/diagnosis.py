"""From the probes' responses to what is wrong with a rig.

A false alarm costs more than a miss. So one probe can only raise a doubt, and a fault is a doubt
that a longer, higher probe bears out by a wide margin.
"""

import enum
from typing import NamedTuple

import numpy as np

from controllers.recording.excitation import PROBE_LEVELS
from controllers.recording.response import Response

# Shares of the pressure asked for.
_ABSENT = 0.15
_FAR_SHORT, _SHORT = 0.7, 0.87
_HIGH, _FAR_HIGH = 1.12, 1.3
_ANSWERS = 0.3  # on another channel's sensor

# Shares of the arm's length.
_LEAST_MOTION = 0.001
_STILL = 0.005

# Shares of the tip's motion.
_SAGS, _SAGS_FAR = 0.1, 0.25

_DEAD = "Dead: check the air supply, the regulator, the exhaust valve and the hose."
_BLOCKED = (
    "Dead: check for a kinked, blocked or loose hose, that air reaches it, and that the tracker "
    "follows the marker on the tip."
)
_LEAK = "Leaking: check the fittings, the hose and the chamber's wall, and the supply pressure."
_SLOW = "Slow: check for a narrow or pinched hose, or a weak supply."
_TOO_HIGH = "Too high: check the regulator's and the sensor's ranges and units."
_NO_SENSOR = "Check the sensor's wires and tube. Reading.pressures is in Pa, or None if unmeasured."
_CROSSED = "Crossed: move each sensor to its own channel's hose, or swap their inputs."
_JOINED = "Joined: check for two channels on one hose, or a torn wall between two chambers."
_UNSEEN = "Check that the marker stays in the tracker's view."
_FAINT = "Perhaps healthy: check the hose if the tip should move much further than that."


class Verdict(enum.IntEnum):
    WARN = 1  # go on, and say so
    AGAIN = 2  # probe it again, higher
    STOP = 3  # a clear fault


class Finding(NamedTuple):
    verdict: Verdict
    evidence: str
    cause: str


def diagnose(responses: list[list[Response]], length: float) -> dict[int, Finding]:
    """What is amiss on each channel, given its responses so far and the arm's `length` [m]."""
    latest = [tries[-1] for tries in responses]
    gains = [r.motion / r.asked for r in latest if _moved(r, length)]
    found = {}
    for channel, tries in enumerate(responses):
        last = tries[-1]
        still = max(_STILL * length, 0.05 * min(gains, default=0.0) * last.asked)
        both = _of_pressure(channel, tries, _moved(last, length)), _of_tip(tries, length, still)
        if finding := max(filter(None, both), key=lambda f: f.verdict, default=None):
            found[channel] = finding._replace(
                verdict=Verdict.AGAIN if len(tries) == 1 else finding.verdict,
                evidence=f"p{channel + 1}, sent {last.asked / 1e3:.3g} kPa: {finding.evidence}.",
            )
    return found


def describe(findings: dict[int, Finding]) -> str:
    """A line of evidence for each channel, and each likely cause once."""
    lines = []
    for cause in dict.fromkeys(finding.cause for finding in findings.values()):
        lines += [f"  {f.evidence}" for f in findings.values() if f.cause == cause]
        lines.append(f"    {cause}")
    return "\n".join(lines)


def _moved(response: Response, length: float) -> bool:
    return response.motion > max(3 * response.unrest, _LEAST_MOTION * length)


def _stop_if(clear: bool) -> Verdict:
    return Verdict.STOP if clear else Verdict.WARN


def _of_pressure(channel: int, tries: list[Response], moved: bool) -> Finding | None:
    first, last = tries[0], tries[-1]
    early, middle, late = last.rises[:, channel]

    def kpa(share: float) -> str:
        return f"{round(share * last.asked / 1e3, 1) + 0:g} kPa"

    others = np.nan_to_num(last.rises[-1])
    others[channel] = 0
    if others.max() > _ANSWERS:
        evidence = f"the sensor of p{others.argmax() + 1} rose by {kpa(others.max())}"
        evidence += f", and its own by {kpa(late)}" if np.isfinite(late) else ""
        return Finding(Verdict.STOP, evidence, _JOINED if late > _ABSENT else _CROSSED)

    rose = f"its pressure rose by {kpa(late)}"
    if max(early, late) < _ABSENT:
        if moved:
            return Finding(Verdict.STOP, f"the tip moved, but {rose}", _NO_SENSOR)
        # Some regulators stay shut below a threshold.
        return Finding(
            Verdict.STOP if len(tries) == len(PROBE_LEVELS) else Verdict.AGAIN, rose, _DEAD
        )

    # An offset or a dead band spoils the share at low pressure, but not the slope between probes.
    gained = late * last.asked - first.rises[-1, channel] * first.asked
    slope = gained / (last.asked - first.asked) if len(tries) > 1 else late
    if late > _HIGH and slope > _HIGH:
        return Finding(_stop_if(min(late, slope) > _FAR_HIGH), rose, _TOO_HIGH)
    if early - late > 0.06 and middle - late > 0.015 and late < 0.97:
        evidence = f"its pressure sagged from {kpa(early)} to {kpa(late)} during the hold"
        return Finding(_stop_if(early - late > 0.15 and late < 0.8), evidence, _LEAK)
    if late < _SHORT and late - middle > 0.04:
        return Finding(Verdict.WARN, f"{rose}, and was still rising after the hold", _SLOW)
    if late < _SHORT and slope < _SHORT:
        evidence = f"its pressure rose by only {kpa(late)}"
        return Finding(_stop_if(max(late, slope) < _FAR_SHORT), evidence, _LEAK)
    return None


def _of_tip(tries: list[Response], length: float, still: float) -> Finding | None:
    """A tip that surely moved by less than `still` [m] at the highest probe did not move."""
    last = tries[-1]
    if np.isnan(last.motion):
        return Finding(Verdict.WARN, "the tip was seen too seldom to judge", _UNSEEN)
    if not _moved(last, length):
        most, final = last.motion + 2 * last.unrest, len(tries) == len(PROBE_LEVELS)
        if most < still:
            evidence = f"the tip moved by less than {max(most * 1e3, 0.01):.2f} mm"
            return Finding(Verdict.STOP if final else Verdict.AGAIN, evidence, _BLOCKED)
        evidence = f"no motion stood out from {last.unrest * 1e3:.2f} mm of noise or ringing"
        return Finding(Verdict.WARN if final else Verdict.AGAIN, evidence, _FAINT)
    needed = max(_SAGS * last.motion, 3 * last.unrest)
    # The first hold is too short for much of a sag. With no sensor, a hint earns a second look.
    hint = len(tries) == 1 and np.isnan(last.rises).all() and last.sag > needed / 2
    if hint or (last.sag > needed and last.steady):
        evidence = (
            f"the tip moved by {last.motion * 1e3:.1f} mm, and sagged by {last.sag * 1e3:.1f} mm "
            "during the hold"
        )
        clear = last.sag > max(_SAGS_FAR * last.motion, 5 * last.unrest)
        return Finding(_stop_if(clear), evidence, _LEAK)
    return None
