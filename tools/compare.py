#!/usr/bin/env python3
"""Times `farattn bench` against its peers, in alternating rounds.

A ratio is the peer's time over ours, so above 1 farattn is faster. The peers of the cpu-*
workloads are PyTorch builds, of which the fastest counts. All others come from a peers module,
which has WORKLOADS (for each name, a generator of (peer, call)), median_ms(call), and
normal(*shape), which makes the inputs. The sparse workloads need neither: on an H100 they are held
against a quoted time of MInference, which is not measured here.

examples:
  tools/compare.py --peers-module peers.py causal-16k full-16k --peer cudnn
  tools/compare.py --torch-python venv-a/bin/python --torch-python venv-b/bin/python cpu-f32
  tools/compare.py --peers-module peers.py causal-16k rerope-16k
  tools/compare.py --peers-module peers.py decode-b32 decode-paged decode-q8 --peer cudnn
  tools/compare.py --peers-module peers.py layer-16k
  tools/compare.py causal-16k mask-16k softcap-16k alibi-16k dropout-16k
  tools/compare.py vs-local patterns-128k --seed 1
"""

import argparse
import functools
import gc
import importlib
import json
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(__file__).resolve().parent
TORCH_TYPES = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}

Timings = Iterator[tuple[str, float]]


class Result(NamedTuple):
    ms: float
    share: float
    path: str
    device: str


class Quote(NamedTuple):
    ms: float
    share: float | None = None  # of the causal triangle, where it depends on the inputs


# MInference's kernels on an H100 in f16. The patterns-* ran head by head, as in its forward pass, by the wall clock.
MINFERENCE_ON_H100 = {
    "vs-local": Quote(50.9, 0.100),
    "vs-clustered": Quote(123, 0.258),
    "vs-light": Quote(24.3, 0.044),
    "vs-columns": Quote(31.7, 0.035),
    "block-128k": Quote(45.0),
    "patterns-8k": Quote(37.2, 0.76),
    "patterns-128k": Quote(112, 0.173),
    "patterns-1m": Quote(924, 0.031),
}
SHARE_TOLERANCE = 0.1

# These are held against the peers of another workload, whose K and V are in 16 bits and without pages.
BORROWED_PEERS = {
    "decode-paged": "decode-b32",
    "decode-fp8": "decode-128k",
    "decode-q8": "decode-128k",
    "decode-q4": "decode-128k",
    "paged-16k": "causal-16k",
    "mma-16k": "causal-16k",
}

AGAINST_READ = "cpu-decode"  # needs no peer: `farattn bench` measures its yardstick

# For a workload that adds something to a plainer one of ours, the quotient of their times is what the addition costs.
PLAIN_COUNTERPARTS = {
    **dict.fromkeys(["rerope-16k", "mask-16k", "softcap-16k", "alibi-16k", "dropout-16k"], "causal-16k"),
    "rerope-decode-128k": "decode-128k",
    **BORROWED_PEERS,
}


def output_of(*command: str | Path) -> str:
    """Runs a command, whose own messages explain a failure."""
    finished = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if finished.returncode:
        raise RuntimeError(f"{command[0]} ended with status {finished.returncode}")
    return finished.stdout


def is_cpu(workload: str) -> bool:
    return workload.startswith("cpu-")


class CudaPeers:
    """Lives in this process, since importing PyTorch and compiling its kernels is slow."""

    def __init__(self, path: Path, dtype: str | None, wanted: list[str]) -> None:
        sys.path.insert(0, str(path.resolve().parent))
        self.module = importlib.import_module(path.stem)
        self.torch = importlib.import_module("torch")
        self.wanted = wanted
        if dtype:
            torch_type = getattr(self.torch, TORCH_TYPES[dtype])
            vars(self.module)["normal"] = functools.partial(self.torch.randn, device="cuda", dtype=torch_type)

    def knows(self, workload: str) -> bool:
        return BORROWED_PEERS.get(workload, workload) in self.module.WORKLOADS

    def time(self, workload: str) -> Timings:
        yield from self.time_calls(workload)
        # Only now have the calls let go of their tensors, whose memory farattn needs next.
        gc.collect()
        self.torch.cuda.empty_cache()

    def time_calls(self, workload: str) -> Timings:
        for peer, call in self.module.WORKLOADS[BORROWED_PEERS.get(workload, workload)]():
            if not self.wanted or peer in self.wanted:
                yield peer, self.module.median_ms(call)


class CpuPeers:
    """PyTorch on the CPU, a process for each interpreter."""

    # A build this many times slower than the best cannot win a later round, and may take a minute.
    HOPELESS = 3

    def __init__(self, interpreters: list[str]) -> None:
        self.contenders: dict[str, list[str]] = defaultdict(lambda: interpreters)

    def time(self, workload: str, listing: list[str], dtype: str | None) -> Timings:
        listed_type, *shape, pattern = listing
        arguments = [TORCH_TYPES[dtype or listed_type], *shape, pattern]
        times = {
            python: float(output_of(python, TOOLS / "torch_cpu.py", *arguments)) for python in self.contenders[workload]
        }
        best = min(times.values())
        self.contenders[workload] = [python for python, ms in times.items() if ms < self.HOPELESS * best]
        yield "torch-cpu", best


def list_workloads(farattn: Path) -> dict[str, list[str]]:
    """The columns of `farattn bench --list` by name: type, six lengths and pattern."""
    rows = (line.split(maxsplit=8) for line in output_of(farattn, "bench", "--list").splitlines()[1:])
    return {name: columns for name, *columns in rows}


