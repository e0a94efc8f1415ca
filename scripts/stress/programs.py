"""Real programs: DTensor over gloo in two processes, DataLoader workers, and a transformer."""

import os
import tempfile

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh
from torch.utils.data import DataLoader, TensorDataset

from torchbridge import view


def assert_exact(tensor: torch.Tensor) -> None:
    v = view(tensor)
    assert (v.ptr, v.shape, v.strides) == (tensor.data_ptr(), tensor.shape, tensor.stride())
    assert v.numpy().astype("f8").tolist() == tensor.double().tolist()


def one_rank(rank: int, store: str) -> None:
    dist.init_process_group("gloo", init_method=f"file://{store}", rank=rank, world_size=2)
    whole = torch.arange(24.0).view(4, 6)
    sharded = distribute_tensor(whole, init_device_mesh("cpu", (2,)), [Shard(0)])
    try:
        view(sharded)
    except BufferError as error:
        assert "DTensor" in str(error) and "to_local()" in str(error), error
    else:
        raise AssertionError("a DTensor was viewed")
    assert_exact(sharded.to_local())
    view(sharded.to_local()).numpy()[:] += 100 * (rank + 1)
    assert torch.equal(sharded.full_tensor(), whole + torch.tensor([[100], [100], [200], [200]]))
    dist.barrier()
    dist.destroy_process_group()


def distributed() -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(one_rank, (f"{folder}/store",), nprocs=2)


def collate(rows: list[tuple[torch.Tensor]]) -> torch.Tensor:
    batch = torch.stack([row for (row,) in rows])
    view(batch).numpy()[:] *= 2
    return batch


def data_loader() -> None:
    data = torch.arange(600.0).view(100, 6)
    for start in ("fork", "spawn"):
        loader = DataLoader(
            TensorDataset(data), 8, num_workers=2, collate_fn=collate, multiprocessing_context=start
        )
        # The batches' shared memory must outlive the tensors and the workers.
        arrays = [view(batch).numpy() for batch in loader]
        assert [row for array in arrays for row in array.tolist()] == (2 * data).tolist()


def transformer() -> None:
    model = torch.nn.Transformer(32, 4, 2, 2, 64, batch_first=True)
    before = [(view(p), view(p).numpy(), p.tolist()) for p in model.parameters()]
    for parameter in model.parameters():
        assert_exact(parameter)
    model.to(torch.bfloat16)
    x = torch.ones(1, 3, 32, dtype=torch.bfloat16)
    model(x, x).sum().backward()
    for parameter, (old_view, old_export, values) in zip(model.parameters(), before, strict=True):
        assert view(parameter).torch_dtype == torch.bfloat16
        assert_exact(parameter)
        assert_exact(parameter.grad)
        assert old_view.numpy().tolist() == old_export.tolist() == values


if __name__ == "__main__":
    torch.manual_seed(0)
    for program in (distributed, data_loader, transformer):
        program()
        print(program.__name__, "passed")
