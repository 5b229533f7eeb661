//! Private networks, against servers on the host's loopback that stand for the outside.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;

use starling_sandbox::{Error, Network, Outside, Sandbox, private_network_available};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::scene::{Scene, first_line, run};

/// Answers with the request that it got. It accepts a `CONNECT`, and then acts as the far end too.
async fn echo_server() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let mut stream = BufReader::new(stream);
            let mut seen = String::new();
            loop {
                let mut head = String::new();
                while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head).await.unwrap() > 0 {}
                seen += &head.to_lowercase();
                if !head.starts_with("CONNECT") {
                    break;
                }
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
            }
            let length = seen.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            (&mut stream).take(length.unwrap_or(0)).read_to_string(&mut seen).await.unwrap();
            let response = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{seen}", seen.len());
            stream.write_all(response.as_bytes()).await.unwrap();
        }
    });
    address
}

fn private(scene: &Scene, forward: &[SocketAddr], outside: Outside) -> Sandbox {
    assert!(private_network_available(), "these tests need a host that allows network namespaces");
    scene.sandbox(|policy| policy.network = Network::Private { forward: forward.to_vec(), outside })
}

/// Curl's output for a plain request and for a tunnel, both through the sandbox's proxy.
async fn through_proxy(sandbox: &Sandbox, url: &str) -> [String; 2] {
    let curl = |tunnel: &str| run(sandbox.shell(format!("curl -sS --noproxy '' {tunnel} -d payload '{url}'")));
    [curl("").await.1, curl("--proxytunnel").await.1]
}

async fn assert_refused(sandbox: &Sandbox, url: &str, reason: &str) {
    let [plain, tunnel] = through_proxy(sandbox, url).await;
    assert!(plain.contains(reason) && tunnel.contains("403"), "{url}: {plain} / {tunnel}");
}

#[tokio::test]
#[ignore = "needs python3; `just suite toolchains` runs it"]
async fn two_sandboxes_bind_the_same_port() {
    let scene = Scene::new();
    let sandboxes = [(); 2].map(|()| private(&scene, &[], Outside::Offline));
    let serve = "import socket, sys; s = socket.create_server(('127.0.0.1', 8080)); print('bound', flush=True); \
        s.accept()[0].send(sys.argv[1].encode())";
    let mut servers = Vec::new();
    for (sandbox, name) in sandboxes.iter().zip(["one", "two"]) {
        let mut server = sandbox.command("python3").args(["-c", serve, name]).spawn().unwrap();
        assert_eq!(first_line(&mut server).await, "bound");
        servers.push(server);
    }
    let ask = "python3 -c \"import socket; print(socket.create_connection(('localhost', 8080)).recv(9).decode())\"";
    assert_eq!(scene.allowed(&sandboxes[1], ask).await, "two");
    assert_eq!(scene.allowed(&sandboxes[0], ask).await, "one");
}

#[tokio::test]
#[ignore = "needs curl; `just suite toolchains` runs it"]
async fn only_forwarded_listeners_stay_reachable() {
    let scene = Scene::new();
    let (node, other) = (echo_server().await, echo_server().await);
    let sandbox = private(&scene, &[node, node], Outside::Offline);
    assert!(scene.allowed(&sandbox, &format!("curl -sS -d hello http://{node}/")).await.ends_with("hello"));
    const COULD_NOT_CONNECT: i32 = 7;
    assert_eq!(run(sandbox.shell(format!("curl -sS http://{other}/"))).await.0, COULD_NOT_CONNECT);
    scene.allowed(&scene.sandbox(|_| {}), &format!("curl -sS http://{other}/")).await;
}

#[tokio::test]
#[ignore = "needs curl; `just suite toolchains` runs it"]
async fn the_proxy_reaches_the_hosts_loopback_only_where_listed() {
    let scene = Scene::new();
    let (port, other_port) = (echo_server().await.port(), echo_server().await.port());
    let open = private(&scene, &[], Outside::Open);
    for host in ["127.0.0.1", "localhost", "[::ffff:127.0.0.1]"] {
        assert_refused(&open, &format!("http://{host}:{port}/"), "is local to the host").await;
    }
    let url = format!("http://localhost:{port}/path?q");
    assert_refused(&private(&scene, &[], Outside::Offline), &url, "not among the hosts").await;

    let listed = private(&scene, &[], Outside::Hosts(vec![format!("localhost:{port}")]));
    for seen in through_proxy(&listed, &url).await {
        assert!(seen.starts_with("post /path?q ") && seen.ends_with("payload") && !seen.contains("proxy-"), "{seen}");
    }
    assert_refused(&listed, &format!("http://localhost:{other_port}/"), "not among the hosts").await;
}

#[tokio::test]
#[ignore = "needs curl; `just suite toolchains` runs it"]
async fn the_owners_proxy_is_used_and_its_password_stays_outside() {
    let mut scene = Scene::new();
    let (upstream, direct) = (echo_server().await, echo_server().await);
    for name in ["HTTP_PROXY", "https_proxy"] {
        scene.owner_sets(name, &format!("http://me:decoy@{upstream}"));
    }
    scene.owner_sets("NO_PROXY", "localhost");
    let sandbox = private(&scene, &[], Outside::Hosts(vec!["mirror.test".into(), "localhost".into()]));
    assert!(!scene.allowed(&sandbox, "env").await.contains("decoy"));

    let [plain, tunnel] = through_proxy(&sandbox, "http://mirror.test/file").await;
    assert!(plain.starts_with("post http://mirror.test/file "), "{plain}");
    assert!(tunnel.starts_with("connect mirror.test:80 "), "{tunnel}");
    assert!(
        [plain, tunnel].iter().all(|seen| seen.contains("proxy-authorization: basic") && seen.ends_with("payload"))
    );
    for seen in through_proxy(&sandbox, &format!("http://localhost:{}/", direct.port())).await {
        assert!(seen.starts_with("post / ") && !seen.contains("proxy-"), "{seen}");
    }
    assert_refused(&private(&scene, &[], Outside::Open), &format!("http://{direct}/"), "is local to the host").await;
}

#[tokio::test]
async fn files_keep_their_owner() {
    let scene = Scene::new();
    let sandbox = private(&scene, &[], Outside::Offline);
    let inside = scene.allowed(&sandbox, "git init -q && git commit -qm x --allow-empty && stat -c %u:%g .git").await;
    let (ours, made) = (scene.path("").metadata().unwrap(), sandbox.dir().join(".git").metadata().unwrap());
    assert_eq!((made.uid(), made.gid()), (ours.uid(), ours.gid()));
    assert_eq!(inside, format!("{}:{}", ours.uid(), ours.gid()));
}

#[tokio::test]
async fn only_loopback_addresses_can_be_forwarded() {
    let scene = Scene::new();
    let mut policy = scene.policy("w1");
    policy.network = Network::Private { forward: vec!["0.0.0.0:80".parse().unwrap()], outside: Outside::Open };
    std::assert_matches!(scene.try_sandbox(policy), Err(Error::BadPolicy(_)));
}
