#!/usr/bin/env python3
"""Prints a model's perplexity on the start of a text, with PyTorch's attention or one of farattn's.

examples:
  examples/python/perplexity.py book.txt torch
  examples/python/perplexity.py book.txt dense
  examples/python/perplexity.py book.txt sparse patterns.json
  examples/python/perplexity.py --tokens 12288 book.txt rerope 4096
  examples/python/perplexity.py --tokens 12288 book.txt streaming 4 4092
"""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch
import transformers
from farattn import Error, device_tensor, far, handle
from hf_attention import Dense, ReRoPE, Sparse, Streaming

LOGIT_ROWS = 512  # at a time, as all the logits of a long text take gigabytes
FLAT_SOFTCAP = 1e-6


class CountedSparse(Sparse):
    """Counts the attended pairs by a second call: a tiny softcap makes all scores 0, so exp(lse) is a row's keys."""

    attended = causal_pairs = 0.0

    def attend(self, attention: Any, module: Any, position_ids: torch.Tensor | None) -> None:
        batch, heads, tokens, _ = attention.q.shape
        lse = torch.empty(batch, heads, tokens, 1)
        flat = far.far_attention.from_buffer_copy(attention)
        with device_tensor(self.context, far.FAR_F32, lse.shape) as device_lse:
            flat.lse, flat.softcap = device_lse, FLAT_SOFTCAP
            super().attend(flat, module, position_ids)
            far.far_tensor_download(self.context, device_lse, far.FAR_F32, lse.data_ptr())
        self.attended += lse.double().exp().sum().item()
        self.causal_pairs += batch * heads * tokens * (tokens + 1) / 2
        super().attend(attention, module, position_ids)


def require_plain_logits(model: Any, tokens: torch.Tensor) -> None:
    """token_losses() projects the hidden states itself, and would miss a cap or a scale on the logits."""
    projected = model.get_output_embeddings()(model.base_model(tokens[None]).last_hidden_state)
    if not torch.allclose(projected, model(tokens[None]).logits, atol=1e-3):
        raise ValueError(f"a {model.config.model_type} model changes its logits after projecting them")


def token_losses(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    hidden = model.base_model(tokens[None, :-1], use_cache=False).last_hidden_state[0]
    project = model.get_output_embeddings()
    chunks = zip(hidden.split(LOGIT_ROWS), tokens[1:].split(LOGIT_ROWS), strict=True)
    losses = [torch.nn.functional.cross_entropy(project(rows), targets, reduction="none") for rows, targets in chunks]
    return torch.cat(losses).double()


def measure(options: argparse.Namespace, attention: Dense | None) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    text, wanted = options.text.read_text(encoding="utf-8"), options.tokens + 1
    tokens = tokenizer(text, return_tensors="pt", truncation=True, max_length=wanted).input_ids[0]
    if len(tokens) < wanted:
        raise ValueError(f"{options.text} has {len(tokens)} tokens, and --tokens {options.tokens} needs {wanted}")

    model = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    with torch.inference_mode():
        require_plain_logits(model, tokens[:2])
        if attention:
            attention.plug_into(model)
        losses = token_losses(model, tokens)

    for index, span in enumerate(losses.split(options.span)):
        print(f"tokens {index * options.span} to {index * options.span + len(span)}: {span.mean().exp():.6f}")
    print(f"all: {losses.mean().exp():.6f}")
    if isinstance(attention, CountedSparse):
        print(f"attended share: {attention.attended / attention.causal_pairs:.4f}")


def chosen_attention(options: argparse.Namespace, context: Any) -> Dense | None:
    match options.method:
        case "dense":
            return Dense(context)
        case "sparse":
            return CountedSparse(context, options.patterns)
        case "rerope":
            return ReRoPE(context, options.window)
        case "streaming":
            return Streaming(context, options.sinks, options.window)
    return None


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="a UTF-8 file")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a hub name or a folder")
    parser.add_argument("--tokens", type=positive, default=8192, help="how many to predict (default: %(default)s)")
    parser.add_argument("--span", type=positive, default=2048, help="tokens in each row (default: %(default)s)")
    methods = parser.add_subparsers(required=True, dest="method")
    methods.add_parser("torch", help="the model's own attention")
    methods.add_parser("dense", help="the same, through farattn")
    methods.add_parser("sparse", help="the patterns of a file").add_argument("patterns", type=Path)
    methods.add_parser("rerope", help="ReRoPE").add_argument("window", type=positive)
    streaming = methods.add_parser("streaming", help="StreamingLLM")
    streaming.add_argument("sinks", type=int)
    streaming.add_argument("window", type=positive)
    options = parser.parse_args()

    try:
        with handle("far_context", None) as context:
            measure(options, chosen_attention(options, context))
    except (Error, OSError, ValueError) as error:
        sys.exit(f"perplexity.py: {error}")


if __name__ == "__main__":
    main()
