#!/usr/bin/env python3
"""Saves what a real model's attention sees and gives, and checks results against it.

`save` needs PyTorch and transformers. For each layer it writes FOLDER/layer-N/ with q.npy, k.npy
(both rotated, KV heads not repeated), v.npy and out.npy, as [batch, heads, tokens, dim].
`check` needs only NumPy.

example:
  tools/capture.py save book.txt capture --layer 2 --layer 27
  cd capture/layer-2
  farattn run --q q.npy --k k.npy --v v.npy --causal --out ours.npy
  ../../tools/capture.py check out.npy ours.npy
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def save_layer(folder: Path, tensors: dict[str, Any], scale: float, window: int | None) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, tensor in tensors.items():
        np.save(folder / f"{name}.npy", tensor.contiguous().numpy())
    flags = f"--causal --scale {scale!r}" + (f" --window-left {window - 1}" if window else "")
    print(f"{folder}: Q is {list(tensors['q'].shape)}, K is {list(tensors['k'].shape)}; run with {flags}")


def save(options: argparse.Namespace) -> None:
    import torch
    import transformers

    text = options.text.read_text(encoding="utf-8")
    tokens = transformers.AutoTokenizer.from_pretrained(options.model)(
        text, return_tensors="pt", truncation=True, max_length=options.tokens
    ).input_ids
    if tokens.shape[1] == 0:
        sys.exit(f"capture.py: {options.text} holds no text")

    model = transformers.AutoModel.from_pretrained(options.model, dtype=torch.float32, attn_implementation="sdpa")
    layers, positions = model.config.num_hidden_layers, model.config.max_position_embeddings
    if missing := [layer for layer in options.layer if not 0 <= layer < layers]:
        sys.exit(f"capture.py: {options.model} has layers 0 to {layers - 1}, not {missing}")
    if tokens.shape[1] > positions:
        sys.exit(f"capture.py: {options.model} reads at most {positions} tokens: lower --tokens")

    own_attention = transformers.AttentionInterface()["sdpa"]
    saved_type = getattr(torch, options.dtype)

    def attend_and_save(module: Any, q: Any, k: Any, v: Any, *rest: Any, **settings: Any) -> Any:
        if module.layer_idx not in options.layer:
            return own_attention(module, q, k, v, *rest, **settings)
        # Rounded before attending, so that the saved output belongs to exactly the saved inputs.
        inputs = {"q": q.to(saved_type), "k": k.to(saved_type), "v": v.to(saved_type)}
        out, weights = own_attention(module, *(tensor.float() for tensor in inputs.values()), *rest, **settings)
        save_layer(
            options.folder / f"layer-{module.layer_idx}",
            inputs | {"out": out.transpose(1, 2)},
            settings.get("scaling") or q.shape[-1] ** -0.5,
            settings.get("sliding_window"),
        )
        return out, weights

    transformers.AttentionInterface.register("sdpa", attend_and_save)
    with torch.inference_mode():
        model(tokens, use_cache=False)


def check(options: argparse.Namespace) -> None:
    expected, got = (np.load(path).astype(np.float64) for path in (options.captured, options.result))
    if expected.shape != got.shape:
        sys.exit(f"capture.py: {options.captured} is {expected.shape}, but {options.result} is {got.shape}")
    errors = np.linalg.norm(got - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    _, head, token = np.unravel_index(errors.argmax(), errors.shape)
    print(f"row error: worst {errors.max():.2e} (head {head}, token {token}), mean {errors.mean():.2e}")
    if not errors.max() <= options.limit:
        sys.exit(f"capture.py: the worst row passes the limit of {options.limit}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True, dest="command")

    saving = commands.add_parser("save", help="run a model on a text, and save layers")
    saving.set_defaults(action=save)
    saving.add_argument("text", type=Path, help="a UTF-8 file")
    saving.add_argument("folder", type=Path)
    saving.add_argument("--layer", type=int, action="append", required=True, help="counted from 0; repeatable")
    saving.add_argument("--model", default=DEFAULT_MODEL, help="a hub name or a folder (default: %(default)s)")
    saving.add_argument("--tokens", type=int, default=2048, help="read at most this many (default: %(default)s)")
    saving.add_argument("--dtype", choices=["float16", "float32"], default="float32", help="of Q, K and V")

    checking = commands.add_parser("check", help="print the worst and mean of |result - captured| / |captured| by row")
    checking.set_defaults(action=check)
    checking.add_argument("captured", type=Path)
    checking.add_argument("result", type=Path)
    checking.add_argument("--limit", type=float, default=np.inf, help="fail if the worst row passes it")

    options = parser.parse_args()
    try:
        options.action(options)
    except (OSError, ValueError) as error:
        sys.exit(f"capture.py: {error}")


if __name__ == "__main__":
    main()
