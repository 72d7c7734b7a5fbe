"""Kernel sums between two sets of points on a line, in time and memory linear in their number."""

import numpy as np
from scipy import sparse

GAUSSIAN_REACH = 12
MOST_NODES = 1 << 16


def _interpolation(points: np.ndarray, low: float, spacing: float, nodes: int) -> sparse.csr_array:
    """The matrix that reads a function on an even grid at `points`, by cubic interpolation."""
    position = (points - low) / spacing
    cell = position.astype(np.int32)
    t = position - cell
    inner, outer = t * (t - 1) / 6, (t + 1) * (t - 2) / 2
    weights = np.stack([inner * (2 - t), outer * (t - 1), -outer * t, inner * (t + 1)], axis=1)
    columns = cell[:, None] + np.arange(-1, 3, dtype=np.int32)
    starts = np.arange(0, 4 * len(points) + 1, 4)
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), shape=(len(points), nodes))


class GaussianSums:
    """Sums of exp(-u²/2), for u = (target - source) / width, through a grid of 32 nodes to a width."""

    def __init__(self, sources: np.ndarray, targets: np.ndarray, width: float) -> None:
        low, high = min(sources.min(), targets.min()), max(sources.max(), targets.max())
        spacing = max(width / 32, (high - low) / MOST_NODES)
        nodes = int((high - low) / spacing) + 6
        self.sources, self.targets = (_interpolation(x, low - 2 * spacing, spacing, nodes) for x in (sources, targets))
        reach = int(GAUSSIAN_REACH * width / spacing)
        self.u = np.arange(-reach, reach + 1) * spacing / width
        self.kernel = np.exp(-0.5 * self.u**2)

    def _convolve(self, binned: np.ndarray, kernel: np.ndarray) -> np.ndarray:
        # Not by FFT, whose rounding error would swamp the tails.
        return np.convolve(binned, kernel)[len(kernel) // 2 :][: len(binned)]

    def at_targets(self, masses: np.ndarray) -> np.ndarray:
        return self.targets @ self._convolve(self.sources.T @ masses, self.kernel)

    def at_sources(self, masses: np.ndarray) -> np.ndarray:
        return self.read_at_sources(self.binned_targets(masses))

    def binned_targets(self, masses: np.ndarray) -> np.ndarray:
        return self.targets.T @ masses

    def read_at_sources(self, binned: np.ndarray, factor: np.ndarray | float = 1.0) -> np.ndarray:
        """With the kernel times `factor`, a function of `self.u`."""
        return self.sources @ self._convolve(binned, (self.kernel * factor)[::-1])


class EpanechnikovSums:
    """Sums of 1 - u² over |u| < 1, for ascending points. The kernel is a polynomial, so running sums give them."""

    def __init__(self, sources: np.ndarray, targets: np.ndarray, width: float) -> None:
        centre = sources.mean()
        self.sources, self.targets = (sources - centre) / width, (targets - centre) / width
        self._first = np.searchsorted(self.sources, self.targets - 1, "right")
        self._last = np.searchsorted(self.sources, self.targets + 1, "left")

    @staticmethod
    def _sums(
        points: np.ndarray, masses: np.ndarray, at: np.ndarray, first: np.ndarray, last: np.ndarray
    ) -> np.ndarray:
        running = np.zeros((3, len(points) + 1))
        np.cumsum([masses, moment := masses * points, moment * points], axis=1, out=running[:, 1:])
        zeroth, linear, square = running.take(last, axis=1) - running.take(first, axis=1)
        return (1 - at * at) * zeroth + 2 * at * linear - square

    def at_targets(self, masses: np.ndarray) -> np.ndarray:
        return self._sums(self.sources, masses, self.targets, self._first, self._last)

    def at_sources(self, masses: np.ndarray) -> np.ndarray:
        """A source is reached by the targets whose runs have begun and not yet ended."""
        count = len(self.sources)
        ended, begun = (np.cumsum(np.bincount(edge, minlength=count)[:count]) for edge in (self._last, self._first))
        return self._sums(self.targets, masses, self.sources, ended, begun)
