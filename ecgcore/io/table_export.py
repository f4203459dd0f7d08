"""Exporting tables as CSV and LaTeX, with users' text escaped."""

import re
from collections.abc import Sequence

import pandas as pd

from ecgcore.core.metric_registry import get_metric_info

_LATEX_ESCAPES = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "\n": " ",
}
# The symbols in metric labels and formatted values, of which pdfLaTeX cannot read all.
_LATEX_SYMBOLS = str.maketrans(
    {"–": "--", "−": "$-$", "≥": r"$\geq$", "≤": r"$\leq$", "Δ": r"$\Delta$", "κ": r"$\kappa$", "→": r"$\to$"}
)


# Quotes that are already there get one more, so that reading the file restores every cell exactly.
_FORMULA_PATTERN = r"'*\s*[=+@-]"


def _escape_cell(cell: object) -> object:
    is_formula = isinstance(cell, str) and re.match(_FORMULA_PATTERN, cell) and not re.fullmatch(r"[+-]?[\d.]+", cell)
    return f"'{cell}" if is_formula else cell


def escape_csv_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    """Prefix a quote to every cell and label that a spreadsheet would evaluate as a formula."""
    frame = frame.rename(columns=_escape_cell)
    if frame.index.dtype.kind == "O":
        frame = frame.rename(index=_escape_cell).rename_axis(index=_escape_cell)
    for index, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            frame.isetitem(index, frame.iloc[:, index].map(_escape_cell))
    return frame


def unescape_csv_formulas(cells: pd.Series) -> pd.Series:
    """Remove the quote that `escape_csv_formulas` adds from a column of text."""
    if not cells.str.startswith("'").any():
        return cells
    return cells.str.replace(f"^'({_FORMULA_PATTERN})", r"\1", regex=True)


def to_csv(frame: pd.DataFrame, *, header: bool = True) -> str:
    """Format `frame` as CSV with formulas escaped. The index is written only if it has a name."""
    return str(
        escape_csv_formulas(frame).to_csv(index=frame.index.name is not None, header=header, lineterminator="\n")
    )


def format_metric_table(table: pd.DataFrame) -> pd.DataFrame:
    """Label and round each metric as the registry says. A named index becomes the first column."""
    table = table.reset_index() if table.index.name else table
    floats = {name: table[name].map(get_metric_info(str(name)).format) for name in table.select_dtypes("float")}
    return table.assign(**floats).rename(columns=lambda name: get_metric_info(str(name)).label)


def escape_latex(text: object) -> str:
    """Escape the characters that LaTeX would interpret."""
    return re.sub(r"[\\~^<>|\[\]\n&%$#_{}]", lambda match: _LATEX_ESCAPES.get(match[0], "\\" + match[0]), str(text))


def format_booktabs_table(header: Sequence[str], groups: Sequence[Sequence[Sequence[str]]], caption: str) -> str:
    """Format cells that are already LaTeX as a table, with a rule between the `groups` of rows."""
    lines = [
        r"\begin{table}[ht]",
        r"\centering",
        rf"\caption{{{caption}}}",
        rf"\begin{{tabular}}{{l{'c' * (len(header) - 1)}}}",
    ]
    lines += [r"\toprule", " & ".join(header) + r" \\"]
    for rows in filter(None, groups):
        lines += [r"\midrule", *(" & ".join(row) + r" \\" for row in rows)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def _format_latex_cell(cell: object) -> str:
    text = "--" if pd.isna(cell) else escape_latex(cell).translate(_LATEX_SYMBOLS)
    # After the line break that ends a row, LaTeX would read a leading asterisk as part of that command.
    return "{}" + text if text.startswith("*") else text


def format_latex_table(table: pd.DataFrame, caption: str) -> str:
    """Format `table` as `format_metric_table` does, as a booktabs table with every cell and `caption` escaped."""
    cells = format_metric_table(table)
    rows = [list(map(_format_latex_cell, row)) for row in cells.itertuples(index=False)]
    return format_booktabs_table(list(map(_format_latex_cell, cells.columns)), [rows], _format_latex_cell(caption))
