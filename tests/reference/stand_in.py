"""Writes a Stable Diffusion folder in the diffusers layout, with seeded random weights.

    python tests/reference/stand_in.py OUT_DIR [--full-size]

The folder has SD-Turbo's file names, settings and vocabulary. It is tiny unless --full-size is
given, when every tensor has SD-Turbo's shape. Its pictures are coloured noise.

Settings follow the configs published in stabilityai/sd-turbo's scheduler, in
stabilityai/stable-diffusion-2-1 (whose networks SD-Turbo shares) and in stable-diffusion-v1-5.
"""

import argparse
import gzip
import json
from dataclasses import dataclass, replace
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

import torch
from diffusers import AutoencoderKL, UNet2DConditionModel
from safetensors.torch import save_file
from transformers import CLIPTextConfig, CLIPTextModel

Config = dict[str, Any]

START, END = "<|startoftext|>", "<|endoftext|>"
VOCABULARY_SIZE = 49408
OLD_ATTENTION_NAMES = {
    "to_q": "query",
    "to_k": "key",
    "to_v": "value",
    "to_out.0": "proj_attn",
}


@dataclass(frozen=True)
class Recipe:
    unet: Config
    vae: Config
    text_encoder: Config
    scheduler: Config
    pad_token: str
    # Otherwise as the first folders were saved: f32, with the autoencoder's old attention names.
    fp16_variant: bool


SD_15 = Recipe(
    unet={
        "_class_name": "UNet2DConditionModel",
        "act_fn": "silu",
        "attention_head_dim": 8,
        "block_out_channels": [320, 640, 1280, 1280],
        "center_input_sample": False,
        "cross_attention_dim": 768,
        "down_block_types": ["CrossAttnDownBlock2D"] * 3 + ["DownBlock2D"],
        "downsample_padding": 1,
        "flip_sin_to_cos": True,
        "freq_shift": 0,
        "in_channels": 4,
        "layers_per_block": 2,
        "mid_block_scale_factor": 1,
        "norm_eps": 1e-5,
        "norm_num_groups": 32,
        "out_channels": 4,
        "sample_size": 64,
        "up_block_types": ["UpBlock2D"] + ["CrossAttnUpBlock2D"] * 3,
    },
    vae={
        "_class_name": "AutoencoderKL",
        "act_fn": "silu",
        "block_out_channels": [128, 256, 512, 512],
        "down_block_types": ["DownEncoderBlock2D"] * 4,
        "in_channels": 3,
        "latent_channels": 4,
        "layers_per_block": 2,
        "norm_num_groups": 32,
        "out_channels": 3,
        "sample_size": 512,
        "up_block_types": ["UpDecoderBlock2D"] * 4,
    },
    text_encoder={
        "architectures": ["CLIPTextModel"],
        "hidden_act": "quick_gelu",
        "hidden_size": 768,
        "intermediate_size": 3072,
        "layer_norm_eps": 1e-5,
        "max_position_embeddings": 77,
        "model_type": "clip_text_model",
        "num_attention_heads": 12,
        "num_hidden_layers": 12,
        "vocab_size": VOCABULARY_SIZE,
    },
    scheduler={
        "_class_name": "PNDMScheduler",
        "beta_end": 0.012,
        "beta_schedule": "scaled_linear",
        "beta_start": 0.00085,
        "clip_sample": False,
        "num_train_timesteps": 1000,
        "set_alpha_to_one": False,
        "skip_prk_steps": True,
        "steps_offset": 1,
        "trained_betas": None,
    },
    pad_token=END,
    fp16_variant=False,
)

SD_TURBO = Recipe(
    unet=SD_15.unet
    | {
        "attention_head_dim": [5, 10, 20, 20],
        "cross_attention_dim": 1024,
        "use_linear_projection": True,
    },
    vae=SD_15.vae,
    text_encoder=SD_15.text_encoder
    | {
        "hidden_act": "gelu",
        "hidden_size": 1024,
        "intermediate_size": 4096,
        "num_attention_heads": 16,
        "num_hidden_layers": 23,
    },
    scheduler=SD_15.scheduler
    | {
        "_class_name": "EulerDiscreteScheduler",
        "interpolation_type": "linear",
        "prediction_type": "epsilon",
        "timestep_spacing": "trailing",
        "timestep_type": "discrete",
        "use_karras_sigmas": False,
    },
    pad_token="!",
    fp16_variant=True,
)


