"""What all plots share: a style that reads in black and white, and labels that stay text."""

import textwrap
from typing import Any

from psformula.render.document import one_line

MARKERS = "osD^vP<>X*hp"
LINES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
# Okabe and Ito's colours; markers and line styles carry the same distinctions.
COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")


def style(k: int) -> dict[str, Any]:
    return {"marker": MARKERS[k % len(MARKERS)], "color": COLOURS[k % len(COLOURS)]}


def plain(text: Any, width: int = 70) -> str:
    """Wrapped to at most two lines, with dollar signs kept from starting mathematics."""
    lines = textwrap.wrap(one_line(str(text)), width) or [""]
    if len(lines) > 2:
        lines = [lines[0], "…" + one_line(str(text))[-(width - 1) :]]
    return "\n".join(lines).replace("$", r"\$")


def axes(ax: Any, height: float = 4.2) -> Any:
    """`ax`, or new axes. A bare figure in its place gets new axes and the height, without pyplot."""
    from matplotlib.figure import Figure

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure()
    if isinstance(ax, Figure):
        ax.set(size_inches=(7.5, min(height, 80)), layout_engine="constrained")
        ax = ax.add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def rows_axes(ax: Any, labels: list[str], per_row: float = 0.26) -> Any:
    """Axes with a labelled line for each row, the first at the top."""
    labels = [plain(label, 40) for label in labels]
    ax = axes(ax, 1.3 + len(labels) * max(per_row, 0.36 * any("\n" in label for label in labels)))
    ax.set_yticks(range(len(labels)), labels, fontsize=9)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.grid(axis="y", color="0.92")
    ax.set_axisbelow(True)
    return ax


def legend(ax: Any, handles: list[Any], labels: list[Any]) -> None:
    """Beside the axes, where it hides nothing."""
    ax.legend(
        handles,
        [plain(label, 22) for label in labels],
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        frameon=False,
        fontsize=9,
    )
