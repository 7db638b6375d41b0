"""Checks q8_0 and q4_0 bit for bit against the gguf package, both ways, on the host and on the best device."""

import argparse
import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from gguf import GGMLQuantizationType, quants
from numpy.typing import NDArray

Array = NDArray[Any]

BLOCK = 32
DIM = 4 * BLOCK
SAMPLES = 4096  # blocks of each kind
F32, F16, Q8_0, Q4_0 = 1, 2, 8, 9  # far_type
FLOATS: dict[int, type[np.floating[Any]]] = {F32: np.float32, F16: np.float16}
FORMATS = {Q8_0: (GGMLQuantizationType.Q8_0, 127), Q4_0: (GGMLQuantizationType.Q4_0, 8)}  # and the peak's steps

Shape = ctypes.c_int64 * 4


class Tensor(ctypes.Structure):
    _fields_ = (
        ("buffer", ctypes.c_void_p),
        ("offset", ctypes.c_uint64),
        ("type", ctypes.c_int),
        ("shape", Shape),
        ("strides", Shape),
    )


class OptionalReal(ctypes.Structure):
    _fields_ = (("value", ctypes.c_double), ("set", ctypes.c_bool))


class KvWrite(ctypes.Structure):
    _fields_ = (
        *((name, Tensor) for name in ("k", "v", "k_cache", "v_cache", "slots")),
        ("vllm_layout", ctypes.c_bool),
        ("k_scale", OptionalReal),
        ("v_scale", OptionalReal),
        ("picks", Tensor),
    )


class Library:
    """Each conversion takes an array of far_type `given`, and returns one of far_type `wanted` shaped as `like`."""

    def __init__(self, path: str) -> None:
        self.dll = ctypes.CDLL(path)
        self.dll.far_error_message.restype = ctypes.c_char_p
        self.context = ctypes.c_void_p()
        self.call("far_context_create", None, ctypes.byref(self.context))

    def call(self, function: str, *arguments: object) -> None:
        if getattr(self.dll, function)(*arguments) != 0:
            raise RuntimeError(f"{function}: {self.dll.far_error_message().decode()}")

    @contextmanager
    def tensor(self, kind: int, blocks: int) -> Iterator[Tensor]:
        tensor = Tensor()
        self.call("far_tensor_alloc", self.context, kind, Shape(1, 1, blocks * BLOCK // DIM, DIM), ctypes.byref(tensor))
        try:
            yield tensor
        finally:
            self.dll.far_tensor_free(ctypes.byref(tensor))

    def on_host(self, source: Array, given: int, wanted: int, like: Array) -> Array:
        result = np.empty_like(like)
        self.call("far_convert", wanted, result.ctypes, given, source.ctypes, ctypes.c_size_t(len(source) * BLOCK))
        return result

    def on_device(self, source: Array, given: int, wanted: int, like: Array) -> Array:
        result = np.empty_like(like)
        with self.tensor(given, len(source)) as before, self.tensor(wanted, len(source)) as after:
            self.call("far_tensor_upload", self.context, ctypes.byref(before), given, source.ctypes)
            if wanted in FORMATS:
                self.call("far_write_kv", self.context, ctypes.byref(KvWrite(k=before, k_cache=after)), None)
            else:
                self.call("far_copy", self.context, ctypes.byref(after), ctypes.byref(before), None)
            self.call("far_tensor_download", self.context, ctypes.byref(after), wanted, result.ctypes)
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libfarattn.so")
    library = Library(parser.parse_args().library)
    np.seterr(over="ignore")  # steps past f16's range are among the cases

    compared = failures = 0
    for name, source, given, wanted, expected in conversions():
        for convert in library.on_host, library.on_device:
            result = convert(source, given, wanted, expected)
            wrong = np.flatnonzero((result.view(np.uint8) != expected.view(np.uint8)).any(axis=1))
            compared += len(source)
            failures += len(wrong)
            if len(wrong):
                print(f"{name}, {convert.__name__}: {len(wrong)} blocks differ. The first, ours and gguf's:")
                print(source[wrong[0]], result[wrong[0]], expected[wrong[0]], sep="\n")
    print(f"{compared - failures} of {compared} blocks are gguf's")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
