"""Writes FLUX.2 klein's three published files, with seeded random weights.

The transformer and the autoencoder have the tensor names of black-forest-labs/flux2, and the text
encoder has llama.cpp's, with the mix of types that it calls Q4_K_M. Pictures are coloured noise.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import GGML_QUANT_SIZES, GGUFWriter, quantize
from gguf import GGMLQuantizationType as Type
from safetensors.numpy import save_file

import vocabulary

Array = np.ndarray[Any, Any]
Shape = tuple[int, ...]
Layout = Iterator[tuple[str, Shape, Type]]

TRANSFORMER = "flux-2-klein-4b-Q4_0.gguf"
TEXT_ENCODER = "Qwen3-4B-Q4_K_M.gguf"
AUTOENCODER = "full_encoder_small_decoder.safetensors"
HEAD_SIZE = 128
LATENT_CHANNELS = 32
TOKEN_VALUES = 4 * LATENT_CHANNELS

# For a block of random bytes: where its half-precision scales lie, and what gives unit variance.
BLOCK_SCALES = {
    Type.Q4_0: {0: 1 / 4.6},
    Type.Q8_0: {0: 1 / 74},
    Type.Q4_K: {0: 1 / 258, 2: 7.5 / 258},
    Type.Q6_K: {208: 1 / 1366},
}


@dataclass(frozen=True)
class Sizes:
    """The defaults are those of FLUX.2 klein 4B, Qwen3 4B and the small decoder."""

    width: int = 3072
    double_blocks: int = 5
    single_blocks: int = 20
    double_type: Type = Type.Q4_0
    text_width: int = 2560
    text_inner: int = 9728
    text_layers: int = 36
    text_heads: int = 32
    text_shared_heads: int = 8
    text_head_size: int = 128
    vocabulary: int = vocabulary.QWEN_SIZE
    encoder: Shape = (128, 256, 512, 512)
    decoder: Shape = (96, 192, 384, 384)


def write(sizes: Sizes, folder: Path, mean: Array, deviation: Array) -> None:
    """`mean` and `deviation` are the statistics of each of a token's values."""
    folder.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(0)
    writer = GGUFWriter(folder / TRANSFORMER, "flux")
    writer.kv_data[0].clear()
    write_gguf(writer, transformer(sizes), random)

    writer = GGUFWriter(folder / TEXT_ENCODER, "qwen3")
    writer.add_block_count(sizes.text_layers)
    writer.add_head_count(sizes.text_heads)
    writer.add_rope_freq_base(1e6)
    writer.add_layer_norm_rms_eps(1e-6)
    words = vocabulary.qwen(sizes.vocabulary)
    words.add_to(writer)
    # As published. It is not the token that FLUX.2 pads with.
    writer.add_pad_token_id(words.tokens.index("<|vision_pad|>"))
    write_gguf(writer, text_encoder(sizes), random)

    tensors = {"bn.running_mean": mean, "bn.running_var": deviation**2 - 1e-4}
    for name, shape in autoencoder(sizes):
        tensors[f"{name}.weight"] = floats(shape, random)
        tensors[f"{name}.bias"] = floats(shape[:1], random) - 1
    tensors = {name: values.astype(np.float32) for name, values in tensors.items()}
    save_file(tensors | {"bn.num_batches_tracked": np.array(1)}, folder / AUTOENCODER)


def transformer(sizes: Sizes) -> Layout:
    h = sizes.width
    for name, shape in {
        "img_in": (h, TOKEN_VALUES),
        "txt_in": (h, 3 * sizes.text_width),
        "time_in.in_layer": (h, 256),
        "time_in.out_layer": (h, h),
        "double_stream_modulation_img.lin": (6 * h, h),
        "double_stream_modulation_txt.lin": (6 * h, h),
        "single_stream_modulation.lin": (3 * h, h),
        "final_layer.linear": (TOKEN_VALUES, h),
        "final_layer.adaLN_modulation.1": (2 * h, h),
    }.items():
        yield f"{name}.weight", shape, Type.BF16
    sides = [f"double_blocks.{i}.{s}_" for i in range(sizes.double_blocks) for s in ("img", "txt")]
    singles = [f"single_blocks.{i}." for i in range(sizes.single_blocks)]
    for side in sides:
        yield f"{side}attn.qkv.weight", (3 * h, h), sizes.double_type
        yield f"{side}attn.proj.weight", (h, h), sizes.double_type
        yield f"{side}mlp.0.weight", (6 * h, h), sizes.double_type
        yield f"{side}mlp.2.weight", (h, 3 * h), sizes.double_type
    for block in singles:
        yield f"{block}linear1.weight", (9 * h, h), Type.Q4_0
        yield f"{block}linear2.weight", (h, 4 * h), Type.Q4_0
    for prefix in [f"{side}attn." for side in sides] + singles:
        for part in ("query", "key"):
            yield f"{prefix}norm.{part}_norm.scale", (HEAD_SIZE,), Type.BF16


