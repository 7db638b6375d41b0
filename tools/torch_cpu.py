"""Prints the median ms of PyTorch's attention on the CPU. compare.py runs it in each interpreter."""

import argparse
import statistics
import time

import torch

FLUSH_BYTES = 256 << 20  # as `farattn bench` overwrites between runs
MAX_RUNS = 7
BUDGET_MS = 3000  # some builds take seconds a run in 16 bits: their warm-up then stands as the result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dtype")
    for length in "batch", "heads", "kv_heads", "queries", "keys", "dim":
        parser.add_argument(length, type=int)
    parser.add_argument("pattern", choices=["causal", "full"])
    job = parser.parse_args()

    dtype = getattr(torch, job.dtype)
    q = torch.randn(job.batch, job.heads, job.queries, job.dim, dtype=dtype)
    k, v = (torch.randn(job.batch, job.kv_heads, job.keys, job.dim, dtype=dtype) for _ in "kv")
    flush = torch.empty(FLUSH_BYTES, dtype=torch.uint8)

    times: list[float] = []
    while len(times) <= MAX_RUNS and sum(times) < BUDGET_MS:
        flush.zero_()
        start = time.perf_counter()
        torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=job.pattern == "causal", enable_gqa=True)
        times.append(1e3 * (time.perf_counter() - start))
    print(statistics.median(times[1:] or times))


if __name__ == "__main__":
    main()
