"""Checks that Covey reads FLUX.2 klein's published files as stable-diffusion.cpp does.

    ops/test install
    pip install -r ops/bench/requirements-image.txt
    PYTHONPATH=ops/bench python tests/reference/flux2_files.py target/release/covey FOLDER

FOLDER holds the three files. If it is empty, full-size stand-ins with random weights (5.2 GB) are
written there first. Both programs then make a picture and edit one, from the same noise.
stable-diffusion.cpp takes minutes, so its pictures are kept in FOLDER.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import stable_diffusion_cpp
from PIL import Image

import flux2_stand_in as stand_in
import nodes

PUBLISHED_BYTES = {
    stand_in.TRANSFORMER: 2_460_378_560,
    stand_in.TEXT_ENCODER: 2_497_281_312,
    stand_in.AUTOENCODER: 249_519_092,
}
PROMPT = "a lighthouse at dusk"
WIDTH, HEIGHT, SEED = 128, 64, 7
JOBS = ["generate", "edit"]
# Of 255. Both programs round their activations to bytes, each in its own way.
MAX_MEAN_DIFFERENCE = 3.0


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("covey", type=Path, help="the covey binary")
    parser.add_argument("folder", type=Path, help="where the files are, or are to be written")
    options = parser.parse_args()
    folder = options.folder
    prepare(folder)
    expected = {job: pixels(folder / f"{job}.png") for job in JOBS}
    with (
        tempfile.TemporaryDirectory() as scratch,
        nodes.paired(options.covey, folder, "flux2") as laptop,
    ):
        settings = f"--size {WIDTH}x{HEIGHT} --steps 1 --seed {SEED}".split()
        differences = []
        for job, source in zip(JOBS, [[], ["--from", folder / "source.png"]], strict=True):
            output = Path(scratch, f"{job}.png")
            laptop.run("image", PROMPT, "-o", output, *settings, *source)
            difference = abs(pixels(output) - expected[job])
            print(f"{job}: pixels differ by {difference.mean():.2f}, at most {difference.max()}")
            differences.append(difference.mean())
    # Shows how much a mistake as small as a missing reference picture would change.
    apart = abs(expected["generate"] - expected["edit"]).mean()
    print(f"stable-diffusion.cpp's own two pictures differ by {apart:.2f}")
    sys.exit(0 if max(differences) <= MAX_MEAN_DIFFERENCE < apart else "They do not agree.")


def prepare(folder: Path) -> None:
    if not (folder / stand_in.AUTOENCODER).exists():
        stand_in.write(stand_in.Sizes(), folder, *built_in_statistics())
    for name, published in PUBLISHED_BYTES.items():
        print(f"{name}: {(folder / name).stat().st_size - published:+} bytes", flush=True)
    if all((folder / f"{job}.png").exists() for job in JOBS):
        return
    colours = np.random.default_rng(0).integers(0, 256, (4, 8, 3), dtype=np.uint8)
    source = Image.fromarray(colours).resize((WIDTH, HEIGHT))
    source.save(folder / "source.png")
    model = stable_diffusion_cpp.StableDiffusion(
        diffusion_model_path=str(folder / stand_in.TRANSFORMER),
        llm_path=str(folder / stand_in.TEXT_ENCODER),
        vae_path=str(folder / stand_in.AUTOENCODER),
        n_threads=os.cpu_count(),
        rng_type="cpu",
    )
    for job, references in zip(JOBS, [None, [source]], strict=True):
        settings = {"cfg_scale": 1, "sample_method": "euler", "sample_steps": 1, "sigmas": "1,0"}
        editing = {"ref_images": references, "auto_resize_ref_image": False}
        size = {"width": WIDTH, "height": HEIGHT}
        [picture] = model.generate_image(PROMPT, seed=SEED, **size, **settings, **editing)
        picture.save(folder / f"{job}.png")


def built_in_statistics() -> tuple[Any, Any]:
    """stable-diffusion.cpp ignores the file's latent statistics, so its own are found in its code."""
    [library] = Path(stable_diffusion_cpp.__file__).parent.glob("lib/*stable-diffusion*")
    code = library.read_bytes()
    mean, deviation = (
        np.frombuffer(code, np.float32, 128, code.index(np.array(start, np.float32).tobytes()))
        for start in ([-0.0676, -0.0715], [1.8029, 1.7786])
    )
    return mean, deviation


def pixels(path: Path) -> Any:
    return np.asarray(Image.open(path).convert("RGB"), dtype=int)


if __name__ == "__main__":
    main()
