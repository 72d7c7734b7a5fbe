"""What all plots share: a style that reads in black and white, and labels that stay text."""

import textwrap
import warnings
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from psformula.errors import PsformulaWarning, listing
from psformula.render.document import one_line

MARKERS = "osD^vP<>X*hp"
LINES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)), (0, (8, 2)))
# Okabe and Ito's colours; markers and line styles carry the same distinctions.
COLOURS = ("#000000", "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
#: From 3.11, matplotlib's own font of placeholders. Named, it stands in without a warning for each character.
LAST_RESORT = "Last Resort High-Efficiency"


def style(k: int) -> dict[str, Any]:
    return {"marker": MARKERS[k % len(MARKERS)], "color": COLOURS[k % len(COLOURS)]}


def plain(text: Any, width: int = 70) -> str:
    """Wrapped to at most two lines, with dollar signs kept from starting mathematics."""
    lines = textwrap.wrap(one_line(str(text)), width) or [""]
    if len(lines) > 2:
        lines = [lines[0], "…" + one_line(str(text))[-(width - 1) :]]
    return "\n".join(lines).replace("$", r"\$")


def axes(ax: Any, height: float = 4.2, width: float = 7.5) -> Any:
    """`ax`, or new axes. A bare figure in its place gets new axes and the height, without pyplot."""
    from matplotlib.figure import Figure

    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure()
    if isinstance(ax, Figure):
        ax.set(size_inches=(width, min(height, 80)), layout_engine="constrained")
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


def with_fonts(draw: Callable[..., Any]) -> Callable[..., Any]:
    """Text in a script that the plot's font lacks gets an installed font that has it, or else one warning."""

    @wraps(draw)
    def drawn(*arguments: Any) -> Any:
        from matplotlib.font_manager import findfont, fontManager
        from matplotlib.text import Text

        ax, lacking = draw(*arguments), list[str]()
        boxes = {LAST_RESORT} & set(fontManager.get_font_names())
        for text in (text for text in ax.figure.findobj(Text) if not text.get_text().isascii()):
            own = findfont(text.get_fontproperties())
            families = {sign: _family_with(sign) for sign in text.get_text() if sign != "\n" and not _has(own, sign)}
            lacking += [sign for sign, family in families.items() if family is None]
            text.set_fontfamily([*text.get_fontfamily(), *dict.fromkeys(filter(None, families.values())), *boxes])
        if lacking:
            signs = listing(dict.fromkeys(lacking), quote=False)
            message = (
                f"No installed font has {signs}, which show as boxes. Install one, such as Noto Sans, or pass labels=."
            )
            warnings.warn(message, PsformulaWarning, stacklevel=4)
        return ax

    return drawn


def _has(font_file: str, sign: str) -> bool:
    from matplotlib.font_manager import get_font

    return bool(get_font(font_file).get_char_index(ord(sign)))


@cache
def _family_with(sign: str) -> str | None:
    from matplotlib.font_manager import fontManager

    regular = (font for font in fontManager.ttflist if (font.style, font.weight) == ("normal", 400))
    return next((font.name for font in regular if font.name != LAST_RESORT and _has(font.fname, sign)), None)