def text_encoder(sizes: Sizes) -> Layout:
    width, inner, layers = sizes.text_width, sizes.text_inner, sizes.text_layers
    head = sizes.text_head_size
    queries, keys = sizes.text_heads * head, sizes.text_shared_heads * head
    yield "token_embd.weight", (sizes.vocabulary, width), Type.Q6_K
    yield "output_norm.weight", (width,), Type.F32
    for i in range(layers):
        finer = not layers // 8 <= i < 7 * layers // 8 or (i - layers // 8) % 3 == 2
        mixed = Type.Q6_K if finer else Type.Q4_K
        for name, shape, kind in [
            ("attn_norm", (width,), Type.F32),
            ("attn_q", (queries, width), Type.Q4_K),
            ("attn_k", (keys, width), Type.Q4_K),
            ("attn_v", (keys, width), mixed),
            ("attn_q_norm", (head,), Type.F32),
            ("attn_k_norm", (head,), Type.F32),
            ("attn_output", (width, queries), Type.Q4_K),
            ("ffn_norm", (width,), Type.F32),
            ("ffn_gate", (inner, width), Type.Q4_K),
            ("ffn_up", (inner, width), Type.Q4_K),
            ("ffn_down", (width, inner), mixed),
        ]:
            yield f"blk.{i}.{name}.weight", shape, kind


def autoencoder(sizes: Sizes) -> Iterator[tuple[str, Shape]]:
    """Each layer, with the shape of its weight."""
    moments = 2 * LATENT_CHANNELS
    width = sizes.encoder[0]
    yield "encoder.conv_in", (width, 3, 3, 3)
    for level, wider in enumerate(sizes.encoder):
        for i in range(2):
            yield from resnet(f"encoder.down.{level}.block.{i}", width, wider)
            width = wider
        if level < 3:
            yield f"encoder.down.{level}.downsample.conv", (width, width, 3, 3)
    yield from middle("encoder.mid", width)
    yield "encoder.norm_out", (width,)
    yield "encoder.conv_out", (moments, width, 3, 3)
    yield "encoder.quant_conv", (moments, moments, 1, 1)

    width = sizes.decoder[-1]
    yield "decoder.post_quant_conv", (LATENT_CHANNELS, LATENT_CHANNELS, 1, 1)
    yield "decoder.conv_in", (width, LATENT_CHANNELS, 3, 3)
    yield from middle("decoder.mid", width)
    for level, narrower in reversed(list(enumerate(sizes.decoder))):
        for i in range(3):
            yield from resnet(f"decoder.up.{level}.block.{i}", width, narrower)
            width = narrower
        if level > 0:
            yield f"decoder.up.{level}.upsample.conv", (width, width, 3, 3)
    yield "decoder.norm_out", (width,)
    yield "decoder.conv_out", (3, width, 3, 3)


def middle(name: str, width: int) -> Iterator[tuple[str, Shape]]:
    yield from resnet(f"{name}.block_1", width, width)
    yield from resnet(f"{name}.block_2", width, width)
    yield f"{name}.attn_1.norm", (width,)
    for part in ("q", "k", "v", "proj_out"):
        yield f"{name}.attn_1.{part}", (width, width, 1, 1)


def resnet(name: str, inputs: int, outputs: int) -> Iterator[tuple[str, Shape]]:
    for number, width in [(1, inputs), (2, outputs)]:
        yield f"{name}.norm{number}", (width,)
        yield f"{name}.conv{number}", (outputs, width, 3, 3)
    if inputs != outputs:
        yield f"{name}.nin_shortcut", (outputs, inputs, 1, 1)


def write_gguf(writer: GGUFWriter, layout: Layout, random: np.random.Generator) -> None:
    for name, shape, kind in layout:
        if kind in BLOCK_SCALES:
            values = blocks(shape, kind, random)
        else:
            values = quantize(floats(shape, random), kind)
        writer.add_tensor(name, values, raw_dtype=kind)
    save(writer)


def save(writer: GGUFWriter) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def floats(shape: Shape, random: np.random.Generator) -> Array:
    """A norm's scales are near 1, and any other layer keeps the size of its input.

    Values have few enough digits to be exact in half precision.
    """
    values = random.standard_normal(shape, dtype=np.float32)
    values = 1 + 0.2 * values if len(shape) == 1 else values / math.sqrt(math.prod(shape[1:]))
    return (values.view(np.uint32) & 0xFFFF0000).view(np.float32)


def blocks(shape: Shape, kind: Type, random: np.random.Generator) -> Array:
    """Random bytes are valid blocks once their scales are set, and far quicker than rounding."""
    block_values, block_bytes = GGML_QUANT_SIZES[kind]
    count = math.prod(shape) // block_values
    data = random.bit_generator.random_raw(count * block_bytes // 8).view(np.uint8)
    data = data.reshape(count, block_bytes)
    factors = np.array([-1.2, -0.8, 0.8, 1.2]) / math.sqrt(shape[1])
    choices = random.integers(len(factors), size=count, dtype=np.uint8)
    for place, scale in BLOCK_SCALES[kind].items():
        data.view(np.float16)[:, place // 2] = (scale * factors).astype(np.float16)[choices]
    return data.reshape(shape[0], -1)
