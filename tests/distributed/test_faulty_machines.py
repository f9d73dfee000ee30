"""Machines whose GPUs lose direct copies, or on which NCCL loads and cannot start."""

import numpy as np
import pytest

import renom_like as rm
from renom_like.cuda import _copies, _nccl
from renom_like.distributed import _gpu_sums
from tests.distributed.support import launch
from tests.support import normal


@pytest.fixture
def untried(two_gpus):
    caches = _copies.copies_arrive, _copies._warn_of_lost_copies, _gpu_sums.nccl_summer
    for cache in caches:
        cache.cache_clear()
    yield
    for cache in caches:
        cache.cache_clear()


def test_lost_copies_go_through_the_host(untried, simulator):
    values = normal(3, 4, 5).astype(np.float32)
    with (
        simulator.injected("lost-peer-copies"),
        pytest.warns(RuntimeWarning, match="IOMMU") as seen,
    ):
        for start, end in [(0, 1), (1, 0), (0, 1)]:
            with rm.use_device(start):
                source = rm.GPUValue(values).transpose(2, 0, 1)[::2]
            with rm.use_device(end):
                target = rm.GPUValue(shape=source.shape)
            target.copy_from(source)
            np.testing.assert_array_equal(target.new_array(), values.transpose(2, 0, 1)[::2])
    assert len(seen) == 1


def test_a_sound_pair_is_tried_once(untried, simulator):
    source = rm.GPUValue(np.ones(3))
    with rm.use_device(1):
        target = rm.GPUValue(shape=3)
    for copies, reads in [(2, True), (1, False)]:
        with simulator.counting() as added:
            target.copy_from(source)
        assert (added["cuMemcpyPeerAsync"], added["bytes_to_host"] > 0) == (copies, reads)


def test_an_nccl_that_sums_nothing_is_not_used(untried, monkeypatch):
    monkeypatch.setattr(_nccl, "sum_together", lambda *_: None)
    with pytest.warns(RuntimeWarning, match="wrong sum in a trial"):
        assert _gpu_sums.summer_for.__wrapped__((0, 1)) is _gpu_sums.sum_by_copies


@pytest.mark.parametrize(
    ("fault", "ranks", "told"),
    [
        ("lost-peer-copies", None, ["IOMMU", "NCCL_P2P_DISABLE=1"]),
        ("ncclCommInitRank=2", None, ["summed by copies"]),
        ("ncclCommInitRank=2", 2, ["summed through the host"]),
        pytest.param("ncclCommInitRank=2@2", None, ["ncclGroupEnd"], marks=pytest.mark.full),
        pytest.param("ncclAllReduce=2", None, ["summed by copies"], marks=pytest.mark.full),
        pytest.param("ncclAllReduce=2", 2, ["ncclAllReduce"], marks=pytest.mark.full),
        pytest.param("ncclGetUniqueId=2", 2, ["On rank 0"], marks=pytest.mark.full),
    ],
)
def test_training_gives_the_same_result(fault, ranks, told):
    output = launch("faulty_machine", *told, ranks=ranks, gpus=2, options=["--inject", fault])
    assert output.count("checked") == (ranks or 1)
