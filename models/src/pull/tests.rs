use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;

use super::mock_hub::{Fault, MockHub, TOKEN, WEIGHTS};
use super::*;

#[tokio::test]
async fn files_may_come_from_other_repositories() {
    let mut test = Test::new(&[]).await;
    let own = (test.entry.repository.clone(), test.entry.revision.clone());
    test.entry.repository = "test/absent".into();
    assert!(test.pull().await.unwrap_err().to_string().contains("test/absent"));
    test.entry.files.iter_mut().for_each(|file| file.from = Some(own.clone()));
    test.pull().await.unwrap();
}

#[tokio::test]
async fn a_pull_gives_the_same_model_as_adding_the_files() {
    let test = Test::new(&[]).await;
    let mut reports = Vec::new();
    let pulled = test.store.pull_from(&test.repository(), |at| reports.push(at)).await.unwrap();

    let total_bytes = test.entry.download_bytes;
    assert_eq!(reports.first(), Some(&PullProgress { done_bytes: 0, total_bytes }));
    assert_eq!(reports.last(), Some(&PullProgress { done_bytes: total_bytes, total_bytes }));
    let added = test.store.add(test.mock.shared.folder.path(), Some("added")).unwrap();
    assert_eq!(pulled.info.digest, added.info.digest);

    test.store.remove(&pulled.info.id).unwrap();
    assert!(!pulled.folder.exists());
    assert_eq!(test.store.installed(), [added]);
}

#[tokio::test]
async fn a_checksum_that_the_catalog_lacks_comes_from_the_hub() {
    let mut test = Test::new(&[Fault::FlipByte]).await;
    test.entry.files.iter_mut().for_each(|file| file.sha256 = None);
    assert!(matches!(test.pull().await, Err(ModelError::Corrupt { .. })));
    test.pull().await.unwrap();
}

#[tokio::test]
async fn a_broken_transfer_continues_where_it_stopped() {
    let test =
        Test::new(&[Fault::Break, Fault::Status(503), Fault::Status(429), Fault::Break]).await;
    test.pull().await.unwrap();
    let starts = test.requests();
    assert!(starts.len() == 5 && starts.is_sorted() && starts[1] > 0, "{starts:?}");
}

#[tokio::test]
async fn a_dropped_pull_is_invisible_and_resumes() {
    let test = Test::new(&[Fault::Hang]).await;
    test.pull_and_drop().await;
    assert_eq!(test.store.installed(), []);
    assert!(test.store.missing_bytes(&test.entry) < test.entry.download_bytes - 100_000);

    test.pull().await.unwrap();
    assert!(matches!(test.requests()[..], [0, (1..)]));
}

#[tokio::test]
async fn a_server_that_ignores_ranges_starts_the_file_again() {
    let test = Test::new(&[Fault::Break, Fault::IgnoreRange]).await;
    test.pull().await.unwrap();
    assert!(matches!(test.requests()[..], [0, (1..)]));
}

#[tokio::test]
async fn a_damaged_partial_file_is_fetched_afresh() {
    let test = Test::new(&[]).await;
    crate::stand_in::write(&test.folder(), &format!("{WEIGHTS}.part"), &[0; 1000]);
    test.pull().await.unwrap();
    assert_eq!(test.requests(), [1000, 0]);
}

#[tokio::test]
async fn a_sign_in_page_does_not_cost_the_partial_file() {
    let test = Test::new(&[Fault::Break, Fault::SignInPage]).await;
    assert!(matches!(test.pull().await, Err(ModelError::Corrupt { .. })));
    test.pull().await.unwrap();
    assert!(matches!(test.requests()[..], [0, (1..), (1..)]));
}

#[tokio::test]
async fn failures_say_what_happened_and_install_nothing() {
    for (faults, expected) in [
        (&[Fault::FlipByte][..], "does not match its published size and checksum"),
        (&[Fault::Status(404)], "does not have model.safetensors of test/whisper"),
        (&[Fault::Status(403)], "refused access to test/whisper (403 Forbidden)"),
        (&[Fault::Status(429); 3], "answered 429 Too Many Requests. Try again later"),
    ] {
        let test = Test::new(faults).await;
        let error = test.pull().await.unwrap_err();
        assert!(!error.is_callers_mistake() && error.to_string().contains(expected), "{error}");
        assert_eq!(test.store.installed(), []);
        assert!(!test.folder().join(WEIGHTS).exists() && !test.part().exists());
    }
}

