"""The dashboard: ``streamlit run app.py``."""

from pathlib import Path

import streamlit as st

from ecgcore.ui.text import catch_input_errors
from ecgcore.ui.warming import warm_up

# No icons: the browser would fetch the current one from Google for its tab.
PAGE_TITLES = {
    "home": "Home",
    "calibration": "Calibration",
    "validation": "Validation",
    "runs": "Runs",
    "transfer": "Transfer",
    "generation": "Generation",
    "report": "Generator report",
    "study": "Reading study",
    "quality": "Signal quality",
}


def main() -> None:
    """Draw the navigation and run the selected page."""
    # Built in here, since a link straight to a page would otherwise skip this script.
    pages_directory = Path(__file__).parent / "pages"
    pages = [
        st.Page(pages_directory / f"{name}.py", title=title, url_path=name, default=name == "home")
        for name, title in PAGE_TITLES.items()
    ]
    page = st.navigation(pages, position="top")
    st.set_page_config(f"{page.title} · ecgcore", "🫀", layout="wide", initial_sidebar_state=330)
    st.html("<style>.stMainBlockContainer {padding: 4.2rem 2.5rem 3rem; max-width: 1500px}</style>")
    with catch_input_errors():
        page.run()


app = st.App(main, lifespan=warm_up)

if __name__ == "__main__":
    main()
