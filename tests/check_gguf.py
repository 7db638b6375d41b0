"""Checks q8_0 and q4_0 bit for bit against the gguf package, both ways, on the host and on the best device."""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from farattn import device_tensor, far, handle
from gguf import GGMLQuantizationType, quants
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK = 32
DIM = 4 * BLOCK
SAMPLES = 4096  # blocks of each kind
F32, F16, Q8_0, Q4_0 = far.FAR_F32, far.FAR_F16, far.FAR_Q8_0, far.FAR_Q4_0
FLOATS: dict[int, type[np.floating[Any]]] = {F32: np.float32, F16: np.float16}
FORMATS = {Q8_0: (GGMLQuantizationType.Q8_0, 127), Q4_0: (GGMLQuantizationType.Q4_0, 8)}  # and the peak's steps


def on_host(source: Array, given: int, wanted: int, like: Array) -> Array:
    """Takes an array of far_type `given`, and returns one of far_type `wanted` shaped as `like`."""
    result = np.empty_like(like)
    far.far_convert(wanted, result.ctypes, given, source.ctypes, len(source) * BLOCK)
    return result


def on_device(context: Any, source: Array, given: int, wanted: int, like: Array) -> Array:
    result = np.empty_like(like)
    shape = 1, 1, len(source) * BLOCK // DIM, DIM
    with device_tensor(context, given, shape) as before, device_tensor(context, wanted, shape) as after:
        far.far_tensor_upload(context, before, given, source.ctypes)
        if wanted in FORMATS:
            far.far_write_kv(context, far.far_kv_write(k=before, k_cache=after), None)
        else:
            far.far_copy(context, after, before, None)
        far.far_tensor_download(context, after, wanted, result.ctypes)
    return result


def float_blocks(peak_steps: int) -> dict[str, Array]:
    """Finite blocks whose step has a finite inverse. For others ggml casts NaN to an integer, which is undefined."""
    random = np.random.default_rng(0)
    normal = random.standard_normal((SAMPLES, BLOCK), np.float32)
    signs = np.sign(normal)
    ties = (random.integers(-2 * peak_steps, 2 * peak_steps, normal.shape, endpoint=True) / 2).astype(np.float32)
    ties[:, 5] = peak_steps * signs[:, 5]
    steps = random.uniform(0.01, 10, (SAMPLES, 1)).astype(np.float32)
    return {
        "normal": normal,
        "zeros of either sign": signs * 0,
        "one element": normal * np.resize(np.eye(BLOCK, dtype=np.float32), normal.shape),
        "peaks of both signs": signs * steps,
        "ties": ties,
        "a last place from ties": np.nextafter(ties, ties * (1 + signs)),
        "ties under any step": ties * steps,
        "steps that are subnormal in f16": normal * np.float32(1e-5),
        "any magnitude": np.ldexp(normal, random.integers(-100, 120, (SAMPLES, 1), np.int32)),
    }


def stored_blocks(block_bytes: int) -> Array:
    """Every finite step, with random codes."""
    steps = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    step_bytes = steps[np.isfinite(steps)].view(np.uint8).reshape(-1, 2)
    codes = np.random.default_rng(0).integers(0, 256, (len(step_bytes), block_bytes - 2), np.uint8)
    return np.hstack([step_bytes, codes])


def conversions() -> Iterator[tuple[str, Array, int, int, Array]]:
    """A name, the source, its type, the type wanted, and gguf's result."""
    for kind, (ggml_type, peak_steps) in FORMATS.items():
        for name, blocks in float_blocks(peak_steps).items():
            for given, dtype in FLOATS.items():
                source = blocks.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype)
                expected = quants.quantize(source.astype(np.float32), ggml_type)
                yield f"{dtype.__name__} to {ggml_type.name}, {name}", source, given, kind, expected
        stored = stored_blocks(expected.shape[1])
        yield f"{ggml_type.name} to float32", stored, kind, F32, quants.dequantize(stored, ggml_type)


def compare(context: Any) -> int:
    np.seterr(over="ignore")  # steps past f16's range are among the cases

    compared = failures = 0
    for name, source, given, wanted, expected in conversions():
        arguments = source, given, wanted, expected
        for place, result in ("host", on_host(*arguments)), ("device", on_device(context, *arguments)):
            wrong = np.flatnonzero((result.view(np.uint8) != expected.view(np.uint8)).any(axis=1))
            compared += len(source)
            failures += len(wrong)
            if len(wrong):
                print(f"{name}, on the {place}: {len(wrong)} blocks differ. The first, ours and gguf's:")
                print(source[wrong[0]], result[wrong[0]], expected[wrong[0]], sep="\n")
    print(f"{compared - failures} of {compared} blocks are gguf's")
    return 1 if failures else 0


if __name__ == "__main__":
    with handle("far_context", None) as context:
        sys.exit(compare(context))
