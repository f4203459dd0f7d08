"""Charts, tables and buttons as every page shows them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import pandas as pd
import streamlit as st

from ecgcore.core.metric_registry import METRICS, get_metric_info
from ecgcore.io.table_export import to_csv
from ecgcore.plotting.style import PLOTLY_CONFIG, Figure

if TYPE_CHECKING:
    from streamlit.delta_generator import DeltaGenerator

    from ecgcore.plotting.html_report import Document

# Empirical sizes of a table's text.
_CHARACTER_WIDTH_PX = 7
_CELL_PADDING_PX = 16
_MAX_COLUMN_WIDTH_PX = 480


def show_chart(figure: Figure, key: str | None = None) -> None:
    """Draw a figure."""
    st.plotly_chart(figure, config=PLOTLY_CONFIG, key=key)


def select_chart_point(figure: Figure, key: str) -> Mapping[str, Any] | None:
    """Draw the figure and return the point that was last clicked."""
    points = st.plotly_chart(
        figure, config=PLOTLY_CONFIG, key=key, on_select="rerun", selection_mode="points"
    ).selection["points"]
    return points[0] if points else None


def select_segmented_option[Option](
    label: str, options: Sequence[Option] | Mapping[Option, str], key: str, **kwargs: Any
) -> Option:
    """Draw a segmented control, and return the selected option. Labels are Markdown: never pass users' text."""
    titles = options if isinstance(options, Mapping) else {option: str(option) for option in options}
    default = kwargs.pop("default", next(iter(titles)))
    selected = st.segmented_control(
        label,
        list(titles),
        default=default,
        required=True,
        format_func=titles.__getitem__,
        key=key,
        persist_state="session",
        **kwargs,
    )
    return default if selected is None else selected  # type: ignore[no-any-return]


def select_tab[Tab: StrEnum](tab_type: type[Tab], key: str, **kwargs: Any) -> tuple[Tab, DeltaGenerator]:
    """Draw a tab for each member of `tab_type`, and return the open one with its container."""
    containers = st.tabs([tab.value for tab in tab_type], key=key, on_change="rerun", **kwargs)
    index = next((index for index, container in enumerate(containers) if container.open), 0)
    return list(tab_type)[index], containers[index]


def _compute_text_width_px(column: pd.Series) -> int:
    """Return a width that fits the longest text. Streamlit's own estimate truncates a rare long one."""
    max_length = max(map(len, [get_metric_info(str(column.name)).label, *column.dropna()]))
    return min(_CHARACTER_WIDTH_PX * max_length + _CELL_PADDING_PX, _MAX_COLUMN_WIDTH_PX)


def _build_column_config(frame: pd.DataFrame, text_columns: Collection[str]) -> dict[str, Any]:
    config = {}
    for name in frame.columns:
        metric = get_metric_info(str(name))
        width = _compute_text_width_px(frame[name]) if name in text_columns else None
        if metric not in METRICS.values():
            if width:
                config[name] = st.column_config.Column(width=width)
        elif pd.api.types.is_float_dtype(frame[name]):
            config[name] = st.column_config.NumberColumn(metric.label, help=metric.help, format=f"%.{metric.digits}f")
        else:
            config[name] = st.column_config.Column(metric.label, help=metric.help, width=width)
    return config


def show_table(
    frame: pd.DataFrame, key: str | None = None, *, text_columns: Collection[str] = (), **kwargs: Any
) -> int | None:
    """Draw a sortable table with help on each metric. With a `key`, return the index of the selected row, if any.

    Each of `text_columns` is as wide as its longest text.
    """
    if frame.index.name:
        frame = frame.reset_index()
    kwargs |= {"hide_index": True, "column_config": _build_column_config(frame, text_columns), "placeholder": "–"}
    if key is None:
        st.dataframe(frame, **kwargs)
        return None
    event = st.dataframe(frame, key=key, on_select="rerun", selection_mode="single-row", **kwargs)
    return next((index for index in event.selection["rows"] if index < len(frame)), None)


def show_metrics(values: Mapping[str, float], intervals: Mapping[str, str] | None = None) -> None:
    """Show `values` in a row, each above its text in `intervals`: a formatted interval, or why it is missing."""
    with st.container(horizontal=True):
        for name, value in values.items():
            metric = get_metric_info(name)
            st.metric(
                metric.label,
                metric.format(value),
                (intervals or {}).get(name),
                "off",
                help=metric.help,
                delta_arrow="off",
                width="content",
            )


def show_download_button(label: str, file_name: str, content: Callable[[], str | bytes], **kwargs: Any) -> None:
    """Draw a download button. `content` runs on the click, on a thread without access to the session state."""
    st.download_button(label, content, file_name, on_click="ignore", icon=":material/download:", **kwargs)


def show_csv_download(label: str, file_name: str, frame: pd.DataFrame, **kwargs: Any) -> None:
    """Draw a button that downloads `frame` as CSV."""
    show_download_button(label, file_name, lambda: to_csv(frame), **kwargs)


def show_report_download(name: str, build: Callable[[], Document]) -> None:
    """Draw the Report button. `build` runs on the click."""
    show_download_button(
        "Report",
        f"{name}-report.html",
        lambda: build().to_html(),
        type="primary",
        help="One HTML file that works offline, with methods, settings and digests.",
    )
