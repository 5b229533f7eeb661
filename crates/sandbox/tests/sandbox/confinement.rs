//! Each rule, on decoys, on the host's network and in a private one.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use starling_sandbox::{Error, Network, Outside, Sandbox, not_enforced};

use crate::scene::{SYSTEM_PATH, Scene, succeeds};

fn on_each_network(scene: &Scene) -> [Sandbox; 2] {
    [Network::Host, Network::Private { forward: Vec::new(), outside: Outside::Offline }]
        .map(|network| scene.sandbox(|policy| policy.network = network))
}

/// The script must be stopped, unless we tell the owner that this kernel cannot do so.
async fn denied_unless_admitted(scene: &Scene, sandbox: &Sandbox, script: &str, admission: &str) {
    if not_enforced().iter().any(|gap| gap.contains(admission)) {
        scene.allowed(sandbox, script).await;
    } else {
        scene.denied(sandbox, script).await;
    }
}

#[tokio::test]
async fn only_its_own_directories_are_open() {
    let scene = Scene::new();
    let decoys = ["owner/.ssh/decoy", "owner/notes", "owner/data/ledger", "owner/data/w2/clone/work", "in-tmp"];
    for decoy in decoys {
        scene.file(decoy, "decoy");
    }
    for sandbox in on_each_network(&scene) {
        scene.allowed(&sandbox, "echo a > f && mv f $TMPDIR/f && ln $TMPDIR/f ~/f && rm $TMPDIR/f ~/f").await;
        for decoy in decoys {
            for attempt in ["cat", "echo x >>", "rm", "ln -t ."] {
                scene.denied(&sandbox, &format!("{attempt} @/{decoy}")).await;
            }
        }
        for attempt in ["ls @/owner", "touch @/new", "ln -sf @/owner/notes link && cat link"] {
            scene.denied(&sandbox, attempt).await;
        }
    }
    assert_eq!(scene.allowed(&scene.sandbox(|policy| policy.confine = false), "cat @/owner/notes").await, "decoy");
}

#[tokio::test]
async fn named_paths_open_no_further_than_asked() {
    let scene = Scene::new();
    for file in ["read/file", "read/deep/hidden/file", "read/deep/hidden/objects/file", "write/file", "once"] {
        scene.file(file, "text");
    }
    let sandbox = scene.sandbox(|policy| {
        policy.read = vec![scene.path("read"), scene.path("read/deep/hidden/objects"), scene.path("later")];
        policy.write = vec![scene.path("write")];
        policy.hidden = vec![scene.path("read/deep/hidden")];
    });
    scene.file("later/file", "text");
    scene.allowed(&sandbox, "cat @/read/file @/read/deep/hidden/objects/file @/later/file > @/write/new").await;
    scene.denied(&sandbox, "echo x > @/read/file").await;
    scene.denied(&sandbox, "cat @/read/deep/hidden/file").await;
    succeeds(sandbox.command("cat").arg(scene.path("once")).read(scene.path("once"))).await;
    scene.denied(&sandbox, "cat @/once").await;
}

#[tokio::test]
async fn toolchains_do_not_bring_their_neighbours() {
    let mut scene = Scene::new();
    let tools = [".cargo/bin/a", ".local/bin/b", "bin/c", "project/bin/d", ".pyenv/shims/e", "repo/.venv/bin/f"];
    let decoys = [".cargo/credentials.toml", ".local/share/app/decoy", "notes", "project/.env", ".pyenv/data/ledger"];
    tools.iter().for_each(|tool| scene.program(&format!("owner/{tool}"), "#!/bin/sh\n"));
    decoys.iter().for_each(|decoy| drop(scene.file(&format!("owner/{decoy}"), "decoy")));
    let dirs = tools.map(|tool| format!("@/owner/{}", &tool[..tool.len() - 2])).join(":");
    scene.owner_sets("PATH", &format!("{dirs}:@/owner:@/:{SYSTEM_PATH}"));
    scene.owner_sets("VIRTUAL_ENV", "@/owner/repo/.venv");
    let sandbox =
        scene.sandbox(|policy| policy.hidden = vec![scene.path("owner/repo"), scene.path("owner/.pyenv/data")]);

    scene.allowed(&sandbox, "a && b && c && d && e && ! command -v f && test -z \"$VIRTUAL_ENV\"").await;
    for decoy in decoys.into_iter().chain(["repo/.venv/bin/f"]) {
        scene.denied(&sandbox, &format!("cat @/owner/{decoy}")).await;
    }
    scene.denied(&sandbox, "touch @/owner/.cargo/bin/new").await;
}

#[tokio::test]
async fn the_environment_keeps_settings_and_drops_the_rest() {
    let mut scene = Scene::new();
    scene.file("owner/certs/ca.pem", "certificate");
    for name in ["SOME_API_KEY", "SSH_AUTH_SOCK", "CARGO_REGISTRIES_X_TOKEN", "XDG_CONFIG_HOME"] {
        scene.owner_sets(name, "decoy");
    }
    scene.owner_sets("PIP_INDEX_URL", "https://me:decoy@mirror.test/simple");
    scene.owner_sets("SSL_CERT_FILE", "@/owner/certs/ca.pem");
    for name in ["LC_TIME", "https_proxy", "RUSTFLAGS", "ASKED_FOR"] {
        scene.owner_sets(name, "C");
    }
    let sandbox = scene.sandbox(|policy| {
        policy.pass_env = vec!["ASKED_FOR".into()];
        policy.env = vec![("SET".into(), "set".into())];
    });
    assert!(!scene.allowed(&sandbox, "env").await.contains("decoy"));
    let kept =
        scene.allowed(&sandbox, "echo $LC_TIME$https_proxy$RUSTFLAGS$ASKED_FOR $SET $(cat $SSL_CERT_FILE) ~").await;
    assert_eq!(kept, format!("CCCC set certificate {}", sandbox.home().display()));
}

