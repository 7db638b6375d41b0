"""Checks examples/python/hf_attention.py against transformers' own attention, on tiny models with seeded weights."""

import json
import tempfile
import unittest
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import transformers
from farattn import handle
from hf_attention import Dense, ReRoPE, Sparse, Streaming

LENGTH, PROMPT = 90, 70
TOKENS = torch.randint(1, 100, (2, LENGTH), generator=torch.Generator().manual_seed(0))
LEFT_PADDING = (torch.arange(LENGTH) >= torch.tensor([[0], [9]])).long()
SIZES = {"vocab_size": 100, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 64}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}


def make_model(attention: Dense | None = None, family: str = "llama", **settings: Any) -> Any:
    torch.manual_seed(0)
    # Large weights make the softmax uneven, so that a wrong score shows.
    config = transformers.AutoConfig.for_model(family, initializer_range=0.15, **SIZES, **HEADS, **settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager")
    if attention:
        attention.plug_into(model)
    return model.eval().requires_grad_(False)


def at_once(model: Any, **inputs: Any) -> Any:
    return model(TOKENS, **inputs).logits


def in_steps(model: Any, cache: Any = None) -> Any:
    """A prompt, a chunk, and two single tokens."""
    cache = transformers.DynamicCache(config=model.config) if cache is None else cache
    steps = TOKENS.split([PROMPT, LENGTH - PROMPT - 2, 1, 1], dim=1)
    return torch.cat([model(step, cache=cache).logits for step in steps], dim=1)


def in_static_cache(model: Any) -> Any:
    return in_steps(model, transformers.StaticCache(model.config, max_cache_len=2 * LENGTH))


def padded(model: Any) -> Any:
    return at_once(model, attention_mask=LEFT_PADDING)[LEFT_PADDING.bool()]


def biased(model: Any) -> Any:
    return at_once(model, attention_mask=torch.arange(LENGTH).sin().expand(2, 1, LENGTH, LENGTH))


def with_gaps(model: Any) -> Any:
    return at_once(model, position_ids=2 * torch.arange(LENGTH)[None])


def generated(model: Any) -> Any:
    return model.generate(TOKENS[:1], max_new_tokens=3, num_beams=2, pad_token_id=0)


def assert_agree(got: Any, expected: Any) -> None:
    torch.testing.assert_close(got, expected, atol=2e-4, rtol=0)


class Checks(unittest.TestCase):
    def setUp(self) -> None:
        stack = ExitStack()
        self.addCleanup(stack.close)
        self.context = stack.enter_context(handle("far_context", None))
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))

    def sparse(self, window: int) -> Sparse:
        file = self.folder / f"{window}.json"
        file.write_text(json.dumps([{head: ["stream_llm", 0, window, 1] for head in range(4)}] * 2))
        return Sparse(self.context, file)

    def with_window(self, window: int) -> list[Dense]:
        return [self.sparse(window), ReRoPE(self.context, window), Streaming(self.context, 0, window)]

    def test_dense_honours_masks_caches_and_scores(self) -> None:
        families: dict[str, dict[str, Any]] = {
            "llama": {},
            "mistral": {"sliding_window": 20},
            "gemma2": {"sliding_window": 20, "attn_logit_softcapping": 2.0, "query_pre_attn_scalar": 30},
        }
        runs: list[Callable[[Any], Any]] = [at_once, in_steps, in_static_cache, padded, biased, with_gaps, generated]
        for family, settings in families.items():
            ours, theirs = make_model(Dense(self.context), family, **settings), make_model(None, family, **settings)
            for run in runs:
                with self.subTest(family=family, run=run.__name__):
                    assert_agree(run(ours), run(theirs))

    def test_a_window_over_everything_changes_nothing(self) -> None:
        for attention in self.with_window(2 * LENGTH):
            model = make_model(attention)
            for run in in_steps, generated:
                with self.subTest(attention=type(attention).__name__, run=run.__name__):
                    assert_agree(run(model), run(make_model()))

    def test_streaming_without_sinks_is_a_sliding_window(self) -> None:
        expected = at_once(make_model(None, "mistral", sliding_window=20))
        assert_agree(at_once(make_model(self.sparse(20), "mistral")), expected)
        assert_agree(in_steps(make_model(Streaming(self.context, 0, 20), "mistral")), expected)

    def test_rotation_is_that_of_each_known_family(self) -> None:
        for family in "qwen2", "qwen3":
            assert_agree(at_once(make_model(ReRoPE(self.context, LENGTH), family)), at_once(make_model(None, family)))

    def test_rotation_returns_to_the_model(self) -> None:
        model = make_model(ReRoPE(self.context, 20))
        model.set_attn_implementation("sdpa")
        assert_agree(at_once(model), at_once(make_model()))

    def test_short_windows_count_and_steps_do_not(self) -> None:
        for attention in ReRoPE(self.context, 20), Streaming(self.context, 4, 20):
            model = make_model(attention)
            assert_agree(in_steps(model), at_once(model))
            self.assertGreater((at_once(model) - at_once(make_model())).abs().max(), 0.1)

    def test_only_dense_takes_irregular_input(self) -> None:
        for attention in self.with_window(20):
            model = make_model(attention)
            for run in padded, biased, with_gaps, in_static_cache:
                self.assertRaisesRegex(ValueError, "only Dense", run, model)

    def test_what_cannot_be_honoured_is_refused(self) -> None:
        model = make_model(Dense(self.context), attention_dropout=0.1)
        self.assertRaisesRegex(ValueError, "output_attentions", at_once, model, output_attentions=True)
        self.assertRaisesRegex(ValueError, "dropout", at_once, model.train())
        self.assertRaisesRegex(ValueError, "backward", at_once, model.eval().requires_grad_())
        linear = {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e4}
        self.assertRaisesRegex(ValueError, "linear", make_model, ReRoPE(self.context, 20), rope_parameters=linear)
        self.assertRaisesRegex(ValueError, "gemma2", make_model, ReRoPE(self.context, 20), "gemma2")


if __name__ == "__main__":
    unittest.main()
