use std::fs;
use std::path::PathBuf;

use covey_protocol::{ImageDefaults, Kind};
use tempfile::TempDir;

use crate::{ModelError, ModelStore, stand_in};

#[test]
fn a_folder_is_used_in_place_and_outlives_its_removal() {
    let (_temp, store, folder) = setup();
    stand_in::whisper(&folder, 100);

    let added = store.add(&folder, None).unwrap();
    assert_eq!((added.info.id.as_str(), added.info.kind), ("my-model", Kind::Transcribe));
    assert_eq!(added.folder, folder);
    assert_eq!(ModelStore::open(store.root()).unwrap().installed(), [added]);

    store.remove("my-model").unwrap();
    assert_eq!(store.installed(), []);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 4);
    assert!(matches!(store.remove("my-model"), Err(ModelError::NotInstalled { .. })));
}

#[test]
fn a_file_stands_for_its_model_and_unused_files_do_not_count() {
    let (_temp, store, folder) = setup();
    stand_in::stable_diffusion(&folder, "leading");
    let whole = store.add(&folder, Some("whole")).unwrap();
    stand_in::write(&folder, "README.md", b"Hello");
    stand_in::write(&folder, "unet/diffusion_pytorch_model.safetensors", &stand_in::weights(200));

    for file in ["model_index.json", "unet/diffusion_pytorch_model.fp16.safetensors"] {
        assert_eq!(store.add(&folder.join(file), None).unwrap().info.digest, whole.info.digest);
    }
}

#[test]
fn a_tokenizer_may_be_one_file() {
    let (_temp, store, folder) = setup();
    stand_in::stable_diffusion(&folder, "leading");
    fs::remove_file(folder.join("tokenizer/vocab.json")).unwrap();
    assert!(store.add(&folder, None).unwrap_err().to_string().contains("no tokenizer/vocab.json"));
    stand_in::write(&folder, "tokenizer/tokenizer.json", b"{}");
    assert_eq!(store.add(&folder, None).unwrap().info.kind, Kind::Image);
}

#[test]
fn the_catalog_downloads_exactly_the_files_that_are_used() {
    let (_temp, _, folder) = setup();
    stand_in::whisper(&folder.join("transcribe"), 100);
    stand_in::stable_diffusion(&folder.join("image"), "trailing");
    stand_in::flux2(&folder.join("flux2-klein-4b"));
    for entry in crate::catalog() {
        let own = Some(folder.join(&entry.id)).filter(|own| own.exists());
        let model = crate::family::recognise(&own.unwrap_or(folder.join(entry.kind.to_string())));
        let mut used = model.unwrap().unwrap().files;
        let mut listed: Vec<_> = entry.files.iter().map(|file| file.path.clone()).collect();
        used.sort();
        listed.sort();
        assert_eq!(used, listed, "{}", entry.id);
    }
}

#[test]
fn image_defaults_come_from_the_configs_or_the_catalog() {
    let (_temp, store, folder) = setup();
    for (spacing, id, side, steps, guidance) in [
        ("leading", "slow", 768, 20, 7.5),
        ("trailing", "quick", 768, 1, 1.0),
        ("leading", "sd-turbo", 512, 1, 1.0),
    ] {
        stand_in::stable_diffusion(&folder.join(id), spacing);
        let defaults = store.add(&folder.join(id), Some(id)).unwrap().info.image_defaults;
        assert_eq!(defaults, Some(ImageDefaults { width: side, height: side, steps, guidance }));
    }
}

#[test]
fn flux2_is_recognised_from_its_published_files_only_when_all_are_whole() {
    let (_temp, store, folder) = setup();
    stand_in::flux2(&folder);
    let info = store.add(&folder.join("flux-2-klein-4b-Q4_0.gguf"), None).unwrap().info;
    let defaults = ImageDefaults { width: 512, height: 512, steps: 4, guidance: 1.0 };
    assert_eq!((info.kind, info.image_defaults), (Kind::Image, Some(defaults)));

    let refusal = || store.add(&folder, Some("other")).unwrap_err().to_string();
    stand_in::write(&folder, "Qwen3-4B-Q4_K_M.gguf", b"GGUF\x03\0\0\0");
    assert!(refusal().contains("damaged or cut short"));
    fs::remove_file(folder.join("Qwen3-4B-Q4_K_M.gguf")).unwrap();
    assert!(refusal().contains("has no Qwen3-4B-Q4_K_M.gguf"));
}

#[test]
fn flux2_in_the_diffusers_layout_includes_its_shards() {
    let (_temp, store, folder) = setup();
    stand_in::flux2_diffusers(&folder, true, ["1.safetensors", "2.safetensors"]);
    let files = crate::family::recognise(&folder).unwrap().unwrap().files;
    assert!(files.contains(&"text_encoder/2.safetensors".to_owned()), "{files:?}");

    for (distilled, shard, reason) in [(false, "2", "base model"), (true, "../2", "outside")] {
        stand_in::flux2_diffusers(&folder, distilled, ["1.safetensors", shard]);
        assert!(store.add(&folder, None).unwrap_err().to_string().contains(reason));
    }
}

