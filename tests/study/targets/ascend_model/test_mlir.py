import math

import pytest

from study.targets.ascend_model.mlir import read


def only_step(attributes="", result_types="()"):
    results = "%0:4 = " if result_types != "()" else ""
    return read(f'{results}"a.b"() {{{attributes}}} : () -> {result_types} loc(unknown)')


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-3 : i64", -3),
        ("true", True),
        ("2.500000e-01 : f16", 0.25),
        ("0xFF80 : bf16", -math.inf),
        ("dense<0x7F800000> : tensor<4x8xf32>", math.inf),
        ("array<i32>", ()),
        ("array<i64: 1, -2>", (1, -2)),
        ("[[0, 1], [2]]", ((0, 1), (2,))),
        ('"a, b = <c"', "a, b = <c"),
        ("@callee", "callee"),
        ("#hivm.pipe<PIPE_V>", "PIPE_V"),
        ("affine_map<()[s0, s1] -> (s0 * s1, s0)>", "()[s0, s1] -> (s0 * s1, s0)"),
    ],
)
def test_attributes_become_plain_values(text, value):
    assert only_step(f"a = {text}, flag").attributes == {"a": value, "flag": True}


def test_types_give_their_element_and_shape():
    spelled = "index, tensor<4x!tt.ptr<bf16>>, !tt.ptr<tensor<1x16xf32>>, memref<?x8xindex, strided<[8, 1]>>"
    found = only_step(result_types=f"({spelled})")
    assert [(each.element, each.shape, each.is_pointer, each.is_window) for each in found.result_types] == [
        ("index", (), False, False),
        ("bf16", (4,), True, False),
        ("f32", (1, 16), True, True),
        ("index", (-1, 8), False, False),
    ]
