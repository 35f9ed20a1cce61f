"""Run with the cap in bytes. Fails unless PyTorch sees a GPU of that size and lives at its edge."""

import sys
import time

import torch

MIB = 1 << 20


def fill() -> list[torch.Tensor]:
    """Allocate until that is refused."""
    blocks: list[torch.Tensor] = []
    try:
        while True:
            blocks.append(torch.ones(256 * MIB, dtype=torch.uint8, device="cuda"))
    except torch.cuda.OutOfMemoryError:
        return blocks


def main(cap: int) -> None:
    assert abs(torch.cuda.mem_get_info()[1] - cap) < MIB, torch.cuda.mem_get_info()
    assert abs(torch.cuda.get_device_properties(0).total_memory - cap) < MIB

    x = torch.ones(1024, 1024, device="cuda")
    assert (x @ x)[0, 0].item() == 1024  # which also sets cuBLAS up before the capture
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = x @ x
    x.fill_(2)
    graph.replay()
    assert y[0, 0].item() == 4096

    for _ in range(2):  # what is freed can be had again
        held = len(blocks := fill()) * 256 * MIB
        print(f"PyTorch {torch.__version__} got {held // MIB} MiB under a cap of {cap // MIB} MiB")
        assert cap - 2048 * MIB < held < cap
        time.sleep(6)  # longer than the watcher takes to kill
        del blocks
        torch.cuda.empty_cache()


main(int(sys.argv[1]))