def time_ours(options: argparse.Namespace, workload: str) -> Result:
    command = [options.farattn, "bench", workload, "--json", "--device", "cpu" if is_cpu(workload) else "gpu"]
    for name in "dtype", "path", "cache", "seed":
        if getattr(options, name):
            command += [f"--{name}", getattr(options, name)]
    line = output_of(*command)
    if not line:
        raise RuntimeError("it does not fit the device")
    result = json.loads(line)
    return Result(*(result[field] for field in Result._fields))


def print_row(workload: str, label: str, peer: str, ours: float, theirs: float, note: str = "") -> None:
    print(f"{workload:20}{label:8}{peer:14}{theirs:11.4f}{ours:11.4f}{theirs / ours:8.3f}  {note}".rstrip(), flush=True)


def print_quoted(workload: str, ours: Result, where: str) -> None:
    """Scales MInference's time to the share that we attended, which holds only for shares near its own."""
    quote = MINFERENCE_ON_H100[workload]
    scale = ours.share / quote.share if quote.share else 1
    where += f", share {ours.share:.4f}"
    if "H100" not in ours.device:
        print_row(workload, "median", "none", ours.ms, float("nan"), f"{where}; MInference is quoted for an H100 only")
    elif abs(scale - 1) > SHARE_TOLERANCE:
        print_row(workload, "median", "none", ours.ms, float("nan"), where)
        raise RuntimeError(f"the share is not within {SHARE_TOLERANCE:.0%} of {quote.share}: try another --seed")
    else:
        note = f"{where}; quoted, not measured: {quote.ms} ms x {scale:.3f}"
        print_row(workload, "median", "minference", ours.ms, quote.ms * scale, note)


def compare(options: argparse.Namespace, workload: str, time_peers: Callable[[str], Timings]) -> float:
    """Returns our median time."""
    ours: list[float] = []
    shares: list[float] = []
    theirs: dict[str, list[float]] = defaultdict(list)
    for number in range(1, options.rounds + 1):
        result = time_ours(options, workload)
        ours.append(result.ms)
        shares.append(result.share)
        for peer, peer_ms in time_peers(workload):
            theirs[peer].append(peer_ms)
            print_row(workload, str(number), peer, result.ms, peer_ms)
    where = f"{result.path} on {result.device}"
    if workload in BORROWED_PEERS:
        where += f"; the peers run {BORROWED_PEERS[workload]}"
    if workload == AGAINST_READ:
        where += f", {statistics.median(shares):.0%} of a streaming read's bandwidth"
    if workload in MINFERENCE_ON_H100:
        print_quoted(workload, result._replace(ms=statistics.median(ours)), where)
    elif not theirs:
        print_row(workload, "median", "none chosen", statistics.median(ours), float("nan"), where)
    for peer, times in theirs.items():
        print_row(workload, "median", peer, statistics.median(ours), statistics.median(times), where)
    return statistics.median(ours)


def print_costs(our_ms: dict[str, float]) -> None:
    for workload, plain in PLAIN_COUNTERPARTS.items():
        if workload in our_ms and plain in our_ms:
            print(f"{workload} takes {our_ms[workload] / our_ms[plain]:.3f} times our own {plain}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="default: all that have a peer")
    add("--peers-module", type=Path, metavar="FILE", help="the CUDA peers")
    add("--peer", action="append", default=[], metavar="NAME", help="time only this CUDA peer; repeatable")
    add("--torch-python", action="append", default=[], metavar="PYTHON", help="a CPU build of PyTorch; repeatable")
    add("--rounds", type=int, default=3, help="default: %(default)s")
    add("--dtype", choices=TORCH_TYPES, help="in place of each workload's own type, on both sides")
    add("--farattn", type=Path, default=TOOLS.parent / "build/tools/farattn", metavar="FILE", help="the tool")
    add("--path", help="passed to farattn")
    add("--cache", metavar="FOLDER", help="passed to farattn")
    add("--seed", metavar="N", help="passed to farattn")
    options = parser.parse_intermixed_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for path in filter(None, [options.farattn, options.peers_module]):
        if not path.is_file():
            parser.error(f"{path} is not a file")
    return options


def main() -> None:
    options = parse_arguments()
    listings = list_workloads(options.farattn)
    cpu = CpuPeers(options.torch_python)
    cuda = CudaPeers(options.peers_module, options.dtype, options.peer) if options.peers_module else None

    def has_peer(name: str) -> bool:
        return bool(options.torch_python) if is_cpu(name) else cuda is not None and cuda.knows(name)

    def time_peers(name: str) -> Timings:
        if not has_peer(name):
            return iter(())
        return cuda.time(name) if cuda and not is_cpu(name) else cpu.time(name, listings[name], options.dtype)

    need_no_peer = {AGAINST_READ, *MINFERENCE_ON_H100, *PLAIN_COUNTERPARTS, *PLAIN_COUNTERPARTS.values()}
    comparable = [name for name in listings if has_peer(name) or name in need_no_peer]
    if unknown := [name for name in options.workloads if name not in comparable]:
        sys.exit(f"compare.py: cannot compare {', '.join(unknown)}; these options allow {', '.join(comparable)}")

    print(f"{'workload':20}{'round':8}{'peer':14}{'peer ms':>11}{'our ms':>11}{'ratio':>8}", flush=True)
    failed = False
    our_ms = {}
    for workload in options.workloads or comparable:
        try:
            our_ms[workload] = compare(options, workload, time_peers)
        except RuntimeError as error:  # PyTorch's kind too; the other workloads still get their turn
            print(f"compare.py: {workload}: {error}", file=sys.stderr, flush=True)
            failed = True
    print_costs(our_ms)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
