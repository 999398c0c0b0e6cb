import math
from types import SimpleNamespace

import pytest
import torch

from study.targets.gate import WrongResult, check, launch_copies
from study.targets.memory import place
from study.targets.returned import ByValue, observe
from variants.plan import Address, Buffer, Plan, Returned

X = torch.randn(64, 48, generator=torch.Generator().manual_seed(0))


def cell(kernel, returns=lambda t: [t["out"]], **tensors):
    """As a launcher's: each tensor is a flat buffer, and results are views of those."""
    flat = {name: each.flatten() for name, each in tensors.items()}
    buffers = tuple(Buffer.dense(name, str(each.dtype)[6:], each.shape) for name, each in flat.items())
    owners = {each.untyped_storage().data_ptr(): name for name, each in tensors.items()}
    returned = tuple(
        Returned(owners[view.untyped_storage().data_ptr()], view.shape, view.stride(), view.storage_offset())
        for view in returns(tensors)
    )
    addresses = {each.name: Address(each.name, each.dtype) for each in buffers}
    plan = Plan("", "", (1,), buffers, addresses=addresses, returned=returned)
    target = SimpleNamespace(run=lambda _, t: kernel(**{n: t[n].view(tensors[n].shape) for n in tensors}))
    return target, plan, {each.name: place(each, flat[each.name]) for each in buffers}


def gate(baseline, other, **choices):
    observed = observe(*baseline[1:], next(launch_copies(*baseline, full=True)).tensors)
    check(*other, ByValue(observed, **choices))
    return observed


def filled(values, dtype=torch.float32):
    want = torch.tensor(values, dtype=dtype)
    return cell(lambda out: out.copy_(want), out=torch.full_like(want, 77))


def formula(dtype=torch.float32, factor=1.0):
    return cell(lambda x, out: out.copy_((x * x.roll(1) + x.exp()) * factor), x=X.to(dtype), out=-X.to(dtype))


@pytest.mark.parametrize(
    ("first", "second", "too_much"),
    [
        (torch.float32, torch.float32, 1.001),
        (torch.float32, torch.float16, 1.02),
        (torch.bfloat16, torch.bfloat16, 1.04),
        (torch.bfloat16, torch.float32, 1.1),
    ],
)
def test_the_tolerance_follows_the_coarsest_type(first, second, too_much):
    gate(formula(first), formula(second, 1.00001))
    with pytest.raises(WrongResult, match="differ from the baseline"):
        gate(formula(first), formula(second, too_much))


def test_arithmetic_in_the_tensors_own_narrow_type_is_no_fault():
    def gelu(inner):
        x = torch.linspace(-4, 4, 4096).bfloat16()
        wide = x.to(inner)
        return cell(lambda x, out: out.copy_(wide / 2 * (1 + (wide / 2**0.5).erf())), x=x, out=-x)

    gate(gelu(torch.float32), gelu(torch.bfloat16))


@pytest.mark.parametrize(("factor", "words"), [(1.012, "larger"), (0.988, "smaller")])
def test_a_wrong_scale_within_the_tolerance_is_no_rounding(factor, words):
    def norms(scale):
        return cell(lambda x, out: out.copy_(x.float().norm(dim=1) * scale), x=X.bfloat16(), out=X[:, 0] * 0)

    gate(norms(1), norms(1 + (factor - 1) * X[:, 0].clamp(-1, 1)))
    gate(norms(1), norms(factor), tolerance=0.02)
    with pytest.raises(WrongResult, match=rf"typically 1\.2% {words} than those of the baseline"):
        gate(norms(1), norms(factor))


def test_a_near_miss_names_the_flag_that_admits_it():
    with pytest.raises(WrongResult, match=r"by up to 0\.001 of the largest value.*--tolerance"):
        gate(formula(), formula(factor=1.001))
    gate(formula(), formula(factor=1.001), tolerance=0.0011)


def test_another_layout_is_compared_by_value():
    plain = cell(lambda out: out.copy_(X), out=X * 0)
    transposed = {"returns": lambda t: [t["out"].T], "out": torch.zeros(48, 64)}
    gate(plain, cell(lambda out: out.copy_(X.T), **transposed))
    gate(
        plain,
        cell(lambda out: out.copy_(X.repeat(1, 2)), lambda t: [t["out"][:, 48:]], out=X.repeat(1, 2) * 0),
    )
    with pytest.raises(WrongResult):
        gate(plain, cell(lambda out: out.copy_(X.view(48, 64)), **transposed))


@pytest.mark.parametrize(
    ("want", "got"),
    [
        (filled([2**33 + 5], torch.int64), filled([5], torch.int32)),
        (filled([2**60 + 1], torch.int64), filled([2**60], torch.int64)),
        (filled([1e6]), filled([math.inf], torch.float16)),
        (filled([1.0]), filled([math.nan])),
        (filled([-1e30, -1e30, -1e30, 1]), filled([-1e30, -1e30, -1e30, 2])),
        (filled([1e4, 1e-3, 1e-3]), filled([1e4, 1e-3, 0])),
        (filled([1, 2]), filled([1, 2, 3])),
    ],
)
def test_no_overflow_or_large_neighbour_hides_a_difference(want, got):
    gate(want, want)
    with pytest.raises(WrongResult):
        gate(want, got)


def test_a_reference_judges_the_baseline_too():
    reference = {"source": "the reference", "reference": [torch.tensor([1.0, 3.0]).double()]}
    gate(filled([1, 2]), filled([1, 3]), **reference)
    with pytest.raises(WrongResult, match=r"differ from the reference, first at \[1\] \(2, expected 3\)"):
        gate(filled([1, 2]), filled([1, 2]), **reference)


def test_what_neither_cell_writes_is_no_result():
    half = [cell(lambda out: out[:32].fill_(1), out=start) for start in (X.clone(), -X)]
    gate(*half)
    with pytest.raises(WrongResult, match="where the baseline writes nothing"):
        gate(half[0], cell(lambda out: out.fill_(1), out=-X))
    with pytest.raises(WrongResult, match="the kernel did not write it"):
        gate(half[0], cell(lambda out: None, out=-X))


def test_what_the_baseline_leaves_alone_must_stay_and_scratch_need_not():
    baseline = cell(lambda x, work, out: (out.fill_(1), work.fill_(2)), x=X, work=X * 0, out=-X)
    free = cell(
        lambda work, new, out: (out.fill_(1), work.fill_(3), new.fill_(4)), work=X * 0, new=X + 1, out=-X
    )
    assert gate(baseline, free).unchecked == ("work",)
    for name, values in (("x", X.half()), ("renamed", X.T.contiguous())):
        spoiling = cell(lambda out, **t: (out.fill_(1), t.popitem()[1][3].zero_()), **{name: values}, out=-X)
        with pytest.raises(WrongResult, match=f"{name}: .* changed, but the baseline leaves it alone"):
            gate(baseline, spoiling)


def test_an_input_that_shares_its_storage_with_the_result_must_stay():
    shared = {"returns": lambda t: [t["both"][1]], "both": X}
    with pytest.raises(WrongResult, match="both: 48 of 3,072 elements changed"):
        gate(cell(lambda both: both[1].fill_(1), **shared), cell(lambda both: both[:2].fill_(1), **shared))
