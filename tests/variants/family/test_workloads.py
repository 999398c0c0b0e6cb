import pytest
import torch

from variants.conv1d import FAMILY
from variants.errors import InputError
from variants.family.workloads import choose_workloads, expected_outputs, make_inputs


def test_the_default_is_the_tutorials_workload():
    [(name, workload)] = choose_workloads(FAMILY, []).items()
    inputs = make_inputs(FAMILY, workload, seed=0)
    assert name == "note"
    assert (inputs["x"].shape, inputs["state"].shape, inputs["x"].dtype) == (
        (32, 2048, 1),
        (33, 2048, 3),
        torch.bfloat16,
    )
    assert inputs["indices"].tolist() == [*range(1, 32), 0]
    assert "bias" not in inputs


def test_qwen3_next_has_every_parallel_size_at_batches_from_1_to_256():
    shapes = {(w.batch, w.dim) for w in choose_workloads(FAMILY, ["qwen3-next"]).values()}
    assert shapes == {(2**n, dim) for n in range(9) for dim in (1024, 2048, 4096, 8192)}


def test_fields_in_any_order_name_one_workload():
    chosen = choose_workloads(FAMILY, [" dim=512, batch=4,bias=Yes,", "batch=4,dim=512,bias=true"])
    [(name, workload)] = chosen.items()
    assert name == "batch=4,dim=512,bias=true"
    assert (workload.batch, workload.dim, workload.bias, workload.width) == (4, 512, True, 4)


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ("nope", "no workload 'nope'. Choose from note, qwen3-next"),
        ("btach=4", "'btach=4' is not a workload's field. The fields are batch="),
        ("batch=4,batch=8", "batch twice"),
        ("batch=4.5", "whole number"),
        ("batch=0", "batch is 0"),
        ("bias=maybe", "true or false"),
        ("width=9", "from 2 to 8"),
        ("state_len=2", "width - 1 = 3"),
        ("dtype=int8", "float32, float16, bfloat16"),
        ("slots=3", "at least 32"),
    ],
)
def test_a_bad_workload_names_its_cause(choice, words):
    with pytest.raises(InputError, match=words):
        choose_workloads(FAMILY, [choice])


def test_inputs_follow_the_seed_alone_and_survive_the_reference():
    workload = FAMILY.workloads["qwen3-next-tp8-b2"]
    before = torch.get_rng_state()
    first, again, other = (make_inputs(FAMILY, workload, seed) for seed in (1, 1, 2))
    expected = expected_outputs(FAMILY, workload, first)
    assert torch.equal(torch.get_rng_state(), before)
    assert all(torch.equal(first[name], again[name]) for name in first)
    assert not torch.equal(first["x"], other["x"])
    assert not torch.equal(expected["state"], first["state"])


def test_a_sweep_gives_every_combination_up_to_its_limit():
    chosen = choose_workloads(FAMILY, ["dim=256,512,batch=1,8,bias=on"])
    assert list(chosen) == [f"batch={b},dim={d},bias=true" for b in (1, 8) for d in (256, 512)]
    assert [(each.batch, each.dim) for each in chosen.values()] == [(1, 256), (1, 512), (8, 256), (8, 512)]
    with pytest.raises(InputError, match="257 workloads; the limit is 256"):
        choose_workloads(FAMILY, ["batch=" + ",".join(map(str, range(1, 258)))])
