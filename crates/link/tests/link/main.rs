//! Links between real processes over loopback: this one, and copies of the test binary.

mod harness;

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use harness::{PATIENCE, Peer, Site, ask, until};
use rustix::process::Signal;
use rustls::pki_types::pem::PemObject;
use starling_link::{Authority, MESSAGE_BYTES_MAX, PeerState};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

#[tokio::test]
async fn calls_go_both_ways_though_only_one_node_lists_the_other() {
    let site = Site::new();
    let (link, peer) = (site.link(1).await, site.peer(2).await);
    assert_eq!(link.call(2, vec![], PATIENCE).await.unwrap_err().kind(), ErrorKind::NotConnected);
    peer.connect(&link).await;
    assert_eq!(ask(&link, 2, "who").await.unwrap(), "1 asked 2");
    assert_eq!(ask(&link, 2, "via 1 who").await.unwrap(), "2 asked 1");

    link.stop().await;
    assert_eq!(ask(&link, 2, "who").await.unwrap_err().kind(), ErrorKind::NotConnected);
    // A child that another test is spawning holds a copy of the socket for a moment.
    until(|| std::net::TcpListener::bind(link.local_addr()).is_ok()).await;
}

#[tokio::test]
async fn a_thousand_waiting_calls_hold_up_nothing_and_a_cast_releases_them() {
    let site = Site::new();
    let (link, peer) = (site.link(1).await, site.peer(2).await);
    peer.connect(&link).await;
    let release = async {
        let late = link.call(2, b"wait".into(), Duration::from_millis(50)).await;
        assert_eq!(late.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(ask(&link, 2, "who").await.unwrap(), "1 asked 2");
        assert!(link.cast(2, b"release".into()));
    };
    let (replies, ()) = tokio::join!(join_all((0..1000).map(|_| ask(&link, 2, "wait"))), release);
    assert!(replies.into_iter().all(|reply| reply.unwrap() == "released"));
}

#[tokio::test]
async fn messages_up_to_the_limit_pass_and_failures_spare_the_connection() {
    let site = Site::new();
    let (link, peer) = (site.link(1).await, site.peer(2).await);
    peer.connect(&link).await;
    // Together these are more than may be in flight.
    let largest = vec![b'x'; MESSAGE_BYTES_MAX];
    for echo in join_all((0..3).map(|_| link.call(2, largest.clone(), PATIENCE))).await {
        assert!(echo.unwrap() == largest);
    }
    let refused = link.call(2, vec![0; MESSAGE_BYTES_MAX + 1], PATIENCE).await;
    assert_eq!(refused.unwrap_err().kind(), ErrorKind::InvalidInput);
    assert!(ask(&link, 2, "flood").await.unwrap_err().to_string().contains("a reply of over"));
    assert!(ask(&link, 2, "panic").await.unwrap_err().to_string().contains("panicked"));
    assert_eq!(ask(&link, 2, "who").await.unwrap(), "1 asked 2");
}

#[tokio::test]
async fn a_killed_peer_fails_its_calls_and_is_found_again() {
    let site = Site::new();
    let (link, mut peer) = (site.link(1).await, site.peer(2).await);
    peer.connect(&link).await;
    for _ in 0..3 {
        let (waiting, ()) = tokio::join!(biased; ask(&link, 2, "wait"), async { peer.signal(Signal::KILL) });
        assert_eq!(waiting.unwrap_err().kind(), ErrorKind::ConnectionAborted);
        peer = peer.restart().await;
        until(|| link.peers()[&2] == PeerState::Connected).await;
        assert_eq!(ask(&link, 2, "via 1 who").await.unwrap(), "2 asked 1");
    }
}

#[tokio::test]
async fn a_frozen_peer_is_noticed_gets_a_bounded_queue_and_recovers() {
    let site = Site::new();
    let (link, peer) = (site.link(1).await, site.peer(2).await);
    peer.connect(&link).await;
    peer.signal(Signal::STOP);
    let queued = (0..100).filter(|_| link.cast(2, vec![0; 1 << 20])).count();
    assert!(queued <= 12, "{queued} MiB queued");
    assert_eq!(ask(&link, 2, "wait").await.unwrap_err().kind(), ErrorKind::ConnectionAborted);
    std::assert_matches!(link.peers()[&2], PeerState::Unreachable(_));

    peer.signal(Signal::CONT);
    until(|| link.peers()[&2] == PeerState::Connected).await;
    assert_eq!(ask(&link, 2, "who").await.unwrap(), "1 asked 2");
}

#[tokio::test]
async fn a_node_without_the_right_certificate_cannot_join() {
    let site = Site::new();
    let peer = site.peer(2).await;
    let is_refused =
        |state: &PeerState| matches!(state, PeerState::Unreachable(reason) if reason.contains("certificate"));

    let stranger = Site { authority: Authority::generate().unwrap(), ..Site::new() }.link(1).await;
    stranger.set_peers([(2, peer.address.clone())].into());
    until(|| is_refused(&stranger.peers()[&2])).await;

    // A member's address is no proof of its id.
    let member = site.link(1).await;
    member.set_peers([(3, peer.address.clone())].into());
    until(|| is_refused(&member.peers()[&3])).await;

    // A client that trusts the cluster, as every HTTPS client does, but has no certificate or a foreign one.
    let foreign = Authority::generate().unwrap().issue(1, &[]).unwrap();
    let cert = PemObject::from_pem_slice(foreign.cert_pem.as_bytes()).unwrap();
    let key = PemObject::from_pem_slice(foreign.key_pem.as_bytes()).unwrap();
    for config in [site.client().with_no_client_auth(), site.client().with_client_auth_cert(vec![cert], key).unwrap()] {
        let socket = TcpStream::connect(&peer.address).await.unwrap();
        let connector = tokio_rustls::TlsConnector::from(Arc::new(config));
        let mut stream = connector.connect(site.ip.into(), socket).await.unwrap();
        assert!(stream.read_u8().await.unwrap_err().to_string().contains("alert"));
    }
}

#[tokio::test]
async fn an_https_client_needs_only_the_authority() {
    let site = Site::new();
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(site.identity(1).https_server_config().unwrap()));
    let connector = tokio_rustls::TlsConnector::from(Arc::new(site.client().with_no_client_auth()));
    let (near, far) = tokio::io::duplex(1 << 16);
    tokio::try_join!(connector.connect(site.ip.into(), near), acceptor.accept(far)).unwrap();
}

