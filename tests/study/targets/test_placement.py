import random

import pytest
import torch

from study.targets.placement import scatter


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
def test_two_small_tensors_lie_another_distance_apart_in_each_timing():
    def distance():
        holes, device = scatter(torch.device("cuda")), "cuda"
        first, second = (torch.zeros(2048, device=device) for _ in range(2))
        del holes
        return second.data_ptr() - first.data_ptr()

    assert len({distance() for _ in range(10)}) >= 5


def test_the_holes_do_not_follow_the_runs_seed():
    def sizes():
        torch.manual_seed(0)
        random.seed(0)
        return [len(each) for each in scatter(torch.device("cpu"))]

    assert sizes() != sizes()
