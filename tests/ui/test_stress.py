from streamlit.testing.v1 import AppTest

from ecgcore.validation.occlusion import compute_occlusion
from ecgcore.validation.quality_curve import compute_quality_performance
from ecgcore.validation.stress import run_stress_test
from tests.validation.planted_models import THRESHOLDS, load_planted_model, read_only_v1, write_planted_corpus


def show_results(stress, quality, occlusion, classifier, cases):
    from ecgcore.ui.stress import show_occlusion, show_quality_performance, show_stress

    show_stress(stress, classifier, cases)
    show_quality_performance(quality)
    show_occlusion(occlusion, classifier, cases)


def test_ecgs_open_with_the_corpus_and_are_replaced_by_hints_without_it(tmp_path):
    classifier, cases = load_planted_model(read_only_v1, write_planted_corpus(tmp_path))
    results = (
        run_stress_test(classifier, cases, THRESHOLDS, perturbations=[("gain", 0.5), ("gain", 1.1), ("mains", 0)]),
        compute_quality_performance(classifier, cases, THRESHOLDS, max_ecg_count=6),
        compute_occlusion(classifier, cases, max_ecg_count=2),
    )
    app = AppTest.from_function(show_results, args=(*results, classifier, cases), default_timeout=60).run()
    assert "**After:** tall V1 at 0.119" in [item.value for item in app.markdown]
    app.selectbox[0].select("Gain × 1.1").run()
    assert not app.exception
    assert "**After:** tall V1 at 0.119" not in [item.value for item in app.markdown]
    assert len(app.get("plotly_chart")) == 6

    app = AppTest.from_function(show_results, args=(*results, None, None), default_timeout=60).run()
    assert len(app.get("plotly_chart")) == 3
    assert sum("opens here" in item.value for item in app.caption) == 2
