"""Runs a small random FLUX.2 klein in diffusers, and records what Covey must match.

    python tests/reference/flux2.py OUT_DIR

OUT_DIR gets the same model twice, as `published` files and as a `diffusers` folder. The libraries'
own converters make the second from the first. It also gets reference.json (the jobs, with their token
ids), and for each job NAME.safetensors (the text encoding, each step's latent and the pixels).
"""

import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from diffusers import (
    AutoencoderKLFlux2,
    FlowMatchEulerDiscreteScheduler,
    Flux2KleinPipeline,
    Flux2Transformer2DModel,
)
from diffusers.loaders.single_file_utils import (
    convert_flux2_transformer_checkpoint_to_diffusers,
    convert_ldm_vae_checkpoint,
)
from PIL import Image
from safetensors.torch import load_file, save_file
from transformers import Qwen3Config, Qwen3ForCausalLM

import flux2_stand_in as stand_in
import vocabulary
from language import qwen_tokenizer
from stand_in import write_json

SIZES = stand_in.Sizes(
    width=256,
    double_blocks=2,
    single_blocks=2,
    double_type=gguf.GGMLQuantizationType.Q8_0,
    text_width=256,
    text_inner=256,
    text_layers=28,
    text_heads=4,
    text_shared_heads=2,
    text_head_size=64,
    vocabulary=2000,
    encoder=(32, 32, 64, 64),
    decoder=(32, 32, 32, 96),
)
# What Qwen3's template gives for one message without thinking.
TEMPLATE = (
    "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n{{ '' }}"
)
PICTURES = {"wide.png": (96, 64), "tall.png": (64, 80)}
# Name: prompt, steps, and the pictures referred to.
JOBS: dict[str, tuple[str, int, list[str]]] = {
    "generate": ("a lighthouse at dusk, oil on canvas!", 4, []),
    "edit": ("make it night", 2, ["wide.png"]),
    "combine": ("put the first beside the second, and " * 80, 1, ["wide.png", "tall.png"]),
}
WIDTH, HEIGHT, SEED = 96, 64, 7


def main(out: Path) -> None:
    random = np.random.default_rng(1)
    mean, deviation = random.normal(0, 0.5, 128), random.uniform(0.5, 2, 128)
    stand_in.write(SIZES, out / "published", mean, deviation)
    pipeline = convert(out / "published")
    # Small enough to cut the text encoder into several files, as it is published.
    pipeline.save_pretrained(out / "diffusers", max_shard_size="30MB")
    for name, size in PICTURES.items():
        pixels = random.integers(0, 256, (9, 13, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize(size).save(out / name)
    jobs = [record(pipeline, out, name) for name in JOBS]
    write_json(out / "reference.json", jobs)


def convert(folder: Path) -> Any:
    transformer = Flux2Transformer2DModel(
        num_layers=SIZES.double_blocks,
        num_single_layers=SIZES.single_blocks,
        num_attention_heads=SIZES.width // stand_in.HEAD_SIZE,
        joint_attention_dim=3 * SIZES.text_width,
        guidance_embeds=False,
    )
    tensors = read_gguf(folder / stand_in.TRANSFORMER)
    transformer.load_state_dict(convert_flux2_transformer_checkpoint_to_diffusers(tensors))

    config = Qwen3Config(
        vocab_size=SIZES.vocabulary,
        hidden_size=SIZES.text_width,
        intermediate_size=SIZES.text_inner,
        num_hidden_layers=SIZES.text_layers,
        num_attention_heads=SIZES.text_heads,
        num_key_value_heads=SIZES.text_shared_heads,
        head_dim=SIZES.text_head_size,
        rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        tie_word_embeddings=True,
    )
    text_encoder = Qwen3ForCausalLM(config).eval()
    tensors = read_gguf(folder / stand_in.TEXT_ENCODER)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN3, SIZES.text_layers)
    for name, parameter in text_encoder.named_parameters():
        parameter.data = tensors[str(names.get_name(name, [".weight"]))]

    vae = AutoencoderKLFlux2(
        block_out_channels=SIZES.encoder, decoder_block_out_channels=SIZES.decoder
    )
    tensors = load_file(folder / stand_in.AUTOENCODER)
    outside = {n.partition(".")[2]: t for n, t in tensors.items() if "quant_conv" in n}
    statistics = {name: tensor for name, tensor in tensors.items() if name.startswith("bn.")}
    vae.load_state_dict(convert_ldm_vae_checkpoint(tensors | outside, vae.config) | statistics)

    tokenizer = qwen_tokenizer(vocabulary.qwen(SIZES.vocabulary))
    tokenizer.chat_template = TEMPLATE
    scheduler = FlowMatchEulerDiscreteScheduler(shift=3.0, use_dynamic_shifting=True)
    return Flux2KleinPipeline(scheduler, vae, text_encoder, tokenizer, transformer, True)


def read_gguf(path: Path) -> dict[str, torch.Tensor]:
    tensors = gguf.GGUFReader(path).tensors
    return {t.name: torch.tensor(gguf.dequantize(t.data, t.tensor_type)) for t in tensors}


@torch.no_grad()
def record(pipeline: Any, out: Path, name: str) -> dict[str, Any]:
    prompt, steps, pictures = JOBS[name]
    text = pipeline.encode_prompt(prompt, "cpu")[0]
    tensors = {"text": text}

    def keep_latent(_pipeline: Any, step: int, _timestep: Any, state: dict[str, Any]) -> Any:
        latent = state["latents"].reshape(HEIGHT // 16, WIDTH // 16, -1)
        tensors[f"step {step + 1}"] = latent.contiguous()
        return state

    pixels = pipeline(
        image=[Image.open(out / picture) for picture in pictures] or None,
        prompt_embeds=text,
        width=WIDTH,
        height=HEIGHT,
        num_inference_steps=steps,
        guidance_scale=1.0,
        generator=torch.Generator().manual_seed(SEED),
        callback_on_step_end=keep_latent,
        output_type="np",
    ).images
    tensors["pixels"] = torch.from_numpy(2 * pixels[0] - 1).contiguous()
    save_file(tensors, out / f"{name}.safetensors")
    pipeline.numpy_to_pil(pixels)[0].save(out / f"{name}.png")

    turn = pipeline.tokenizer.apply_chat_template([{"content": prompt}], tokenize=False)
    task = {"prompt": prompt, "negative_prompt": "", "steps": steps, "guidance": 1, "strength": 1}
    task |= {"width": WIDTH, "height": HEIGHT, "seed": SEED, "count": 1}
    ids = pipeline.tokenizer(turn).input_ids
    return {"name": name, "task": task, "pictures": pictures, "ids": ids}


if __name__ == "__main__":
    main(Path(sys.argv[1]))
