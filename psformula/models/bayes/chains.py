"""Markov chains run side by side: a Hamiltonian sampler, and how well chains have mixed."""

from collections.abc import Callable

import numpy as np

CHAINS, WARM_UP = 16, 100
TARGET_ACCEPTANCE, MOST_LEAPS = 0.8, 30


def hamiltonian(
    log_density: Callable[[np.ndarray], tuple],
    centre: np.ndarray,
    covariance: np.ndarray,
    length: int,
    thin: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draws of shape (length, chains, p). The warm-up tunes the step and, half way, the metric."""
    root, step = np.linalg.cholesky(covariance), len(centre) ** -0.25
    state = centre + rng.standard_normal((CHAINS, len(centre))) @ root.T
    value, gradient = log_density(state)
    states, warm_up = [], WARM_UP * thin
    for iteration in range(warm_up + length * thin):
        momentum = rng.standard_normal(state.shape)
        energy = np.vecdot(momentum, momentum) / 2 - value
        size = step * rng.uniform(0.6, 1.2, (CHAINS, 1))
        moved, moved_gradient, diverged = state, gradient, np.zeros(CHAINS, dtype=bool)
        for _ in range(min(int(np.ceil(1.6 / step)), MOST_LEAPS)):
            momentum = momentum + size / 2 * (moved_gradient @ root)
            moved = moved + size * (momentum @ root.T)
            diverged |= ~(np.abs(moved - state).max(axis=1) < 20)
            moved[diverged] = state[diverged]
            moved_value, moved_gradient = log_density(moved)
            momentum = momentum + size / 2 * (moved_gradient @ root)
        chance = np.nan_to_num(np.exp(np.minimum(energy + moved_value - np.vecdot(momentum, momentum) / 2, 0)))
        chance[diverged] = 0
        accepted = rng.random(CHAINS) < chance
        state, gradient = (np.where(accepted[:, None], *pair) for pair in ((moved, state), (moved_gradient, gradient)))
        value = np.where(accepted, moved_value, value)
        states.append(state)
        if iteration < warm_up:
            step *= np.exp(0.5 * (chance.mean() - TARGET_ACCEPTANCE))
        if iteration == warm_up // 2:
            seen = np.concatenate(states[warm_up // 4 :])
            prior = 2 * len(centre) / (len(seen) + 2 * len(centre))
            root = np.linalg.cholesky((1 - prior) * np.cov(seen.T).reshape(covariance.shape) + prior * covariance)
    return np.array(states[warm_up::thin])


def mixing(draws: np.ndarray) -> tuple[float, float]:
    """Split R-hat and the effective number of `draws`, of shape (length, chains) (Gelman et al. 2013)."""
    half = len(draws) // 2
    chains = np.hstack([draws[:half], draws[half : 2 * half]])
    within = chains.var(axis=0, ddof=1).mean()
    pooled = within * (half - 1) / half + chains.mean(axis=0).var(ddof=1)
    spectrum = np.abs(np.fft.rfft(chains - chains.mean(axis=0), 2 * half, axis=0)) ** 2
    autocovariance = np.fft.irfft(spectrum, axis=0)[:half].mean(axis=1) / (half - 1)
    correlation = 1 - (within - autocovariance) / pooled
    pairs = correlation[: half // 2 * 2].reshape(-1, 2).sum(axis=1)
    time = 2 * pairs[np.cumprod(pairs > 0) == 1].sum() - 1
    return float(np.sqrt(pooled / within)), chains.size / max(time, 1)
