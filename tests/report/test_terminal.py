"""The text of plans and summaries."""

from qnngp_pl.report import terminal


def test_score_format_hides_size_of_failed_fit():
    assert terminal._format_score({"score": -29981.0, "error": 55.4}) == "below -1"
    assert terminal._format_score({"score": -0.25, "error": 0.1}) == "-0.250 ± 0.100"
