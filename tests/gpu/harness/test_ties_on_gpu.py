"""Other orders among ties are drawn on the GPU, where the scores are."""

import pytest
import torch

import kernelgate

INPUTS = {"x": {"shape": ["m", "n"], "normal": {}}, "y": {"shape": ["m", "n"], "normal": {}}}


@pytest.mark.parametrize(("error", "status"), [(0, "passed"), (1, "incorrect")])
def test_the_last_of_equal_scores_may_be_chosen(error, status):
    def reference(x, y):
        return y.gather(1, x.argmax(-1, keepdim=True))

    def candidate(x, y):
        return reference(x.flip(1), y.flip(1)) + torch.tensor(error)

    options = {"sizes": {"m": 240, "n": 64}, "dtype": "bfloat16", "trials": 2, "seed": 1}
    done = kernelgate.check(reference, candidate, inputs=INPUTS, device="cuda", **options)
    assert done.status == status
