//! Small folders in the shape of real models, for tests.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

pub(crate) fn whisper(folder: &Path, parameters: usize) {
    let config = json!({
        "model_type": "whisper", "d_model": 512, "vocab_size": 51865,
        "encoder_layers": 6, "encoder_ffn_dim": 2048, "decoder_layers": 6, "decoder_ffn_dim": 2048,
    });
    write_json(folder, "config.json", config);
    write_json(folder, "generation_config.json", json!({}));
    write_json(folder, "tokenizer.json", json!({}));
    write(folder, "model.safetensors", &weights(parameters));
}

/// Has the files of a catalog entry, with the scheduler's `timestep_spacing` as given.
pub(crate) fn stable_diffusion(folder: &Path, spacing: &str) {
    for file in &crate::CatalogEntry::find("sd-turbo").unwrap().files {
        let is_weights = file.path.ends_with(".safetensors");
        write(folder, &file.path, &if is_weights { weights(100) } else { b"{}".into() });
    }
    write_json(folder, "model_index.json", json!({ "_class_name": "StableDiffusionPipeline" }));
    write_json(folder, "scheduler/scheduler_config.json", json!({ "timestep_spacing": spacing }));
    write_json(folder, "unet/config.json", json!({ "sample_size": 96 }));
    write_json(folder, "vae/config.json", json!({ "block_out_channels": [128, 256, 512, 512] }));
}

/// FLUX.2 klein's three published files. The GGUF ones are only a header, with no tensors.
pub(crate) fn flux2(folder: &Path) {
    let gguf = [b"GGUF\x03".as_slice(), &[0; 19]].concat();
    write(folder, "flux-2-klein-4b-Q4_0.gguf", &gguf);
    write(folder, "Qwen3-4B-Q4_K_M.gguf", &gguf);
    write(folder, "full_encoder_small_decoder.safetensors", &weights(100));
}

/// FLUX.2 klein in the diffusers layout, with a text encoder in `shards`.
pub(crate) fn flux2_diffusers(folder: &Path, distilled: bool, shards: [&str; 2]) {
    let index = json!({ "_class_name": "Flux2KleinPipeline", "is_distilled": distilled });
    write_json(folder, "model_index.json", index);
    for part in ["transformer", "vae"] {
        write_json(folder, &format!("{part}/config.json"), json!({}));
        write(folder, &format!("{part}/diffusion_pytorch_model.safetensors"), &weights(1000));
    }
    for file in ["text_encoder/config", "scheduler/scheduler_config", "tokenizer/tokenizer"] {
        write_json(folder, &format!("{file}.json"), json!({}));
    }
    let index = json!({ "weight_map": { "a": shards[0], "b": shards[1], "c": shards[1] } });
    write_json(folder, "text_encoder/model.safetensors.index.json", index);
    for shard in shards {
        write(folder, &format!("text_encoder/{shard}"), &weights(100));
    }
}

/// A safetensors file whose bytes differ from place to place, so that a misplaced piece shows.
pub(crate) fn weights(parameters: usize) -> Vec<u8> {
    let tensor = json!({ "dtype": "U8", "shape": [parameters], "data_offsets": [0, parameters] });
    let header = json!({ "__metadata__": { "format": "pt" }, "weight": tensor }).to_string();
    let data = (0..parameters).map(|index| (index % 251) as u8);
    (header.len() as u64).to_le_bytes().into_iter().chain(header.bytes()).chain(data).collect()
}

pub(crate) fn write(folder: &Path, file: &str, contents: &[u8]) {
    let path = folder.join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

fn write_json(folder: &Path, file: &str, value: Value) {
    write(folder, file, value.to_string().as_bytes());
}
