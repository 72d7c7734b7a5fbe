"""What every table that users get can do."""

from psformula.render.document import Document
from psformula.render.labels import Given
from psformula.render.latex import latex


class Text(str):
    """It shows at a prompt as it prints."""

    __repr__ = str.__str__


class Printable:
    """It prints, and shows in a notebook, as its document. Each method takes `labels`, a dict of display names."""

    def _document(self, labels: Given = None) -> Document:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self._document().text()

    def _repr_html_(self) -> str:
        return self.to_html()

    def summary(self, *, labels: Given = None) -> str:
        """The printed table."""
        return Text(self._document(labels).text())

    def to_markdown(self, *, labels: Given = None) -> str:
        """The header, table and notes as Markdown."""
        return self._document(labels).markdown()

    def to_latex(self, caption: str | None = None, label: str | None = None, *, labels: Given = None) -> str:
        """The same as LaTeX, ruled by booktabs if that is loaded. A `caption` or a `label` to cite makes it a float."""
        return latex(self._document(labels), caption, label)

    def to_html(self, *, labels: Given = None) -> str:
        """The same as a fragment of HTML."""
        return self._document(labels).html()
