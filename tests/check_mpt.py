"""Checks the layer against the torch route of MPT's attention.py, over seeded mixes of its options.

Needs torch, einops and transformers 4.37. PyTorch computes in float64, from the same rounded weights and inputs.
"""

import argparse
import ctypes
import importlib.util
import random
import sys
import types
import warnings
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from farattn import device_tensor, far, handle
from torch import Tensor
from transformers.models.llama import modeling_llama as llama

Case = types.SimpleNamespace

BATCH, DIM, TOKENS = 2, 64, 70
TABLE_LENGTH = 100  # of the rotary tables and the biases, which MPT makes for its longest sequence
TRAINED_LENGTH = 32
PADDING = 5
XPOS_BASE = 512
TYPES = {
    torch.float32: far.FAR_F32,
    torch.float16: far.FAR_F16,
    torch.bfloat16: far.FAR_BF16,
    torch.int32: far.FAR_I32,
    torch.bool: far.FAR_BOOL,
}
BOUNDS = {torch.float32: 2e-5, torch.float16: 2e-3, torch.bfloat16: 1.6e-2}

CHOICES: dict[str, list[Any]] = {
    "dtype": list(BOUNDS),
    "heads": [(4, 4), (4, 1), (4, 2), (6, 3)],
    "biased": [False, True],
    "clip_qkv": [None, 1.5],
    "norm": [None, "qk_ln", "qk_gn"],
    "norm_type": ["layernorm", "rmsnorm"],
    "softmax_scale": [None, 0.05],
    "rope": [None, "dail", "xpos", "hf", "hf linear", "hf dynamic"],
    "causal": [True, False],
    "bias": [None, "alibi", "alibi tensor", "oversized", "prefix", "sequence ids"],
    "padding": [None, "left", "right"],
    "cache": [None, "device", "host"],
    "needs_weights": [False, True],
}


