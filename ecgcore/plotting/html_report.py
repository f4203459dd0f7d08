"""Reports as one HTML file that works offline."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from importlib import metadata
from pathlib import Path

import pandas as pd

import ecgcore
from ecgcore.core.decisions import Decision
from ecgcore.io.table_export import format_latex_table, format_metric_table
from ecgcore.plotting.style import Figure, read_plotly_script, render_figure_html

# Empirical limits that keep a report readable and its file small.
MAX_DIAGRAM_COUNT = 6
MAX_TABLE_ROWS = 500
_VERSIONED_LIBRARIES = ("numpy", "scipy", "pandas", "scikit-learn", "torch", "plotly")


@dataclass(frozen=True)
class Section:
    """A heading with an optional paragraph, figure and table, in that order.

    With `include_latex`, the table is followed by its LaTeX source in a collapsed block.
    """

    title: str
    text: str = ""
    figure: Figure | None = None
    table: pd.DataFrame | None = None
    include_latex: bool = False


@dataclass(frozen=True)
class Document:
    """The content of a report.

    Attributes
    ----------
    title : str
    verdicts : sequence of (str, str)
        The headline and explanation of each verdict.
    sections : sequence of Section
    methods : str
        One paragraph on how the results were computed.
    settings : mapping of str to object
        The options of the analysis, by name.
    digests : mapping of str to str or None
        The SHA-256 digest of each input, by name.
    notes : sequence of str
    decisions : sequence of Decision
        How the input was read.
    include_latex : bool
        Whether the table of every section has its LaTeX source.
    """

    title: str
    verdicts: Sequence[tuple[str, str]]
    sections: Sequence[Section]
    methods: str
    settings: Mapping[str, object]
    digests: Mapping[str, str | None]
    notes: Sequence[str] = ()
    decisions: Sequence[Decision] = ()
    include_latex: bool = False

    def to_html(self) -> str:
        """Render the report, with today's date, the library versions and plotly.js embedded."""
        import jinja2

        environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
        environment.filters |= {
            "render_figure": render_figure_html,
            "format_table": format_metric_table,
            "format_latex": format_latex_table,
        }
        versions = {"ecgcore": ecgcore.__version__} | {name: metadata.version(name) for name in _VERSIONED_LIBRARIES}
        return environment.get_template("html_report.html").render(
            vars(self), versions=versions, today=date.today(), script=read_plotly_script()
        )