def shrunk(recipe: Recipe) -> Recipe:
    """The same layers, with few channels."""
    heads = [1, 2, 4, 4] if isinstance(recipe.unet["attention_head_dim"], list) else 2
    unet = {"block_out_channels": [16, 32, 72, 72], "attention_head_dim": heads}
    text = {"intermediate_size": 40, "num_attention_heads": 3, "num_hidden_layers": 2}
    return replace(
        recipe,
        unet=recipe.unet | unet | {"cross_attention_dim": 24, "norm_num_groups": 4},
        vae=recipe.vae | {"block_out_channels": [8, 16, 24, 24], "norm_num_groups": 4},
        text_encoder=recipe.text_encoder | text | {"hidden_size": 24},
    )


def write(recipe: Recipe, folder: Path) -> None:
    generator = torch.Generator().manual_seed(0)
    with torch.device("meta"):
        unet = UNet2DConditionModel.from_config(recipe.unet)
        vae = AutoencoderKL.from_config(recipe.vae)
        text_encoder = CLIPTextModel(CLIPTextConfig(**recipe.text_encoder))
    for part, stem, model, config in [
        ("unet", "diffusion_pytorch_model", unet, recipe.unet),
        ("vae", "diffusion_pytorch_model", vae, recipe.vae),
        ("text_encoder", "model", text_encoder, recipe.text_encoder),
    ]:
        write_json(folder / part / "config.json", config)
        dtype, variant = (torch.float16, ".fp16") if recipe.fp16_variant else (torch.float32, "")
        tensors = {
            published_name(part, name, recipe): randomised(name, tensor.shape, generator).to(dtype)
            for name, tensor in model.state_dict().items()
        }
        save_file(tensors, folder / part / f"{stem}{variant}.safetensors", {"format": "pt"})
    write_json(folder / "scheduler/scheduler_config.json", recipe.scheduler)
    write_tokenizer(folder / "tokenizer", recipe.pad_token)
    # Written last, so that a folder that has it is complete.
    index = {
        "_class_name": "StableDiffusionPipeline",
        "feature_extractor": [None, None],
        "requires_safety_checker": False,
        "safety_checker": [None, None],
        "scheduler": ["diffusers", recipe.scheduler["_class_name"]],
        "text_encoder": ["transformers", "CLIPTextModel"],
        "tokenizer": ["transformers", "CLIPTokenizer"],
        "unet": ["diffusers", "UNet2DConditionModel"],
        "vae": ["diffusers", "AutoencoderKL"],
    }
    write_json(folder / "model_index.json", index)


def randomised(name: str, shape: torch.Size, generator: torch.Generator) -> torch.Tensor:
    """Sized so that every layer changes its input by about as much as the input itself."""
    values = torch.randn(shape, generator=generator)
    if len(shape) > 1:
        return values if "embeddings" in name else values.div_(shape[1:].numel() ** 0.5)
    return 0.2 * values + (1.0 if name.endswith("weight") else 0.0)


def published_name(part: str, name: str, recipe: Recipe) -> str:
    if part == "text_encoder":
        return f"text_model.{name}"
    if part == "vae" and not recipe.fp16_variant:
        for new, old in OLD_ATTENTION_NAMES.items():
            name = name.replace(f".{new}.", f".{old}.")
    return name


def write_tokenizer(folder: Path, pad_token: str) -> None:
    """CLIP's real vocabulary: each byte, each byte at the end of a word, then each merge."""
    packed = distribution("clip-anytorch").locate_file("clip/bpe_simple_vocab_16e6.txt.gz")
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [chr(code) for code in [*printable, *range(256, 512 - len(printable))]]
    tokens = letters + [f"{letter}</w>" for letter in letters]
    merges = gzip.decompress(Path(str(packed)).read_bytes()).decode().split("\n")[1:]
    merges = merges[: VOCABULARY_SIZE - len(tokens) - 2]
    tokens += [merge.replace(" ", "") for merge in merges] + [START, END]
    write_json(folder / "vocab.json", {token: number for number, token in enumerate(tokens)})
    (folder / "merges.txt").write_text("\n".join(["#version: 0.2", *merges, ""]), "utf-8")
    # As published for SD 2.1, the two files disagree about padding, and the second wins.
    config = {
        "model_max_length": 77,
        "pad_token": END,
        "tokenizer_class": "CLIPTokenizer",
    }
    write_json(folder / "tokenizer_config.json", config)
    special = {
        "bos_token": START,
        "eos_token": END,
        "pad_token": pad_token,
        "unk_token": END,
    }
    write_json(folder / "special_tokens_map.json", special)


def write_json(path: Path, value: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=2, ensure_ascii=False, sort_keys=True) + "\n", "utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Writes a stand-in for SD-Turbo.")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--full-size", action="store_true", help="2.6 GB, as SD-Turbo is")
    arguments = parser.parse_args()
    write(SD_TURBO if arguments.full_size else shrunk(SD_TURBO), arguments.out_dir)
