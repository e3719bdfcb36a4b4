"""Runs language models and tokenizers in transformers, and records what Covey must match.

    python tests/reference/language.py OUT_DIR

OUT_DIR gets SmolLM2 as smollm.gguf (Q8_0), Qwen's vocabulary as qwen.gguf, a small random Qwen2 with
its hidden states, and reference.json (token ids, and SmolLM2's perplexity on a passage).
"""

import json
import sys
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import gguf
import torch
from safetensors.torch import save_file
from transformers import (
    AddedToken,
    AutoModelForCausalLM,
    PreTrainedTokenizerFast,
    Qwen2Config,
    Qwen2ForCausalLM,
    Qwen2Tokenizer,
)

import vocabulary
from flux2_stand_in import save

SMOLLM = vocabulary.CACHE / "SmolLM2-135M-Instruct"
PASSAGE_TOKENS = 512
TEXTS = [
    "",
    "  A LIGHTHOUSE,\tat dusk!!  (oil:1.25)\r\n\n  IT'S 1984's best...   isn't it!  ",
    "Cafe\u0301 ÉTÉ naïve Straße 灯台と海 маяк منارة 🌅🌊 ²³ 1234567",
    "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n<|endoftext|>",
]


@torch.no_grad()
def main(out: Path) -> None:
    words = vocabulary.qwen()
    writer = gguf.GGUFWriter(out / "qwen.gguf", "qwen3")
    words.add_to(writer)
    save(writer)
    tokenizers = {
        "qwen.gguf": qwen_tokenizer(words),
        "smollm.gguf": PreTrainedTokenizerFast(tokenizer_file=str(SMOLLM / "tokenizer.json")),
    }
    samples = {
        file: [[text, tokenizer(text).input_ids] for text in TEXTS]
        for file, tokenizer in tokenizers.items()
    }

    model = AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    write_llama(model, out / "smollm.gguf")
    prose = " ".join(topics["execmodel"].split())
    passage = torch.tensor([tokenizers["smollm.gguf"](prose).input_ids[:PASSAGE_TOKENS]])
    perplexity = model(passage, labels=passage).loss.exp().item()
    record_qwen2(out / "qwen2")
    reference = {"samples": samples, "passage": passage[0].tolist(), "perplexity": perplexity}
    (out / "reference.json").write_text(json.dumps(reference))


def qwen_tokenizer(words: vocabulary.Vocabulary) -> Any:
    ids = {token: number for number, token in enumerate(words.tokens)}
    tokenizer = Qwen2Tokenizer(vocab=ids, merges=words.merges)
    tokenizer.add_tokens([AddedToken(mark, normalized=False) for mark in words.marks])
    return tokenizer


def write_llama(model: Any, path: Path) -> None:
    config = model.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config.num_hidden_layers)
    writer.add_head_count(config.num_attention_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    saved = json.loads((SMOLLM / "tokenizer.json").read_text("utf-8"))
    tokens = sorted(saved["model"]["vocab"], key=saved["model"]["vocab"].get)
    merges = [tuple(merge.split(" ")) for merge in saved["model"]["merges"]]
    marks = [token["content"] for token in saved["added_tokens"]]
    vocabulary.Vocabulary("smollm", tokens, merges, marks).add_to(writer)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    types = gguf.GGMLQuantizationType
    for name, tensor in model.named_parameters():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp turns neighbouring values, so its files interleave each head's two halves.
            tensor = (
                tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
            )
        kind = types.Q8_0 if tensor.ndim == 2 else types.F32
        values = gguf.quantize(tensor.detach().numpy(), kind)
        writer.add_tensor(str(names.get_name(name, [".weight"])), values, raw_dtype=kind)
    save(writer)


def record_qwen2(folder: Path) -> None:
    """Unlike the other families, it has biases."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 9, "hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 3}
    model = Qwen2ForCausalLM(Qwen2Config(num_attention_heads=4, num_key_value_heads=2, **sizes))
    for parameter in model.parameters():
        parameter.normal_(0, 0.2 if parameter.ndim == 2 else 1)
    model.save_pretrained(folder)
    states = model(torch.arange(9)[None], output_hidden_states=True).hidden_states
    save_file({"states": states[2]}, folder / "expected.safetensors")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
