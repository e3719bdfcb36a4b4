//! The one test that downloads from Hugging Face itself (or from `HF_ENDPOINT`).

use covey_models::{CatalogEntry, ModelStore};
use covey_outbound::Outbound;

#[tokio::test]
async fn whisper_tiny_is_pulled_and_then_recognised_by_its_weights() {
    let temp = tempfile::tempdir().unwrap();
    let store = ModelStore::open(temp.path().join("first")).unwrap();
    let size = CatalogEntry::find("whisper-tiny").unwrap().download_bytes;
    assert_eq!(store.remaining_bytes("whisper-tiny").unwrap(), size);

    let puller = store.clone();
    let pull = async move { puller.pull("whisper-tiny", &Outbound::new(|_| {}), |_| {}).await };
    let pulled = tokio::spawn(pull).await.unwrap().unwrap();
    assert_eq!(pulled.info.disk_bytes, size);
    assert_eq!(store.remaining_bytes("whisper-tiny").unwrap(), 0);

    let renamed = temp.path().join("some folder");
    std::fs::rename(&pulled.folder, &renamed).unwrap();
    let other = ModelStore::open(temp.path().join("second")).unwrap();
    assert_eq!(other.add(&renamed, None).unwrap().info, pulled.info);
}
