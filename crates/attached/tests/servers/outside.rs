//! The mock's address always comes first and always answers, so the public one is never dialled.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use covey_attached::AttachError;
use covey_protocol::FailureKind;

use super::*;

#[tokio::test]
async fn an_outside_server_is_recorded_and_never_polled() {
    let mock = MockEngine::start(&["model"]);
    let (outbound, departures) = recording();
    let outbound = with_public_address(outbound, Arc::new(true.into()));
    let rig = Rig::attaching(by_name(&mock), mock, outbound).await;
    assert!(rig.server.outside);

    assert_eq!(rig.server.check(&rig.outbound).await.unwrap(), ["model"]);
    rig.draw().await.unwrap();
    let urls = Vec::from_iter(departures.lock().unwrap().iter().map(|left| left.url.clone()));
    assert_eq!(urls, ["/models", "/images/generations"].map(|path| rig.server.url.clone() + path));
}

#[tokio::test]
async fn an_outside_server_may_not_stand_in_or_be_sent_a_key_in_the_clear() {
    let mock = MockEngine::start(&["model"]);
    let outbound = with_public_address(inside_only(), Arc::new(true.into()));
    let stand_in = Attachment { stands_in_for: Some("sd-turbo".into()), ..by_name(&mock) };
    let refusal = Server::attach(stand_in, &outbound).await;
    assert!(matches!(refusal, Err(AttachError::OutsideStandIn)));
    let with_key = Attachment { key: Some("sk-1".into()), ..by_name(&mock) };
    assert!(matches!(Server::attach(with_key, &outbound).await, Err(AttachError::KeyInTheClear)));
}

#[tokio::test]
async fn an_inside_server_whose_name_moves_outside_gets_no_more_work() {
    let (mock, public) = (MockEngine::start(&["model"]), Arc::new(AtomicBool::new(false)));
    let outbound = with_public_address(inside_only(), public.clone());
    let rig = Rig::attaching(by_name(&mock), mock, outbound).await;
    rig.draw().await.unwrap();

    public.store(true, Relaxed);
    let failure = rig.draw().await.unwrap_err();
    assert_eq!(failure.kind, FailureKind::Engine);
    assert_says(failure, "outside your own network");
    assert_says(rig.server.check(&rig.outbound).await.unwrap_err(), "outside your own network");
    assert_eq!(rig.mock.requests().len(), 1);
}

fn by_name(mock: &MockEngine) -> Attachment {
    let url = format!("http://gpu.test:{}/v1", mock.address().port());
    Attachment { url, ..request(mock, Kind::Image) }
}

/// Resolves every name to loopback and, while `public` holds, to a documentation address too.
fn with_public_address(outbound: Outbound, public: Arc<AtomicBool>) -> Outbound {
    let addresses = [[127, 0, 0, 1], [192, 0, 2, 1]].map(|ip| SocketAddr::from((ip, 0)));
    outbound.resolving_with(move |_| Ok(addresses[..=usize::from(public.load(Relaxed))].to_vec()))
}
