"""Runs Whisper in transformers, and records what Covey must match.

    python tests/reference/whisper.py MODEL_DIR RECORDING OUT_DIR

RECORDING is a WAV file of 32-bit floats at 16 kHz. OUT_DIR gets real.safetensors for the model in
MODEL_DIR, and stand-in.safetensors for a small random model with 128 mel bins, saved in stand-in/.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from transformers import (
    AutoTokenizer,
    WhisperConfig,
    WhisperFeatureExtractor,
    WhisperForConditionalGeneration,
)

TEXT = "<|startoftranscript|><|en|><|transcribe|><|0.00|> The quick brown fox jumps"


def main():
    model_dir, recording, out = map(Path, sys.argv[1:])
    wav = recording.read_bytes()
    samples = np.frombuffer(wav, "<f4", offset=wav.index(b"data") + 8)

    real = WhisperForConditionalGeneration.from_pretrained(model_dir)
    tokens = AutoTokenizer.from_pretrained(model_dir).encode(TEXT, add_special_tokens=False)
    record(real, samples, tokens, out / "real.safetensors")

    model = stand_in()
    model.save_pretrained(out / "stand-in")
    record(model, samples, [7, 3, 50, 21, 98, 4], out / "stand-in.safetensors")


def stand_in():
    torch.manual_seed(0)
    config = WhisperConfig(
        num_mel_bins=128,
        d_model=12,
        encoder_layers=1,
        encoder_attention_heads=2,
        encoder_ffn_dim=20,
        decoder_layers=2,
        decoder_attention_heads=3,
        decoder_ffn_dim=28,
    )
    model = WhisperForConditionalGeneration(config)
    for parameter in model.parameters():
        parameter.data.normal_(std=parameter[0].numel() ** -0.5)
    return model.eval()


@torch.no_grad()
def record(model, samples, tokens, path):
    extractor = WhisperFeatureExtractor(feature_size=model.config.num_mel_bins)
    mels = extractor(samples, sampling_rate=16000, return_tensors="pt").input_features
    output = model(mels, decoder_input_ids=torch.tensor([tokens]))
    stages = {
        "tokens": torch.tensor(tokens),
        "mels": mels[0].T,
        "audio": output.encoder_last_hidden_state[0],
        # From the end of the three-token prompt on.
        "logits": output.logits[0, 2:],
    }
    save_file({name: tensor.contiguous() for name, tensor in stages.items()}, path)


if __name__ == "__main__":
    main()
