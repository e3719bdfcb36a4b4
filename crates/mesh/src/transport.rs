//! QUIC and TLS: the socket, the settings, and who is at the other end.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use covey_pairing::Identity;
use covey_protocol::NodeId;
use futures_util::future::select_ok;
use libp2p_identity::{Keypair, PublicKey, ed25519};
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{Connection, ConnectionError, Endpoint, TransportConfig, VarInt};
use rustls::pki_types::CertificateDer;

const HEARTBEAT: Duration = Duration::from_millis(750);
/// A peer that is silent for this long is offline.
const SILENCE: Duration = Duration::from_secs(3);
const STRANGER_WINDOW: u32 = 128 << 10;
/// quinn closes a connection whose stream has over 1,024 gaps, which a larger window allows.
const STREAM_WINDOW: u32 = 2 << 20;
const MEMBER_WINDOW: u32 = 16 * STREAM_WINDOW;
const MEMBER_STREAMS: u32 = 256;
const UDP_BUFFER: usize = 7 << 20;

/// Why a connection was closed. No reason text is ever sent.
#[derive(Debug, Clone, Copy)]
pub enum Close {
    Finished = 0,
    /// The one answer for every stranger, whatever was wrong.
    Refused = 1,
}

impl Close {
    pub fn apply(self, connection: &Connection) {
        connection.close(self.code(), b"");
    }

    pub fn ended(self, connection: &Connection) -> bool {
        matches!(
            connection.close_reason(),
            Some(ConnectionError::ApplicationClosed(close)) if close.error_code == self.code()
        )
    }

    pub fn code(self) -> VarInt {
        VarInt::from_u32(self as u32)
    }
}

pub fn bind(address: SocketAddr, identity: &Identity) -> io::Result<Endpoint> {
    let socket = UdpSocket::bind(address)?;
    // Only speed suffers where the system allows less.
    let options = socket2::SockRef::from(&socket);
    options.set_recv_buffer_size(UDP_BUFFER).ok();
    options.set_send_buffer_size(UDP_BUFFER).ok();
    let runtime = Arc::new(quinn::TokioRuntime);
    Endpoint::new(Default::default(), Some(server_config(identity)), socket, runtime)
}

pub fn server_config(identity: &Identity) -> quinn::ServerConfig {
    let mut tls = libp2p_tls::make_server_config(&keypair(identity)).expect("the key can sign");
    tls.alpn_protocols = alpn();
    tls.key_log = Arc::new(rustls::NoKeyLog);
    // A resumed session skips the certificate check.
    tls.send_tls13_tickets = 0;
    let tls = QuicServerConfig::try_from(tls).expect("libp2p's cipher suites include QUIC's");
    let mut config = quinn::ServerConfig::with_crypto(Arc::new(tls));
    config.transport_config(stranger_limits());
    config
}

/// Races every address, since VPNs and container bridges make most of them dead ends.
/// With `expected`, any other key fails the handshake before this node shows its own.
pub async fn connect(
    endpoint: &Endpoint,
    identity: &Identity,
    addresses: &[SocketAddr],
    expected: Option<NodeId>,
) -> Option<Connection> {
    let expected = match expected {
        Some(id) => Some(PublicKey::from(ed25519::PublicKey::try_from_bytes(&id.0).ok()?).into()),
        None => None,
    };
    let mut tls = libp2p_tls::make_client_config(&keypair(identity), expected).ok()?;
    tls.alpn_protocols = alpn();
    tls.key_log = Arc::new(rustls::NoKeyLog);
    tls.resumption = rustls::client::Resumption::disabled();
    let mut config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).ok()?));
    config.transport_config(stranger_limits());

    let dial = |&address| endpoint.connect_with(config.clone(), address, "covey").ok();
    let handshakes: Vec<_> = addresses.iter().filter_map(dial).collect();
    if handshakes.is_empty() {
        return None;
    }
    select_ok(handshakes).await.ok().map(|(connection, _losers)| connection)
}

/// The key that the other end proved in the handshake.
pub fn remote_id(connection: &Connection) -> Option<NodeId> {
    let certificates = connection.peer_identity()?.downcast::<Vec<CertificateDer>>().ok()?;
    let peer = libp2p_tls::certificate::parse(certificates.first()?).ok()?.peer_id();
    // The PeerId of an Ed25519 key holds the key itself.
    let key = PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?;
    Some(NodeId(key.try_into_ed25519().ok()?.to_bytes()))
}

pub fn remote_address(connection: &Connection) -> SocketAddr {
    let mut address = connection.remote_address();
    address.set_ip(address.ip().to_canonical());
    address
}

pub fn lift_limits(connection: &Connection) {
    connection.set_max_concurrent_bi_streams(MEMBER_STREAMS.into());
    connection.set_receive_window(MEMBER_WINDOW.into());
}

/// The addresses at which others may reach a socket bound to `listen`.
pub fn own_addresses(listen: SocketAddr) -> Vec<SocketAddr> {
    if !listen.ip().is_unspecified() {
        return vec![listen];
    }
    let interfaces = if_addrs::get_if_addrs().unwrap_or_default().into_iter();
    interfaces
        .filter(|interface| !interface.is_loopback())
        .filter(|interface| {
            interface.ip().is_ipv4() || listen.is_ipv6() && !interface.is_link_local()
        })
        .map(|interface| SocketAddr::new(interface.ip(), listen.port()))
        .collect()
}

fn stranger_limits() -> Arc<TransportConfig> {
    let mut config = TransportConfig::default();
    config
        .max_concurrent_bidi_streams(1u8.into())
        .max_concurrent_uni_streams(0u8.into())
        .datagram_receive_buffer_size(None)
        .receive_window(STRANGER_WINDOW.into())
        .stream_receive_window(STREAM_WINDOW.into())
        // The default suits the internet, and would wait a second to repeat a lost handshake.
        .initial_rtt(Duration::from_millis(50))
        .keep_alive_interval(Some(HEARTBEAT))
        .max_idle_timeout(SILENCE.try_into().ok());
    Arc::new(config)
}

fn alpn() -> Vec<Vec<u8>> {
    vec![format!("covey/{}", covey_protocol::VERSION).into_bytes()]
}

fn keypair(identity: &Identity) -> Keypair {
    Keypair::ed25519_from_bytes(identity.secret()).expect("any 32 bytes are an Ed25519 key")
}