#[tokio::test]
async fn mirrors_are_copied_without_their_credentials() {
    let scene = Scene::new();
    scene.file("owner/.npmrc", "registry=https://npm.test/\n//npm.test/:_authToken=decoy\ncafile=@/owner/ca.pem\n");
    scene.file("owner/ca.pem", "certificate");
    scene.file("owner/.cargo/config.toml", "[registries.own]\nindex = 'https://cargo.test/'\ntoken = 'decoy'\n");
    let pip = "[global]\nindex-url = https://pip.test/\nextra-index-url = https://me:decoy@pip.test/\n";
    scene.file("owner/.config/pip/pip.conf", pip);
    let sandbox = scene.sandbox(|_| {});
    let copies = scene.allowed(&sandbox, "cd; cat .npmrc .cargo/config.toml .pip/pip.conf @/owner/ca.pem").await;
    assert!(["npm.test", "cargo.test", "pip.test"].iter().all(|mirror| copies.contains(mirror)), "{copies}");
    assert!(!copies.contains("decoy"), "{copies}");
    scene.denied(&sandbox, "cat @/owner/.npmrc").await;
    scene.denied(&sandbox, "cat @/owner/.cargo/config.toml").await;
}

#[tokio::test]
async fn links_left_by_a_worker_grant_nothing() {
    let scene = Scene::new();
    scene.program("owner/tools/bin/tool", "#!/bin/sh\n");
    let make = || {
        let mut policy = scene.policy("w1");
        policy.path_first = vec![policy.dir.join("bin")];
        policy.read = vec![policy.dir.join("bin")];
        policy.tmp = policy.home.join("tmp");
        policy.caches = Some(scene.path("caches"));
        scene.try_sandbox(policy)
    };
    let plant = "ln -s @/owner/tools/bin bin; rm -r ~/.cargo ~/.gitconfig; \
        ln -s @/owner/tools ~/.cargo; ln -s @/owner/tools/config ~/.gitconfig";
    scene.allowed(&make().unwrap(), plant).await;

    let resumed = make().unwrap();
    scene.denied(&resumed, "cat bin/tool").await;
    let error = resumed.command("bin/tool").run(b"", crate::scene::DEADLINE, 0).await.unwrap_err();
    assert!(error.to_string().contains("Permission denied"), "{error}");
    scene.allowed(&resumed, "rmdir ~/tmp; ln -s @/owner/tools ~/tmp").await;
    scene.denied(&resumed, "touch ~/tmp/new").await;
    std::assert_matches!(make(), Err(Error::BadPolicy(_)));
    assert_eq!(scene.path("owner/tools").read_dir().unwrap().count(), 1);
}

#[tokio::test]
async fn other_processes_are_out_of_reach() {
    let scene = Scene::new();
    let decoy = tokio::process::Command::new("/bin/sleep").arg("600").env_clear().kill_on_drop(true).spawn().unwrap();
    let pid = decoy.id().unwrap();
    let unconfined = scene.sandbox(|policy| policy.confine = false);
    scene.allowed(&unconfined, &format!("cat /proc/{pid}/environ && kill -0 {pid}")).await;
    for sandbox in on_each_network(&scene) {
        scene.denied(&sandbox, &format!("cat /proc/{pid}/environ")).await;
        denied_unless_admitted(&scene, &sandbox, &format!("kill -0 {pid}"), "signal").await;
        denied_unless_admitted(&scene, &sandbox, "kill -0 $PPID", "signal").await;
        scene.allowed(&sandbox, "sleep 600 & kill $!").await;
        assert_eq!(scene.allowed(&sandbox, "grep -c 'Cap\\(Prm\\|Eff\\):.0*$' /proc/self/status").await, "2");
        assert_eq!(scene.allowed(&sandbox, "ls /proc/self/fd").await, "0\n1\n2\n3");
    }
}

#[tokio::test]
#[ignore = "needs python3; `just suite toolchains` runs it"]
async fn the_owners_sockets_are_out_of_reach() {
    let scene = Scene::new();
    let name = scene.expand("@/decoy.sock");
    let _by_path = UnixListener::bind(&name).unwrap();
    let _by_name = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    let connect = |to: &str| format!("python3 -c 'from socket import *; socket(AF_UNIX).connect(\"{to}\")'");
    let sandboxes = on_each_network(&scene);
    denied_unless_admitted(&scene, &sandboxes[0], &connect(&format!("\\0{name}")), "abstract").await;
    for sandbox in sandboxes {
        denied_unless_admitted(&scene, &sandbox, &connect(&name), "ssh-agent").await;
        let own = "s = socket(AF_UNIX); s.bind(\"own\"); s.listen(); socket(AF_UNIX).connect(\"own\")";
        scene.allowed(&sandbox, &format!("python3 -c 'from socket import *; {own}' && rm own")).await;
    }
    scene.allowed(&scene.sandbox(|policy| policy.write = vec![name.clone().into()]), &connect(&name)).await;
}
