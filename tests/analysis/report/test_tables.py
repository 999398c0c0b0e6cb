from dataclasses import replace

import pandas as pd

from analysis.report.tables import facts_table
from tests.analysis.synthetic import attributed, exact


def test_many_facts_go_down_the_side_with_sizes_in_order_and_no_variation_mixed_in():
    facts = [
        ("baseline", "cell", "bursts_of_256_bytes", 2, "per program"),
        ("baseline", "cell", "fill", 0.25, "fraction"),
        ("a", "cell", "bursts_of_8_bytes", 6146, "per program"),
        ("a", "variation:other", "bursts_of_8_bytes", 1, "per program"),
    ]
    table = pd.DataFrame(facts, columns=["cell", "role", "name", "value", "unit"])
    shown = facts_table(attributed(replace(exact("a", lambda on: 1.0), facts=table)))
    assert shown.header == ("cell", "baseline", "a")
    assert shown.rows == (
        ("bursts of 8 bytes (per program)", "–", "6,146"),
        ("bursts of 256 bytes (per program)", "2", "–"),
        ("fill", "25%", "–"),
    )
