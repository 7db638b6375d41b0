"""Checks the ctypes binding of examples/python: its layouts and constants against the C compiler's, and one call."""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
from farattn import Error, compile_after_headers, device_tensor, far, handle


def claims() -> Iterator[str]:
    for name, value in far.constants.items():
        yield f"{name} == {value}"
    for name, kind in far.types.items():
        is_opaque = kind is None or (issubclass(kind, ctypes.Structure) and not hasattr(kind, "_fields_"))
        if name and not is_opaque:
            yield f"sizeof({name}) == {ctypes.sizeof(kind)}"
            for field, _ in getattr(kind, "_fields_", ()):
                yield f"offsetof({name}, {field}) == {getattr(kind, field).offset}"
                yield f"sizeof((({name} *)0)->{field}) == {getattr(kind, field).size}"


def check_layouts() -> None:
    checked = list(claims())
    assert any(claim.startswith("offsetof(far_attention, v_scale)") for claim in checked)
    compile_after_headers("".join(f'_Static_assert({claim}, "{claim}");\n' for claim in checked), "-fsyntax-only")
    print(f"the compiler agrees with {len(checked)} sizes, offsets and constants")


def check_call() -> None:
    inputs = np.random.default_rng(0).standard_normal((3, 1, 2, 40, 64), np.float32)
    q, k, v = inputs.astype(np.float64)
    weights = np.tril(np.exp(0.1 * q @ k.swapaxes(2, 3)))
    expected = weights @ v / weights.sum(axis=3, keepdims=True)

    out = np.empty_like(inputs[0])
    with handle("far_context", None) as context, ExitStack() as buffers:
        tensors = [buffers.enter_context(device_tensor(context, far.FAR_F32, out.shape)) for _ in range(4)]
        for tensor, host in zip(tensors, inputs, strict=False):
            far.far_tensor_upload(context, tensor, far.FAR_F32, host.ctypes.data)
        far.far_attend(context, far.far_attention(*tensors, scale=(0.1, True), causal=True), None)
        far.far_tensor_download(context, tensors[3], far.FAR_F32, out.ctypes.data)
        np.testing.assert_allclose(out, expected, atol=2e-5)

        with np.testing.assert_raises_regex(Error, "softcap"):
            far.far_attend(context, far.far_attention(*tensors, softcap=-1), None)
    with np.testing.assert_raises(AttributeError):
        far.far_attention(casual=True)


if __name__ == "__main__":
    check_layouts()
    check_call()