#[cfg(unix)]
#[test]
fn a_snapshot_in_the_hugging_face_cache_goes_by_its_repository() {
    let (_temp, store, cache) = setup();
    let repository = cache.join("models--someone--Whisper-Welsh");
    let snapshot = repository.join("snapshots/0123abcd");
    stand_in::whisper(&snapshot, 100);
    stand_in::write(&repository, "refs/main", b"0123abcd");
    fs::create_dir(repository.join("blobs")).unwrap();
    fs::rename(snapshot.join("model.safetensors"), repository.join("blobs/ef45")).unwrap();
    std::os::unix::fs::symlink("../../blobs/ef45", snapshot.join("model.safetensors")).unwrap();

    for path in [&repository, &snapshot, &snapshot.join("model.safetensors")] {
        let added = store.add(path, None).unwrap();
        assert_eq!((added.info.id.as_str(), &added.folder), ("whisper-welsh", &snapshot));
    }
}

#[test]
fn a_changed_model_is_withdrawn_until_it_is_added_again() {
    let (_temp, store, folder) = setup();
    stand_in::whisper(&folder, 100);
    let before = store.add(&folder, None).unwrap();

    stand_in::write(&folder, "model.safetensors", &stand_in::weights(101));
    assert_eq!(store.get("my-model"), None);
    assert_ne!(store.add(&folder, None).unwrap().info.digest, before.info.digest);

    fs::remove_file(folder.join("tokenizer.json")).unwrap();
    assert_eq!(store.installed(), []);
}

#[test]
fn an_id_is_never_given_to_other_files_or_another_kind() {
    let (_temp, store, folder) = setup();
    stand_in::whisper(&folder.join("a"), 100);
    stand_in::whisper(&folder.join("b"), 101);
    let first = store.add(&folder.join("a"), Some("whisper-tiny")).unwrap();

    let add = |id| store.add(&folder.join("b"), Some(id));
    assert!(matches!(add("whisper-tiny"), Err(ModelError::IdTaken { .. })));
    assert!(matches!(add("sd-turbo"), Err(ModelError::IdOfOtherKind { .. })));
    assert!(matches!(add("../outside"), Err(ModelError::InvalidId { .. })));
    assert!(matches!(store.remaining_bytes("whisper-tiny"), Err(ModelError::IdTaken { .. })));
    assert!(matches!(store.remove(".."), Err(ModelError::NotInstalled { .. })));
    assert_eq!(store.installed(), [first]);
}

#[test]
fn flawed_folders_are_refused_with_the_reason() {
    let weights = stand_in::weights(100);
    let flaws: [(&str, Option<&[u8]>, &str); 8] = [
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("config.json", None, "is not a model that Covey can run"),
        ("config.json", Some(br#"{"model_type": "bert"}"#), "is not a model that Covey can run"),
        ("config.json", Some(b"{"), "is not a config that Covey can read"),
        ("model.safetensors", Some(b""), "damaged or cut short"),
        ("model.safetensors", Some(&weights[..weights.len() - 1]), "damaged or cut short"),
        ("model.safetensors", Some(b"version https://git-lfs.github.com/spec/v1"), "git lfs pull"),
        ("model_index.json", Some(br#"{"_class_name": "FluxPipeline"}"#), "holds a FluxPipeline"),
    ];
    for (file, contents, expected) in flaws {
        let (_temp, store, folder) = setup();
        stand_in::whisper(&folder, 100);
        match contents {
            Some(contents) => stand_in::write(&folder, file, contents),
            None => fs::remove_file(folder.join(file)).unwrap(),
        }
        let error = store.add(&folder, None).unwrap_err();
        assert!(error.is_callers_mistake() && error.to_string().contains(expected), "{error}");
        assert_eq!(store.installed(), []);
    }
}

#[test]
fn a_record_in_a_newer_format_is_not_misread() {
    let (_temp, store, folder) = setup();
    stand_in::whisper(&folder, 100);
    store.add(&folder, None).unwrap();
    let path = store.root().join("records/my-model.json");
    let record = fs::read_to_string(&path).unwrap();
    fs::write(&path, record.replace("\"format\": 1", "\"format\": 2")).unwrap();
    assert_eq!(store.installed(), []);
}

fn setup() -> (TempDir, ModelStore, PathBuf) {
    let temp = tempfile::tempdir().unwrap();
    let root = temp.path().canonicalize().unwrap();
    (temp, ModelStore::open(root.join("store")).unwrap(), root.join("My Model"))
}