#[tokio::test]
async fn idle_connections_block_nobody_and_are_dropped() {
    let site = Site::new();
    let (link, peer) = (site.link(1).await, site.peer(2).await);
    let mut idle = Vec::new();
    for _ in 0..140 {
        idle.push(TcpStream::connect(&peer.address).await.unwrap());
    }
    peer.connect(&link).await;
    assert_eq!(ask(&link, 2, "who").await.unwrap(), "1 asked 2");
    for mut socket in idle {
        assert!(tokio::time::timeout(PATIENCE, socket.read_u8()).await.unwrap().is_err());
    }
}

#[tokio::test]
async fn nodes_of_different_versions_say_so_and_stay_apart() {
    let site = Site::new();
    let link = site.link(1).await;
    let peer = Site { version: 2, ..site }.peer(2).await;
    link.set_peers([(2, peer.address.clone())].into());
    until(|| link.peers()[&2] == PeerState::OtherVersion(2)).await;
    assert!(ask(&link, 2, "who").await.unwrap_err().to_string().contains("another version"));
}

#[tokio::test]
async fn sixteen_nodes_form() {
    let site = Site::new();
    let link = site.link(1).await;
    let peers: Vec<Peer> = join_all((2..=16).map(|id| site.peer(id))).await;
    let mut addresses: BTreeMap<_, _> = peers.iter().map(|peer| (peer.id, peer.address.clone())).collect();
    addresses.insert(1, link.local_addr().to_string());
    link.set_peers(addresses.clone());
    until(|| link.peers().values().all(|state| *state == PeerState::Connected)).await;

    let list: String = addresses.iter().map(|(id, address)| format!(" {id}={address}")).collect();
    let join = format!("join{list}");
    join_all((2..=16).map(async |id| ask(&link, id, &join).await.unwrap())).await;
    for (from, to) in (2..=16).flat_map(|from| (1..=16).map(move |to| (from, to))).filter(|(from, to)| from != to) {
        assert_eq!(ask(&link, from, &format!("via {to} who")).await.unwrap(), format!("{from} asked {to}"));
    }
}