#[tokio::test]
async fn a_gated_model_needs_the_token() {
    let mut test = Test::with(MockHub::start(true, &[]).await);
    let error = test.pull().await.unwrap_err().to_string();
    assert!(error.contains("is gated") && error.contains("HF_TOKEN"), "{error}");

    test.hub = hub(&test.mock.endpoint, Some(TOKEN));
    test.pull().await.unwrap();
}

#[tokio::test]
async fn being_offline_is_reported() {
    let mut test = Test::new(&[]).await;
    // Bound but not listening, so that the port is ours and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    test.hub = hub(&format!("http://{}", socket.local_addr().unwrap()), None);
    let error = test.pull().await.unwrap_err().to_string();
    assert!(error.starts_with("127.0.0.1 could not be reached"), "{error}");
}

#[tokio::test]
async fn too_little_disk_is_reported_before_the_download() {
    let mut test = Test::new(&[]).await;
    test.entry.files[0].bytes = 1 << 60;
    assert!(matches!(test.pull().await, Err(ModelError::NoSpace { .. })));
    assert!(!test.folder().exists());
}

#[tokio::test]
async fn two_pulls_at_once_download_once() {
    let test = Test::new(&[]).await;
    let (first, second) = tokio::join!(test.pull(), test.pull());
    assert_eq!(first.unwrap(), second.unwrap());
    assert_eq!(test.requests(), [0]);
}

#[tokio::test]
async fn a_model_cannot_be_removed_while_it_downloads_but_can_afterwards() {
    let test = Test::new(&[Fault::Hang]).await;
    let removal = tokio::select! {
        _ = test.pull() => unreachable!("the hub hangs"),
        removal = async { test.under_way().await; test.store.remove(&test.entry.id) } => removal,
    };
    assert!(matches!(removal, Err(ModelError::Busy { .. })));
    test.store.remove(&test.entry.id).unwrap();
    assert!(!test.folder().exists());
}

#[tokio::test]
async fn pulling_again_repairs_only_what_is_damaged() {
    let test = Test::new(&[]).await;
    let pulled = test.pull().await.unwrap();
    fs::write(pulled.folder.join("config.json"), "oops").unwrap();
    assert_eq!(test.store.installed(), []);

    assert_eq!(test.pull().await.unwrap(), pulled);
    assert_eq!(test.requests(), [0]);
}

struct Test {
    mock: MockHub,
    hub: Hub,
    entry: CatalogEntry,
    store: ModelStore,
    _temp: TempDir,
}

impl Test {
    async fn new(faults: &[Fault]) -> Self {
        Self::with(MockHub::start(false, faults).await)
    }

    fn with(mock: MockHub) -> Self {
        let temp = tempfile::tempdir().unwrap();
        let store = ModelStore::open(&temp).unwrap();
        Self { hub: hub(&mock.endpoint, None), entry: mock.entry(), mock, store, _temp: temp }
    }

    fn repository(&self) -> Repository<'_> {
        Repository { hub: &self.hub, entry: &self.entry }
    }

    async fn pull(&self) -> Result<Installed, ModelError> {
        self.store.pull_from(&self.repository(), |_| {}).await
    }

    async fn pull_and_drop(&self) {
        tokio::select! {
            _ = self.pull() => unreachable!("the hub hangs"),
            () = self.under_way() => {}
        }
    }

    async fn under_way(&self) {
        while !self.part().metadata().is_ok_and(|part| part.len() > 100_000) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    fn folder(&self) -> PathBuf {
        self.store.download_folder(&self.entry.id)
    }

    fn part(&self) -> PathBuf {
        self.folder().join(format!("{WEIGHTS}.part"))
    }

    fn requests(&self) -> Vec<usize> {
        self.mock.shared.requests.lock().unwrap().clone()
    }
}

fn hub(endpoint: &str, token: Option<&str>) -> Hub {
    Hub::new(endpoint, token.map(Into::into), &Outbound::new(|_| {})).unwrap()
}
