"""Spreading seeded tasks over cores or machines, with the same numbers however they are spread."""

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")
BATCHES_PER_WORKER = 8


@cache
def _thread_pools() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _one_thread() -> AbstractContextManager:
    """BLAS rounds differently with more threads, and on small matrices it only loses time to them."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _keep_temporaries() -> None:
    """Freeing one large block stops glibc from returning each temporary to the system, which doubles the time."""
    np.empty(30 << 20, dtype=np.uint8)


def _run_batch(work: Callable[[Task], Outcome], tasks: Sequence[Task]) -> list[Outcome]:
    _keep_temporaries()
    with _one_thread(), np.errstate(all="ignore"):
        return [work(task) for task in tasks]


def run_tasks(work: Callable[[Task], Outcome], tasks: Sequence[Task], n_jobs: int | None, label: str) -> list[Outcome]:
    """`work` on each task, in order, with a progress bar on a long run in a terminal or notebook."""
    import joblib
    from tqdm import tqdm

    workers = joblib.effective_n_jobs(n_jobs)
    size = max(len(tasks) // (100 if workers == 1 else BATCHES_PER_WORKER * workers), 1)
    batches = (joblib.delayed(_run_batch)(work, tasks[k : k + size]) for k in range(0, len(tasks), size))
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    results: list[Outcome] = []
    style = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(total=len(tasks), desc=label, delay=2, leave=False, disable=not watched, bar_format=style) as bar:
        for batch in joblib.Parallel(n_jobs, return_as="generator")(batches):
            results += batch
            bar.update(len(batch))
    return results
