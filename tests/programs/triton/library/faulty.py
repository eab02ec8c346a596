"""Tests that a GPU would pass, and `pytest --layoutsmt` must not, but for the last."""

from contextlib import suppress

import pytest
import torch
from triton.tools.tensor_descriptor import TensorDescriptor

import kernels


def race():
    total = torch.zeros(1, device="cuda")
    kernels.sum_kernel[(4,)](total, torch.ones(4, device="cuda"), ATOMIC=False)


def test_a_race():
    race()


def test_a_race_before_a_skip():
    race()
    pytest.skip("too late")


@pytest.fixture
def racing():
    race()


def test_a_race_in_a_fixture(racing):
    pass


def test_an_overrun_in_a_config_that_loses():
    kernel = kernels.tuned({"BLOCK": 128, "MASKED": True}, {"BLOCK": 128, "MASKED": False})
    kernel[(1,)](torch.ones(100, device="cuda"), 100, 2.0)


def test_an_overrun_of_a_loaded_pointer():
    rows = [torch.rand(30, device="cuda") for _ in range(8)]
    kernels.gather([x.data_ptr() for x in rows])


def test_a_pointer_to_a_tensor_that_was_freed():
    kernels.gather([torch.rand(32, device="cuda").data_ptr()])


def test_a_conflict_in_gluon():
    x = torch.rand(32, 32, device="cuda")
    kernels.gluon_transpose_kernel[(1,)](torch.empty_like(x), x, PHASES=1)


def test_a_descriptor_larger_than_its_tensor():
    x = torch.rand(8, 128, dtype=torch.float16, device="cuda")
    out, x = (TensorDescriptor(each, [16, 128], [128, 1], [16, 128]) for each in (x.clone(), x))
    kernels.host_descriptor_kernel[(1,)](out, x)


def test_a_graph_whose_refusal_is_caught():
    with suppress(Exception):
        torch.cuda.CUDAGraph()  # graph


def test_another_call_that_needs_a_gpu():
    torch.cuda.current_blas_handle()


def test_a_clean_test_after_those():
    assert kernels.double(torch.ones(3, device="cuda")).sum() == 6
