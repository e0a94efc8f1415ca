"""Contexts other than a device's primary one."""

import pytest
import stand_in
import torch
from cuda_arrays import Interface, checked, current_context, driver, new_stream, second_context
from racing import Race, ordered_or_control, side_stream, zeros

from torchbridge import view

pytestmark = [stand_in.required, pytest.mark.usefixtures("cuda")]


@ordered_or_control
@pytest.mark.parametrize("source", ["tensor", "interface"])
def test_a_default_stream_is_that_of_the_context_that_torch_is_using(source, ordered):
    there, back, side, default = Race(), Race(), side_stream(), torch.cuda.default_stream()
    array = there.written if source == "tensor" else Interface(there.written, 1)
    views = []

    def take():
        views.append(view(array, stream=side if ordered else -1))

    with second_context() as context:
        assert there.is_ordered(default, side, take) == ordered
        assert back.is_ordered(side, default, views[0].release) == ordered
        assert current_context() == int(context)


def test_the_host_waits_for_the_default_stream_of_the_current_context():
    array = Interface(torch.ones(4).pin_memory(), 1)
    with second_context():
        stand_in.stall(1)
        view(array)
        assert torch.cuda.default_stream().query()


def test_a_context_of_another_device_leaves_the_default_stream_the_primary_ones():
    race, side = Race(), side_stream()

    def take():
        with second_context(device=1) as context:
            view(race.written, stream=side)
            assert current_context() == int(context)

    assert race.is_ordered(torch.cuda.default_stream(), side, take)


def test_a_new_context_at_a_dead_ones_address_gets_its_own_events():
    t, side, contexts = zeros(), side_stream(), []
    for _ in range(3):
        with second_context() as context:
            contexts.append((int(context), checked(driver.cuCtxGetId(context))))
            producer = new_stream()
            stand_in.stall(producer.cuda_stream)
            view(Interface(t, producer), stream=side)
            assert not side.query()
    addresses, ids = map(set, zip(*contexts, strict=True))
    assert (len(addresses), len(ids)) == (1, 3)


def test_a_stream_whose_context_the_driver_will_not_name():
    """As CUDA 12 answers for a green context's stream."""
    race, first, second = Race(), side_stream(), side_stream()

    def take():
        with stand_in.failing("cuStreamGetCtx", driver.CUresult.CUDA_ERROR_NOT_SUPPORTED):
            view(Interface(race.written, first), stream=second)

    assert race.is_ordered(first, second, take)
