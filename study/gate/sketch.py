"""A few thousand elements of each result: enough to tell whether two cells differ grossly."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

_LEAST_GROSS = 0.02  # a relative distance up to this is never gross
_TIMES_THE_NOISE = 4


@dataclass(frozen=True, eq=False)
class Sketch:
    """A sample of one call's results, small enough to send between processes.

    A sample is NaN where it may be a leftover. `nans` and `infinities` are counted in the whole results.
    """

    samples: Mapping[int | str, np.ndarray]
    nans: int
    infinities: int

    def distances(self, right: Sketch) -> dict[int | str, float]:
        """For each result, the norm of the difference over the norm of the right values."""
        found = {}
        for key, want in right.samples.items():
            if key in self.samples and len(got := self.samples[key]) == len(want):
                known = np.isfinite(want)
                with np.errstate(all="ignore"):
                    gap = np.linalg.norm(np.nan_to_num(got[known] - want[known], nan=np.inf, posinf=np.inf))
                    found[key] = float(gap / np.linalg.norm(want[known])) if gap else 0.0
        return found


def differs_grossly(got: Sketch, want: Sketch, *noises: Mapping[int | str, float]) -> bool:
    """Whether some result's distance is several times every harmless one.

    Each of `noises` maps a result's key to a distance that is known to be harmless.
    """
    return any(
        distance > max(_LEAST_GROSS, *(_TIMES_THE_NOISE * noise.get(key, np.inf) for noise in noises))
        for key, distance in got.distances(want).items()
    )


def overflow(got: Sketch, usual: Sketch) -> str:
    """Names what `got` has more of than `usual` does: NaN or infinity. Empty if neither."""
    if got.nans > usual.nans:
        return "NaN"
    return "infinity" if got.infinities > usual.infinities else ""
