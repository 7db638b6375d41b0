"""farattn as the attention of a Hugging Face model, for inference. docs/transformers.md has the details.

model = transformers.AutoModelForCausalLM.from_pretrained(name)
with handle("far_context", None) as context:
    Dense(context).plug_into(model)
    model.generate(...)
"""

import ctypes
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers
from farattn import device_tensor, far, handle

TYPES = {torch.float32: far.FAR_F32, torch.float16: far.FAR_F16, torch.bfloat16: far.FAR_BF16, torch.bool: far.FAR_BOOL}

# The mask holds the window, and the model itself acts on the others.
SETTINGS_MET_ELSEWHERE = {"sliding_window", "use_cache", "cache_position", "output_hidden_states"}


class Dense:
    """The model's own attention. Every call copies its tensors to the device, and its result back."""

    def __init__(self, context: Any) -> None:
        self.context = context
        self.name = f"farattn_{id(self)}"

    def plug_into(self, model: Any) -> None:
        transformers.AttentionInterface.register(self.name, self)
        # Unless a mask function has the same name, transformers passes no mask, not even for padding.
        transformers.AttentionMaskInterface.register(self.name, transformers.AttentionMaskInterface()["sdpa"])
        model.set_attn_implementation(self.name)
        if not self.serves(model):
            raise ValueError(f"{type(model).__name__} does not use transformers' AttentionInterface")

    def serves(self, module: Any) -> bool:
        return bool(module.config._attn_implementation == self.name)

    def __call__(
        self,
        module: Any,
        q: torch.Tensor,
        k: torch.Tensor,
        v: torch.Tensor,
        attention_mask: torch.Tensor | None,
        *,
        scaling: float | None = None,
        softcap: float | None = None,
        is_causal: bool | None = None,
        position_ids: torch.Tensor | None = None,
        **others: Any,
    ) -> tuple[torch.Tensor, None]:
        for name, value in others.items():
            if name not in SETTINGS_MET_ELSEWHERE and (torch.is_tensor(value) or value):
                raise ValueError(f"this attention does not take {name}")
        if q.requires_grad or k.requires_grad or v.requires_grad:
            raise ValueError("farattn has no backward pass: run the model under torch.inference_mode()")

        mask, queries = attention_mask, q.shape[2]
        causal = mask is None and (getattr(module, "is_causal", True) if is_causal is None else is_causal)
        if causal and queries > 1:  # a prompt without a mask is the first, and further keys are a static cache's room
            k, v = k[:, :, :queries], v[:, :, :queries]
        if mask is not None and is_plainly_causal(mask, queries, k.shape[2]):
            mask, causal = None, True

        out = torch.empty(*q.shape[:3], v.shape[3], dtype=q.dtype)
        with ExitStack() as buffers:
            attention = far.far_attention(causal=causal, softcap=softcap or 0)
            attention.q, attention.k, attention.v = (self.upload(buffers, tensor) for tensor in (q, k, v))
            attention.out = buffers.enter_context(device_tensor(self.context, TYPES[out.dtype], out.shape))
            if scaling is not None:
                attention.scale = (scaling, True)
            if mask is not None:
                setattr(attention, "mask" if mask.dtype == torch.bool else "bias", self.upload(buffers, mask))
            self.attend(attention, module, position_ids)
            far.far_tensor_download(self.context, attention.out, TYPES[out.dtype], out.data_ptr())
        return out.transpose(1, 2).contiguous().to(q.device), None

    def upload(self, buffers: ExitStack, tensor: torch.Tensor) -> Any:
        host = tensor.cpu().contiguous()
        uploaded = buffers.enter_context(device_tensor(self.context, TYPES[host.dtype], host.shape))
        far.far_tensor_upload(self.context, uploaded, uploaded.type, host.data_ptr())
        return uploaded

    def attend(self, attention: Any, module: Any, position_ids: torch.Tensor | None) -> None:
        far.far_attend(self.context, attention, None)


