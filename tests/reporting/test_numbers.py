import pytest

from ndcmh.reporting.numbers import format_quantity


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (999.7, "B", "1 kB"),
        (18_940, "B", "18.9 kB"),
        (2e7, "bit/s", "20 Mbit/s"),
        (0, "s", "0 s"),
        (0.0123, "s", "12.3 ms"),
        (-0.0001, "%", "0.0%"),
        (0.9996, "%", "99.96%"),
        (None, "J", "-"),
    ],
)
def test_figures_are_shown_to_three_digits(value, unit, text):
    assert format_quantity(value, unit) == text