def load_mpt(path: Path) -> Any:
    """Imports the file into a package that holds stand-ins for its two siblings."""
    norms = {"layernorm": torch.nn.LayerNorm, "rmsnorm": lambda size, device: torch.nn.RMSNorm(size, eps=1e-5)}
    siblings: dict[str, dict[str, Any]] = {
        "": {"__path__": []},
        ".fc": {"FC_CLASS_REGISTRY": {"torch": torch.nn.Linear}},
        ".norm": {"NORM_CLASS_REGISTRY": norms},
    }
    for name, contents in siblings.items():
        sys.modules["mpt" + name] = types.ModuleType("mpt" + name)
        vars(sys.modules["mpt" + name]).update(contents)
    spec = importlib.util.spec_from_file_location("mpt.attention", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class Device:
    """What it makes lasts until `resources` is closed."""

    def __init__(self, context: Any, resources: ExitStack) -> None:
        self.context, self.resources = context, resources

    def create(self, kind: str, options: Any) -> Any:
        return self.resources.enter_context(handle(kind, self.context, options))

    def upload(self, host: Tensor, dtype: torch.dtype | None = None) -> Any:
        host = host.detach().to(dtype or host.dtype).contiguous()
        kind, shape = TYPES[host.dtype], [1] * (far.FAR_AXES - host.dim()) + list(host.shape)
        tensor = self.resources.enter_context(device_tensor(self.context, kind, shape))
        far.far_tensor_upload(self.context, tensor, kind, host.data_ptr())
        return tensor

    def download(self, tensor: Any) -> Tensor:
        host = torch.empty(list(tensor.shape), dtype=torch.float32)
        far.far_tensor_download(self.context, tensor, far.FAR_F32, host.data_ptr())
        return host


def dail_rotary(xpos: bool) -> Any:
    """Stands in for FlashAttention's RotaryEmbedding, which needs CUDA."""

    def turn(x: Tensor, first: int, sign: int) -> Tensor:
        positions = torch.arange(first, first + x.shape[1])[:, None, None]
        doubled_pairs = torch.arange(0, DIM, 2, dtype=torch.float64)
        decay = ((doubled_pairs + 0.4 * DIM) / (1.4 * DIM)) ** (
            sign * xpos * (positions - TABLE_LENGTH // 2) / XPOS_BASE
        )
        turned = torch.complex(*x.chunk(2, -1)) * torch.polar(decay, positions * 10000 ** (-doubled_pairs / DIM))
        return torch.cat([turned.real, turned.imag], -1)

    def rotary(q: Tensor, kv: Tensor, seqlen_offset: int, max_seqlen: int) -> tuple[Tensor, Tensor]:
        return turn(q, seqlen_offset, 1), torch.stack([turn(kv[:, :, 0], seqlen_offset, -1), kv[:, :, 1]], 2)

    return rotary


class Trial:
    """One case on both sides. Each method for an option returns MPT's arguments, and adds ours to the step."""

    def __init__(self, mpt: Any, device: Device, case: Case) -> None:
        self.mpt, self.device, self.case = mpt, device, case
        self.heads, self.kv_heads = case.heads
        self.module = mpt.GroupedQueryAttention(
            self.heads * DIM,
            self.heads,
            self.kv_heads,
            attn_impl="torch",
            clip_qkv=case.clip_qkv,
            qk_ln=case.norm == "qk_ln",
            qk_gn=case.norm == "qk_gn",
            softmax_scale=case.softmax_scale,
            norm_type=case.norm_type,
            bias=case.biased,
        )
        for name, parameter in self.module.named_parameters():
            spread = parameter.shape[1] ** -0.5 if parameter.dim() == 2 else 0.25
            parameter.normal_(1 if name.endswith("_ln.weight") else 0, spread)
        self.module.to(case.dtype).double().eval()
        self.layer = device.create("far_layer", self.layer_options())
        self.cache = self.create_cache()
        self.past: Any = () if case.cache else None

        self.usable = torch.ones(BATCH, TOKENS, dtype=torch.bool)
        if case.padding:
            self.usable[1, slice(PADDING) if case.padding == "left" else slice(-PADDING, None)] = False

    def layer_options(self) -> Any:
        case = self.case
        options = far.far_layer_options(heads=self.heads, kv_heads=self.kv_heads, clip_qkv=case.clip_qkv or 0)
        if case.norm:
            setattr(options, case.norm, True)
            options.norm = far.FAR_RMS_NORM if case.norm_type == "rmsnorm" else far.FAR_LAYER_NORM
        ours = {"Wqkv": options.qkv, "out_proj": options.out, "q_ln": options.q_norm, "k_ln": options.k_norm}
        for name, parameter in self.module.named_parameters():
            owner, field = name.split(".")
            setattr(ours[owner], field, self.device.upload(parameter, case.dtype))
        return options

    def create_cache(self) -> Any:
        if not self.case.cache:
            return None
        options = far.far_kv_cache_options(batch=BATCH, heads=self.heads, kv_heads=self.kv_heads, dim=DIM)
        options.type = TYPES[self.case.dtype]
        options.device_budget = 1 << 20 if self.case.cache == "host" else 0
        return self.device.create("far_kv_cache", options)

    def rotation(self, first: int, end: int, step: Any) -> dict[str, Any] | None:
        kind = self.case.rope
        if not kind:
            return None
        rope = far.far_rope()
        step.rope = ctypes.pointer(rope)
        if not kind.startswith("hf"):
            if kind == "xpos":
                rope.xpos_base, rope.xpos_center = XPOS_BASE, TABLE_LENGTH // 2
            return {"impl": "dail", "rotary_emb": dail_rotary(kind == "xpos"), "seq_len": end, "offset_info": first}

        rotary = llama.LlamaRotaryEmbedding(DIM)
        if kind == "hf linear":
            rope.scaling, rope.factor = far.FAR_ROPE_LINEAR, 2
            rotary = llama.LlamaLinearScalingRotaryEmbedding(DIM, scaling_factor=2)
        if kind == "hf dynamic":
            rope.scaling, rope.factor, rope.trained_length, rope.length = far.FAR_ROPE_DYNAMIC, 2, TRAINED_LENGTH, end
            rotary = llama.LlamaDynamicNTKScalingRotaryEmbedding(DIM, TRAINED_LENGTH, scaling_factor=2)
        positions = (torch.arange(TOKENS) - (~self.usable).cumsum(1)).clamp(min=0)[:, first:end]
        step.positions.ids = self.device.upload(positions[:, None, :, None], torch.int32)
        return {"impl": "hf", "rotary_emb": rotary, "seq_len": end, "offset_info": positions}

    def bias(self, first: int, end: int, attention: Any) -> Tensor | None:
        kind, upload = self.case.bias, self.device.upload
        if not kind:
            return None
        if kind == "oversized":
            bias = torch.randn(BATCH, 1, TABLE_LENGTH, TABLE_LENGTH)
            attention.bias = upload(bias)
            return bias
        if kind.startswith("alibi"):
            bias = self.mpt.build_alibi_bias(self.heads, TABLE_LENGTH, full=not self.case.causal)
            if kind == "alibi":
                attention.alibi.max_bias = 8
            else:
                attention.bias = upload(bias)
            return bias

        # MPT's model folds these two into the bias.
        keys = torch.arange(end).expand(BATCH, 1, 1, end)
        if kind == "prefix":
            prefix = keys < torch.tensor([20, 33]).view(BATCH, 1, 1, 1)
            seen = prefix | (keys <= torch.arange(first, end)[:, None])
            attention.causal, attention.prefix = True, upload(prefix)
        else:
            ids = (keys // torch.tensor([25, 40]).view(BATCH, 1, 1, 1)).mT.int()
            seen = ids[:, :, first:] == ids.mT
            attention.q_sequence_ids, attention.k_sequence_ids = upload(ids[:, :, first:]), upload(ids)
        return torch.zeros(seen.shape).masked_fill(~seen, -torch.inf)

    def errors(self, first: int, end: int) -> dict[str, float]:
        """Takes the tokens from `first` to `end` as one step, and gives the worst row's relative errors."""
        case, device = self.case, self.device
        x = torch.randn(BATCH, end - first, self.heads * DIM).to(case.dtype)
        causal = case.causal and case.bias != "prefix"
        step = far.far_layer_step(x=device.upload(x[:, None]), y=device.upload(x[:, None]), cache=self.cache)
        attention = step.attention
        attention.causal = causal
        if case.softmax_scale:
            attention.scale = (case.softmax_scale, True)
        if case.padding:
            attention.mask = device.upload(self.usable[:, None, None, :end])
        if case.needs_weights:
            attention.matrix = device.upload(torch.full((BATCH, self.heads, end - first, end), torch.nan))

        y, weights, self.past = self.module(
            x.double(),
            self.past,
            attn_bias=self.bias(first, end, attention),
            attention_mask=self.usable[:, :end] if case.padding else None,
            rotary_emb_w_meta_info=self.rotation(first, end, step),
            is_causal=causal,
            needs_weights=case.needs_weights,
        )
        far.far_layer_forward(self.layer, step, None)

        # Where a query sees no key, MPT averages V and the library gives zeros.
        blind = ~self.usable[:, first:end] & (causal and case.padding == "left")
        y[blind] = self.module.out_proj(torch.zeros_like(y[blind]))
        errors = {"y": worst_row(device.download(step.y)[:, 0], y)}
        if case.needs_weights:
            weights.transpose(1, 2)[blind] = 0
            errors["weights"] = worst_row(device.download(attention.matrix), weights)
        return errors


def worst_row(got: Tensor, expected: Tensor) -> float:
    errors = (got - expected).norm(dim=-1) / expected.norm(dim=-1).clamp(min=1e-300)
    return float(errors.nan_to_num(nan=torch.inf).max())


def cases(count: int, seed: int) -> Iterator[Case]:
    choose = random.Random(seed).choice
    for _ in range(count):
        yield Case(**{option: choose(values) for option, values in CHOICES.items()})


def judge(mpt: Any, context: Any, case: Case) -> list[tuple[str, float]]:
    """With a cache, the tokens come in three steps."""
    cuts = [0, TOKENS - 10, TOKENS - 9, TOKENS] if case.cache else [0, TOKENS]
    with ExitStack() as resources:
        trial = Trial(mpt, Device(context, resources), case)
        return [error for first, end in pairwise(cuts) for error in trial.errors(first, end).items()]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("attention", type=Path, help="the path of MPT's attention.py")
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    mpt = load_mpt(arguments.attention)
    torch.manual_seed(arguments.seed)
    torch.set_grad_enabled(False)
    warnings.filterwarnings("ignore", "Propagating key_padding_mask")

    worst: dict[tuple[str, str], float] = {}
    failures = 0
    with handle("far_context", None) as context:
        for case in cases(arguments.cases, arguments.seed):
            errors = judge(mpt, context, case)
            for output, error in errors:
                key = (str(case.dtype), output)
                worst[key] = max(worst.get(key, 0), error)
            if max(error for _, error in errors) > BOUNDS[case.dtype]:
                failures += 1
                print(f"{vars(case)} errs by {errors}", flush=True)
    for (dtype, output), error in sorted(worst.items()):
        print(f"{dtype}: the worst row of {output} errs by {error:.1e}")
    print(f"{arguments.cases - failures} of {arguments.cases} cases match MPT")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
