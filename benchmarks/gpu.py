"""bregdask on a GPU beside a blocked PyTorch product with `topk` on the same card, in one run.

    python benchmarks/gpu.py [--rows 1000000] [--features 128] [-k 10]

It needs the gpu extra and a CUDA build of PyTorch. bregdask starts from the raw features in the
host's memory. PyTorch is handed float32 unit vectors that are already on the GPU, tries its block
shapes on a sample, and is timed at the best. Wrong neighbours are counted on sampled rows.
"""

import argparse
import os
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from search import best_time
from workloads import clusters

import bregdask as bd

CHECKED_ROWS = 10_000
TRIAL_ROWS = 2**15
BLOCKS = [(1024, 2**20), (4096, 2**20), (4096, 2**17), (2**15, 2**14)]
Select = Callable[[torch.Tensor, int], tuple[torch.Tensor, torch.Tensor]]


def topk_by_stripes(scores: torch.Tensor, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The k highest lie in the k stripes with the highest maxima, so `topk` reads far less."""
    rows, width = scores.shape
    if width % 64 or width < 128 * k:
        return scores.topk(k)
    stripes = scores.view(rows, 64, -1).amax(dim=1).topk(k).indices
    columns = (stripes[:, :, None] + torch.arange(0, width, width // 64, device="cuda")).flatten(1)
    values, best = scores.gather(1, columns).topk(k)
    return values, columns.gather(1, best)


def blocked(
    select: Select, x: torch.Tensor, k: int, block: tuple[int, int], queries: int
) -> np.ndarray:
    found = []
    for start in range(0, queries, block[0]):
        values, columns = [], []
        for first in range(0, len(x), block[1]):
            scores = x[start : start + block[0]] @ x[first : first + block[1]].T
            scores.diagonal(start - first).fill_(-torch.inf)
            top, where = select(scores, min(k, scores.shape[1]))
            values.append(top)
            columns.append(where + first)
        found.append(torch.hstack(columns).gather(1, torch.hstack(values).topk(k).indices))
    return torch.vstack(found).cpu().numpy()


def judge(unit: torch.Tensor, k: int) -> Callable[[np.ndarray], int]:
    """Counts the neighbours that are farther than the k-th of a float64 brute force."""
    checked = np.random.default_rng(0).choice(len(unit), min(CHECKED_ROWS, len(unit)), False)
    kth = []
    for row in checked:
        distances = (unit - unit[row]).square_().sum(dim=1)
        distances[row] = torch.inf
        kth.append(distances.topk(k, largest=False).values[-1])
    allowed = torch.stack(kth)[:, None] * (1 + 2.0**-35)

    def wrong(found: np.ndarray) -> int:
        own = checked[:, None]
        assert (np.diff(np.sort(np.hstack([found[checked], own]))) > 0).all(), "a row is repeated"
        return int(((unit[found[checked]] - unit[own]).square().sum(dim=2) > allowed).sum())

    return wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=128)
    parser.add_argument("-k", type=int, default=10)
    arguments = parser.parse_args()
    x, k = clusters(arguments.rows, arguments.features), arguments.k
    print(f"{len(x):,} × {x.shape[1]} clusters, cosine, k = {k}")
    print(f"{torch.cuda.get_device_name()}, {os.cpu_count()} cores, PyTorch {torch.__version__}")
    unit = torch.nn.functional.normalize(torch.from_numpy(x).cuda().double())
    wrong, unit32 = judge(unit, k), unit.float()

    def report(name: str, seconds: float, found: np.ndarray) -> None:
        count = f"{wrong(found):,} wrong of {min(CHECKED_ROWS, len(x)) * k:,}"
        print(f"  {name:52}{seconds:7.2f} s {seconds / ours:6.1f}×  {count}", flush=True)

    os.environ["BREGDASK_KERNEL"] = "cuda"
    bd.nearest_neighbors(x[:TRIAL_ROWS], "cosine", k)  # compiles the kernels
    ours, result = best_time(lambda: bd.nearest_neighbors(x, "cosine", k))
    report("bregdask", ours, result["neighbor"].values)
    for precision, torch.backends.cuda.matmul.allow_tf32 in (("float32", False), ("TF32", True)):
        for select in (torch.topk, topk_by_stripes):
            search = partial(blocked, select, unit32, k)
            trials = {b: best_time(partial(search, b, min(TRIAL_ROWS, len(x))), 2) for b in BLOCKS}
            block = min(BLOCKS, key=lambda b: trials[b][0])
            name = f"PyTorch {precision}, {select.__name__}, {block}"
            report(name, *best_time(partial(search, block, len(x)), 2))


if __name__ == "__main__":
    main()
