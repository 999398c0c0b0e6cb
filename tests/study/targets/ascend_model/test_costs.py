from study.targets.ascend_model.costs import costs_of
from study.targets.ascend_model.model.prices import TimeCause

SOURCE = """\
def kernel(out, x):
    y = tl.load(x)
    tl.atomic_add(
        out,
        y,
    )
"""


def test_a_cost_quotes_the_whole_statement_of_its_line():
    shares = {(2, TimeCause.LOAD_BYTES): 0.25, (5, TimeCause.STORE_BYTES): 0.75}
    costs = costs_of(shares, 8.0, SOURCE, lambda _: "")
    assert [(each.line, each.code, each.us) for each in costs] == [
        (2, "y = tl.load(x)", 2.0),
        (5, "tl.atomic_add(out, y)", 6.0),
    ]
