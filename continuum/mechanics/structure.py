"""The structure of an arm: what a model is compiled for, apart from its fitted numbers."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from continuum.bounds import Bounds
from continuum.errors import InputError

# Places along the arm, each a piece and a fraction of it. Piece 2 i is the soft part of segment i,
# piece 2 i + 1 its cap, and piece -1 the last cap.
Stations = tuple[tuple[int, float], ...]
TIP: Stations = ((-1, 1.0),)
ROUNDING = 1e-6  # of the length: a float32 distance to the tip may pass it by this much
EVEN_STATIONS = 41


class Structure(NamedTuple):
    """Hashable, as it is static under jit."""

    pieces: tuple[float, ...]  # lengths in the arm file [m]
    radii: tuple[tuple[float, float], ...]  # of each segment's outline, at its base and its tip [m]
    hyperelastic: tuple[bool, ...]  # for each segment
    lower: tuple[float, ...]  # the pressure bounds of each channel [Pa]
    upper: tuple[float, ...]
    time_step: float  # the longest step that keeps the motion accurate [s]
    valid_range: tuple[tuple[float, float], ...] = ()  # each channel's, as it was sampled [Pa]
    # Whether it is one of many designs, so that no code should be compiled for its own stations.
    is_design: bool = False

    @property
    def length(self) -> float:
        """From base to tip [m]."""
        return sum(self.pieces)

    @property
    def bounds(self) -> Bounds:
        ends = np.array([self.lower, self.upper])
        ends.flags.writeable = False  # a model hands the same ones to every caller
        return Bounds(*ends)

    @property
    def unsized(self) -> "Structure":
        """With NaN for each length, radius, pressure and time.

        A rod's equations take all their numbers from its Body. So code that is compiled for this
        serves every arm with the same segments and channels, whatever its sizes.
        """
        segments, channels = len(self.hyperelastic), (math.nan,) * len(self.upper)
        pieces, radii = (math.nan,) * 2 * segments, ((math.nan, math.nan),) * segments
        return Structure(pieces, radii, self.hyperelastic, channels, channels, math.nan)

    def radius_at(self, station: tuple[int, float]) -> float:
        """Of the circle that holds the outline there [m]. A cap has that of its segment's tip."""
        piece, fraction = station
        base, tip = self.radii[piece // 2]
        return tip if piece % 2 else base + fraction * (tip - base)

    def with_pieces(self, pieces: tuple[float, ...]) -> "Structure":
        """Unchanged where they differ only by rounding, so that compiled code still serves."""
        if np.allclose(pieces, self.pieces, rtol=1e-12, atol=0):
            return self
        return self._replace(pieces=tuple(map(float, pieces)))

    def stations(self, arc_lengths: ArrayLike | None) -> Stations:
        """The places at these distances [m] from the base: 41 even ones by default."""
        ends = np.cumsum(self.pieces)
        wanted = (
            np.linspace(0, ends[-1], EVEN_STATIONS)
            if arc_lengths is None
            else np.ravel(arc_lengths)
        )
        outside = ~((wanted >= 0) & (wanted <= ends[-1] * (1 + ROUNDING)))
        if outside.any():
            raise InputError(
                f"arc length {wanted[outside][0]:g} m is not on the arm, "
                f"which runs from 0 to {ends[-1]:g} m."
            )
        wanted = np.minimum(wanted, ends[-1])
        return tuple(
            (int(piece), float(np.clip(1 - (ends[piece] - distance) / self.pieces[piece], 0, 1)))
            for piece, distance in zip(np.searchsorted(ends, wanted), wanted, strict=True)
        )
