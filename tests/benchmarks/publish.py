"""Where the studies and benchmarks put their tables and figures: docs/figures, which the manual includes."""

import os
import platform
from pathlib import Path

from tabulate import tabulate

FIGURES = Path(__file__).parents[2] / "docs" / "figures"


def table(headers, rows, left=1):
    align = ["left"] * left + ["right"] * (len(headers) - left)
    return tabulate(rows, headers, tablefmt="pipe", colalign=align, disable_numparse=True)


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    names = [line.split(":")[1].strip() for line in lines if line.startswith("model name")]
    return f"{os.cpu_count()} cores ({names[0] if names else platform.machine()})"


def publish(name, *blocks):
    text = "\n\n".join(blocks) + "\n"
    FIGURES.mkdir(exist_ok=True)
    (FIGURES / f"{name}.md").write_text(text, encoding="utf-8")
    print(text)
