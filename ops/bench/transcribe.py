"""Times a transcription through a paired node against faster-whisper, and scores both.

    pip install -r ops/bench/requirements-speech.txt
    python ops/bench/transcribe.py target/release/covey speech.flac speech.txt

Both get the same weights, file and cores, decode greedily in int8 and detect the language. They
take turns, with their models already loaded. Covey's time is that of the whole `covey transcribe`
command on a node that has no model. faster-whisper is called in this process, in several of its
settings, and the ratio is against the fastest.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import jiwer
from ctranslate2.converters import TransformersConverter
from faster_whisper import BatchedInferencePipeline, WhisperModel
from huggingface_hub import snapshot_download
from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

import nodes

COVEY = "Covey, through a paired node"
Transcriber = Callable[[], str]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("covey", type=Path, help="the covey binary")
    parser.add_argument("audio", type=Path, help="a recording of English speech")
    parser.add_argument("transcript", type=Path, help="a text file of what it says")
    parser.add_argument("--model", default="openai/whisper-base", help="on Hugging Face")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="for each side")
    options = parser.parse_args()
    os.environ["RAYON_NUM_THREADS"] = str(options.threads)

    with tempfile.TemporaryDirectory(prefix="covey-bench-") as scratch:
        model = Path(scratch, "model")
        snapshot_download(
            options.model, local_dir=model, allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
        peers = faster_whisper(model, Path(scratch, "converted"), options.audio, options.threads)
        with nodes.paired(options.covey, model, "benchmark") as laptop:
            command = ("transcribe", options.audio, "--model", "benchmark")
            times, texts = race({COVEY: lambda: laptop.run(*command)["text"]} | peers, options.runs)
        normalise = EnglishTextNormalizer(json.loads((model / "normalizer.json").read_bytes()))

    truth = normalise(options.transcript.read_text(encoding="utf-8"))
    medians = {name: statistics.median(runs) for name, runs in times.items()}
    print(f"{options.model}, {options.audio.name}, {options.threads} threads, {options.runs} runs")
    print("\n| | Median | Range | Word error rate |\n|---|---|---|---|")
    for name, runs in times.items():
        spread = f"{min(runs):.2f} to {max(runs):.2f} s"
        errors = jiwer.wer(truth, normalise(texts[name]))
        print(f"| {name} | {medians[name]:.2f} s | {spread} | {errors:.1%} |")
    best = min(peers, key=lambda name: medians[name])
    print(f"\nCovey is {medians[best] / medians[COVEY]:.2f} times as fast as {best}.")


def faster_whisper(
    model: Path, converted: Path, audio: Path, threads: int
) -> dict[str, Transcriber]:
    extras = ["tokenizer.json", "preprocessor_config.json"]
    TransformersConverter(str(model), copy_files=extras).convert(
        str(converted), quantization="int8"
    )
    whisper = WhisperModel(str(converted), device="cpu", compute_type="int8", cpu_threads=threads)
    batched = BatchedInferencePipeline(whisper)

    def transcribe(pipeline: Any, **settings: Any) -> str:
        segments, _ = pipeline.transcribe(str(audio), beam_size=1, temperature=0, **settings)
        return "".join(segment.text for segment in segments)

    return {
        "faster-whisper, one window at a time": partial(transcribe, whisper),
        "faster-whisper, batches of 8": partial(transcribe, batched, batch_size=8),
        "faster-whisper, batches of 16": partial(transcribe, batched, batch_size=16),
    }


def race(
    entrants: dict[str, Transcriber], runs: int
) -> tuple[dict[str, list[float]], dict[str, str]]:
    """Each entrant's times, and the text of an untimed first run that warms it up."""
    texts = {name: transcribe() for name, transcribe in entrants.items()}
    times: dict[str, list[float]] = {name: [] for name in entrants}
    for _ in range(runs):
        for name, transcribe in entrants.items():
            # Lets the last entrant's threads stop spinning.
            time.sleep(0.5)
            start = time.perf_counter()
            transcribe()
            times[name].append(time.perf_counter() - start)
    return times, texts


if __name__ == "__main__":
    main()
