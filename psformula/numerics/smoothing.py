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
    """Sums of 1 - u² over |u| < 1. The kernel is a polynomial, so running sums give them exactly."""

    def __init__(self, sources: np.ndarray, targets: np.ndarray, width: float) -> None:
        centre = sources.mean()
        self.sources, self.targets = (sources - centre) / width, (targets - centre) / width

    @staticmethod
    def _sums(points: np.ndarray, masses: np.ndarray, at: np.ndarray) -> np.ndarray:
        order = np.argsort(points)
        points, masses = points[order], masses[order]
        first, last = np.searchsorted(points, at - 1, "right"), np.searchsorted(points, at + 1, "left")
        running = np.zeros((3, len(points) + 1))
        np.cumsum([masses, masses * points, masses * points**2], axis=1, out=running[:, 1:])
        zeroth, linear, square = running[:, last] - running[:, first]
        return (1 - at**2) * zeroth + 2 * at * linear - square

    def at_targets(self, masses: np.ndarray) -> np.ndarray:
        return self._sums(self.sources, masses, self.targets)

    def at_sources(self, masses: np.ndarray) -> np.ndarray:
        return self._sums(self.targets, masses, self.sources)
