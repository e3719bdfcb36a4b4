"""Runs small random Stable Diffusion pipelines in diffusers, and records what Covey must match.

    python tests/reference/stable_diffusion.py OUT_DIR

OUT_DIR gets the model folders, reference.json (the jobs, and prompts with their token ids), and for
each job NAME.safetensors (the text encoding, each step's latent and the pixels) and NAME.png.
"""

import sys
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from diffusers import (
    EulerDiscreteScheduler,
    StableDiffusionImg2ImgPipeline,
    StableDiffusionPipeline,
)
from PIL import Image
from safetensors.torch import save_file

from stand_in import SD_15, SD_TURBO, shrunk, write, write_json

PROMPTS = [
    "",
    "a photo of a cat",
    "  A LIGHTHOUSE,\tat dusk!!  (oil:1.25)\nit's 1984's best... isn't it!",
    "Cafe\u0301 ÉTÉ naïve Straße 灯台 маяк 🌅🌊",
    "before <|endoftext|> after",
    "antidisestablishmentarianism and " * 30,
]


@dataclass(frozen=True)
class Task:
    """The fields of Covey's ImageTask. The latent is 9x13, which no level of the UNet halves evenly."""

    steps: int
    guidance: float = 0.0
    strength: float = 1.0
    prompt: str = "a lighthouse at dusk, oil on canvas!"
    negative_prompt: str = "blurry"
    width: int = 104
    height: int = 72
    seed: int = 7
    count: int = 1


# Name: model, task, and whether it starts from a picture.
JOBS = {
    "turbo": ("sd-turbo", Task(steps=1, width=128, height=64), False),
    "turbo-4-steps": ("sd-turbo", Task(steps=4), False),
    "turbo-from-picture": ("sd-turbo", Task(steps=1, strength=0.5), True),
    "guided": ("sd-1.5", Task(steps=5, guidance=7.5), False),
    "guided-from-picture": ("sd-1.5", Task(steps=3, guidance=7.5, strength=0.6), True),
    "velocity": ("saved-today", Task(steps=3, guidance=3.0, negative_prompt=""), False),
    "velocity-from-picture": ("saved-today", Task(steps=3, strength=0.75), True),
}


def main(out: Path) -> None:
    write(shrunk(SD_TURBO), out / "sd-turbo")
    write(shrunk(SD_15), out / "sd-1.5")
    # The current libraries save other tensor names and another kind of tokenizer file.
    velocity = {"prediction_type": "v_prediction", "timestep_spacing": "leading"}
    write(
        replace(shrunk(SD_TURBO), scheduler=SD_TURBO.scheduler | velocity),
        out / "velocity",
    )
    load(out / "velocity", "fp16").save_pretrained(out / "saved-today")
    pipelines = {
        "sd-turbo": load(out / "sd-turbo", "fp16"),
        "sd-1.5": load(out / "sd-1.5", None),
        "saved-today": load(out / "saved-today", None),
    }

    pixels = np.random.default_rng(0).integers(0, 256, (9, 13, 3), dtype=np.uint8)
    picture = Image.fromarray(pixels).resize((Task.width, Task.height))
    picture.save(out / "input.png")
    jobs = []
    for name, (model, task, from_picture) in JOBS.items():
        record(pipelines[model], task, picture if from_picture else None, out / name)
        jobs.append(
            {
                "name": name,
                "model": model,
                "task": asdict(task),
                "from_picture": from_picture,
            }
        )
    prompts = [
        {"model": model, "text": text, "ids": token_ids(pipeline, text)}
        for model, pipeline in pipelines.items()
        for text in PROMPTS
    ]
    write_json(out / "reference.json", {"jobs": jobs, "prompts": prompts})


def load(folder: Path, variant: str | None) -> Any:
    pipeline = StableDiffusionPipeline.from_pretrained(folder, variant=variant)
    pipeline.scheduler = EulerDiscreteScheduler.from_config(pipeline.scheduler.config)
    return pipeline.to(torch.float32)


def token_ids(pipeline: Any, text: str) -> list[int]:
    return list(pipeline.tokenizer(text, padding="max_length", truncation=True).input_ids)


@torch.no_grad()
def record(pipeline: Any, task: Task, picture: Image.Image | None, stem: Path) -> None:
    tensors = {"text": pipeline.encode_prompt(task.prompt, "cpu", 1, False)[0][0]}

    def keep_latent(_pipeline: Any, step: int, _timestep: Any, state: dict[str, Any]) -> Any:
        tensors[f"step {step + 1}"] = state["latents"][0].permute(1, 2, 0).contiguous()
        return state

    if picture is None:
        start: dict[str, Any] = {"width": task.width, "height": task.height}
    else:
        parts = pipeline.components
        pipeline = StableDiffusionImg2ImgPipeline(**parts, requires_safety_checker=False)
        start = {"image": picture, "strength": task.strength}
    pipeline.set_progress_bar_config(disable=True)
    pixels = pipeline(
        task.prompt,
        negative_prompt=task.negative_prompt,
        guidance_scale=task.guidance,
        # diffusers counts the steps that it skips, too.
        num_inference_steps=round(task.steps / task.strength),
        generator=torch.Generator().manual_seed(task.seed),
        callback_on_step_end=keep_latent,
        output_type="np",
        **start,
    ).images
    tensors["pixels"] = torch.from_numpy(2 * pixels[0] - 1).contiguous()
    save_file(tensors, stem.with_suffix(".safetensors"))
    pipeline.numpy_to_pil(pixels)[0].save(stem.with_suffix(".png"))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
