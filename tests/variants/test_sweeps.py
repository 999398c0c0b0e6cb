import pytest

from variants.sweeps import parse_literal, parse_value


@pytest.mark.parametrize(
    ("text", "value"),
    [("-1", -1), ("1e3", 1000.0), ("true", True), ("None", None), ("0.23.0", "0.23.0"), ("{[]}", "{[]}")],
)
def test_text_that_spells_no_literal_stays_text(text, value):
    assert repr(parse_literal(text)) == repr(value)


@pytest.mark.parametrize(
    ("text", "default", "value"),
    [
        ("1", False, True),
        ("1", 8, 1),
        ("1", 0.5, 1.0),
        ("1", "rows", "1"),
        ("1", None, 1),
        ("false", None, False),
        ("relu", None, "relu"),
    ],
)
def test_a_value_follows_its_default(text, default, value):
    assert repr(parse_value("field", text, default)) == repr(value)
