"""Times one SD-Turbo picture through a paired node against stable-diffusion.cpp and diffusers.

    pip install -r ops/bench/requirements-image.txt
    python ops/bench/image.py target/release/covey FOLDER

FOLDER holds SD-Turbo's fp16 files. If it holds no model, a full-size stand-in with random weights
is written there first. All get the same files, prompt, seed and cores, and take turns with their
models already loaded. A time covers the prompt, one step and the decode; Covey's is that of the
whole `covey image` command on a node that has no model. Each picture is compared with Covey's.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import StableDiffusionPipeline
from PIL import Image
from stable_diffusion_cpp import StableDiffusion

import nodes

COVEY = "Covey, through a paired node"
PROMPT = "a lighthouse at dusk"
SEED = 7
WARM_UP_SIDE = 64
STAND_IN = Path(__file__).parents[2] / "tests/reference/stand_in.py"

DIRECT = {"diffusion_conv_direct": True, "vae_conv_direct": True}
# The first is the fastest that was found, and runs unless others are asked for.
CPP_SETTINGS: dict[str, dict[str, Any]] = {
    "flash": {"diffusion_flash_attn": True},
    "plain": {},
    "flash-direct": {"diffusion_flash_attn": True} | DIRECT,
    "flash-q8": {"diffusion_flash_attn": True, "wtype": "q8_0"},
}

# Makes a square picture with the given side.
Painter = Callable[[int], Image.Image]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("covey", type=Path, help="the covey binary")
    parser.add_argument("folder", type=Path, help="where the model is, or is to be written")
    parser.add_argument("--size", type=int, default=512, help="a side, in multiples of 64")
    parser.add_argument("--runs", type=int, default=2)
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for each side")
    parser.add_argument("--cpp", nargs="+", choices=CPP_SETTINGS, default=[*CPP_SETTINGS][:1])
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)
    torch.set_num_threads(options.threads)
    if not (options.folder / "model_index.json").exists():
        subprocess.run([sys.executable, STAND_IN, options.folder, "--full-size"], check=True)

    with (
        tempfile.TemporaryDirectory(prefix="covey-bench-") as scratch,
        nodes.paired(options.covey, options.folder, "sd-turbo") as laptop,
    ):
        linked = with_plain_names(options.folder, Path(scratch))
        painters: dict[str, Painter] = {COVEY: partial(covey, laptop, Path(scratch, "covey.png"))}
        for name in options.cpp:
            painters[f"stable-diffusion.cpp, {name}"] = cpp(linked, options.threads, name)
        for dtype in fast_torch_types():
            painters[f"diffusers, {dtype}"] = diffusers(options.folder, dtype)
        report(painters, options.size, options.runs)
    print(f"{options.size}x{options.size}, {options.threads} threads, {options.runs} runs each")


def covey(laptop: nodes.Node, output: Path, side: int) -> Image.Image:
    settings = f"--size {side}x{side} --steps 1 --seed {SEED}".split()
    output.unlink(missing_ok=True)
    laptop.run("image", PROMPT, "-o", output, *settings)
    return Image.open(output).convert("RGB")


def cpp(folder: Path, threads: int, settings: str) -> Painter:
    model = StableDiffusion(
        model_path=str(folder),
        n_threads=threads,
        prediction="eps",
        rng_type="cpu",
        vae_decode_only=True,
        verbose=False,
        **CPP_SETTINGS[settings],
    )
    paint = partial(model.generate_image, cfg_scale=1, sample_method="euler", sample_steps=1)
    return lambda side: paint(PROMPT, width=side, height=side, seed=SEED)[0]


def diffusers(folder: Path, dtype: torch.dtype) -> Painter:
    pipeline = StableDiffusionPipeline.from_pretrained(folder, variant="fp16").to(dtype)
    pipeline.set_progress_bar_config(disable=True)
    for network in (pipeline.unet, pipeline.vae):
        network.to(memory_format=torch.channels_last)

    def paint(side: int) -> Any:
        noise = torch.randn(1, 4, side // 8, side // 8, generator=torch.manual_seed(SEED))
        settings = {"num_inference_steps": 1, "guidance_scale": 0, "latents": noise.to(dtype)}
        return pipeline(PROMPT, width=side, height=side, **settings).images[0]

    return paint


def fast_torch_types() -> list[torch.dtype]:
    """bfloat16 is PyTorch's fastest where the processor has it, and very slow elsewhere."""
    has_bfloat16 = torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return [torch.float32, torch.bfloat16] if has_bfloat16 else [torch.float32]


def with_plain_names(folder: Path, links: Path) -> Path:
    """stable-diffusion.cpp does not look for `.fp16` in a file's name."""
    for file in folder.resolve().glob("*/*.fp16.safetensors"):
        (links / file.parent.name).mkdir()
        (links / file.parent.name / file.name.replace(".fp16", "")).symlink_to(file)
    return links


def report(painters: dict[str, Painter], side: int, runs: int) -> None:
    for paint in painters.values():
        paint(WARM_UP_SIDE)
    times: dict[str, list[float]] = {name: [] for name in painters}
    pixels = {}
    for name in [*painters] * runs:
        # Lets the last painter's threads stop spinning.
        time.sleep(0.5)
        start = time.perf_counter()
        picture = painters[name](side)
        times[name].append(time.perf_counter() - start)
        pixels[name] = np.asarray(picture.convert("RGB"), dtype=int)

    print("\n| | Best | Worst | Times Covey's | Pixels' difference of 255: mean, largest |")
    print("|---|---|---|---|---|")
    for name, seconds in times.items():
        difference = abs(pixels[name] - pixels[COVEY])
        print(
            f"| {name} | {min(seconds):.1f} s | {max(seconds):.1f} s "
            f"| {min(seconds) / min(times[COVEY]):.2f} "
            f"| {difference.mean():.2f}, {difference.max()} |"
        )


if __name__ == "__main__":
    main()