class Sparse(Dense):
    """Prompts and their chunks attend through a pattern file. A single query attends densely."""

    def __init__(self, context: Any, file: Path) -> None:
        super().__init__(context)
        self.file = file

    def plug_into(self, model: Any) -> None:
        heads = model.config.num_attention_heads
        self.patterns = [(far.far_pattern * heads)() for _ in range(model.config.num_hidden_layers)]
        with handle("far_pattern_file", bytes(self.file), made_by="load") as file:
            for layer, patterns in enumerate(self.patterns):
                far.far_layer_patterns(file, layer, heads, None, patterns)
        super().plug_into(model)

    def attend(self, attention: Any, module: Any, position_ids: torch.Tensor | None) -> None:
        if attention.q.shape[far.FAR_TOKENS] > 1:
            require_unpadded(attention, position_ids)
            patterns = self.patterns[module.layer_idx]
            attention.sparse = ctypes.pointer(far.far_sparse(patterns, len(patterns)))
        super().attend(attention, module, position_ids)


class Rotating(Dense):
    """Takes rotation over from the model, whose cache then holds unrotated keys."""

    def plug_into(self, model: Any) -> None:
        # Other families differ in how they pair elements, and in which layers turn them.
        if model.config.model_type not in ("llama", "mistral", "qwen2", "qwen3"):
            raise ValueError(f"how a {model.config.model_type} model rotates is not known here")
        if (rope := model.config.rope_parameters)["rope_type"] != "default":
            raise ValueError(f"{rope['rope_type']} scaling is not mapped here: docs/positions.md has its fields")
        self.rope = far.far_rope(base=rope["rope_theta"])
        super().plug_into(model)
        model.base_model.rotary_emb.register_forward_hook(self.cancel_rotation)

    def cancel_rotation(self, module: Any, inputs: Any, tables: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
        cos, sin = tables
        return (torch.ones_like(cos), torch.zeros_like(sin)) if self.serves(module) else tables


class ReRoPE(Rotating):
    def __init__(self, context: Any, window: int) -> None:
        super().__init__(context)
        self.window = window

    def attend(self, attention: Any, module: Any, position_ids: torch.Tensor | None) -> None:
        require_unpadded(attention, position_ids)
        attention.rerope = ctypes.pointer(far.far_rerope(window=self.window, rope=self.rope))
        super().attend(attention, module, position_ids)


class Streaming(Rotating):
    """StreamingLLM. Each call fills a stream cache from the model's own, so memory is not constant as it is in C."""

    def __init__(self, context: Any, sinks: int, window: int) -> None:
        super().__init__(context)
        self.sinks, self.window = sinks, window

    def attend(self, attention: Any, module: Any, position_ids: torch.Tensor | None) -> None:
        require_unpadded(attention, position_ids)
        if attention.softcap:
            raise ValueError("a stream cache takes no softcap")
        (batch, heads, queries, dim), (_, kv_heads, keys, v_dim) = attention.q.shape, attention.v.shape
        options = far.far_stream_options(attention.k.type, batch, heads, kv_heads, dim, v_dim, self.sinks, self.window)
        options.rope, options.scale = self.rope, attention.scale

        def step_over(first: int, count: int, **outputs: Any) -> Any:
            k, v = (far.far_tensor_slice(whole, far.FAR_TOKENS, first, count) for whole in (attention.k, attention.v))
            return far.far_stream_step(k=k, v=v, **outputs)

        past = keys - queries
        with handle("far_stream_cache", self.context, options) as cache:
            far.far_stream_cache_step(cache, step_over(0, past), None)
            far.far_stream_cache_step(cache, step_over(past, queries, q=attention.q, out=attention.out), None)


def is_plainly_causal(mask: torch.Tensor, queries: int, keys: int) -> bool:
    causal = torch.ones(queries, keys, dtype=torch.bool, device=mask.device).tril(keys - queries)
    return mask.dtype == torch.bool and bool((mask == causal).all())


def require_unpadded(attention: Any, position_ids: torch.Tensor | None) -> None:
    """Sinks, lines and distances count from the first key, so each key's index must be its position."""
    queries, keys = attention.q.shape[far.FAR_TOKENS], attention.k.shape[far.FAR_TOKENS]
    in_order = position_ids is None or bool((position_ids.cpu() == torch.arange(keys - queries, keys)).all())
    if not attention.causal or not in_order:
        raise ValueError("only Dense takes padding, masks of your own, other positions, or a static or sliding cache")
