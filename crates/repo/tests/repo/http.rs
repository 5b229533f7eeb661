//! Stock git as the client.

use std::fs;
use std::path::{Path, PathBuf};

use rand::prelude::*;
use starling_repo::http::{self, MAIN, Protocol, Push};
use starling_repo::{Error, ObjectId};

use crate::server::Server;
use crate::support::*;

const VERSIONS: [&str; 2] = ["0", "2"];

fn serve(count: usize) -> (Fixture, Server, Vec<ObjectId>) {
    let fixture = Fixture::new();
    let commits = fixture.commits(&straight(count));
    let server = Server::start(&fixture.store);
    server.set(MAIN, commits[count - 1]);
    (fixture, server, commits)
}

fn clone(fixture: &Fixture, server: &Server, version: &str, options: &[&str]) -> PathBuf {
    let (name, setting) = (format!("clone{version}"), format!("protocol.version={version}"));
    git(fixture.temp.path(), &[&["clone", "-c", &setting, &server.url, &name], options].concat());
    fixture.path(&name)
}

fn commit_file(clone: &Path, path: &str, content: impl AsRef<[u8]>) -> ObjectId {
    fs::write(clone.join(path), content).unwrap();
    git(clone, &["add", "."]);
    git(clone, &["commit", "-m", "Edit"]);
    id(&git(clone, &["rev-parse", "HEAD"]))
}

fn history_length(clone: &Path) -> usize {
    git(clone, &["fsck", "--strict"]);
    git(clone, &["rev-list", "--count", "origin/main"]).parse().unwrap()
}

fn refusal(dir: &Path, args: &[&str]) -> String {
    let output = run_git(dir, args, b"");
    assert!(!output.status.success());
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn clones_and_then_fetches_only_what_is_new() {
    for version in VERSIONS {
        let (fixture, server, commits) = serve(40);
        server.set(MAIN, commits[38]);
        let clone = clone(&fixture, &server, version, &[]);
        assert_eq!(git(&clone, &["branch", "--show-current"]), "main");
        assert_eq!(history_length(&clone), 39);
        // Enough unknown commits for several rounds of negotiation, and for git to compress its requests.
        let unknown = "commit refs/heads/main\ncommitter A <a@b> 1700000000 +0000\ndata 0\n";
        let script = format!("{unknown}from {}\n{}", commits[38], unknown.repeat(80));
        git_bytes(&clone, &["fast-import", "--quiet"], script.as_bytes());
        server.set(MAIN, commits[39]);
        git(&clone, &["fetch"]);
        assert_eq!(history_length(&clone), 40);
        assert!(server.remote.last_bytes.lock().unwrap().1 < 3_000);
    }
}

#[test]
fn clones_an_empty_repository_and_takes_its_first_push() {
    for version in VERSIONS {
        let fixture = Fixture::new();
        let server = Server::start(&fixture.store);
        let clone = clone(&fixture, &server, version, &[]);
        let commit = commit_file(&clone, "first", "text");
        git(&clone, &["push", "origin", "HEAD:refs/heads/w1"]);
        assert!(fixture.store.has(commit));
    }
}

#[test]
fn a_fetch_of_main_lists_no_other_branch() {
    let (fixture, server, commits) = serve(2);
    server.set("refs/heads/w1", commits[0]);
    let clone = clone(&fixture, &server, "2", &[]);
    server.remote.prefixes.lock().unwrap().clear();
    git(&clone, &["fetch", "origin", "main"]);
    assert!(server.remote.prefixes.lock().unwrap().iter().all(|prefix| !"refs/heads/w1".starts_with(prefix)));
}

#[test]
fn fetches_any_stored_commit_and_names_one_that_is_not() {
    for version in VERSIONS {
        let (fixture, server, commits) = serve(3);
        server.set(MAIN, commits[0]);
        let clone = clone(&fixture, &server, version, &[]);
        git(&clone, &["fetch", "origin", &commits[2].to_string()]);
        assert_eq!(git(&clone, &["rev-list", "--count", "FETCH_HEAD"]), "3");
        assert!(refusal(&clone, &["fetch", "origin", &"1".repeat(40)]).contains("missing from the repository"));
    }
}

#[test]
fn serves_annotated_tags() {
    for version in VERSIONS {
        let (fixture, server, commits) = serve(2);
        git(&fixture.source, &["tag", "-a", "-m", "First", "v1", &commits[0].to_string()]);
        let tag = id(&git(&fixture.source, &["rev-parse", "v1"]));
        fixture.store.import(&fixture.pack(&[tag], &commits)[..], &[tag], starling_repo::Trust::Trusted).unwrap();
        server.set("refs/tags/v1", tag);
        assert!(git(&clone(&fixture, &server, version, &[]), &["describe"]).starts_with("v1-1-"));
    }
}

#[test]
fn shallow_clones_fetch_deepen_push_and_unshallow() {
    for version in VERSIONS {
        let (fixture, server, commits) = serve(12);
        server.set(MAIN, commits[9]);
        let clone = clone(&fixture, &server, version, &["--depth", "2"]);
        assert_eq!(history_length(&clone), 2);
        server.set(MAIN, commits[10]);
        for (options, length) in [(&[][..], 3), (&["--deepen", "2"], 5), (&["--depth", "7"], 7), (&["--depth", "1"], 1)]
        {
            git(&clone, &[&["fetch"], options].concat());
            assert_eq!(history_length(&clone), length, "{options:?} with protocol {version}");
        }
        let pushed = commit_file(&clone, "new", "text");
        git(&clone, &["push", "origin", "HEAD:refs/heads/w1"]);
        assert_eq!(server.get("refs/heads/w1"), Some(pushed));
        assert!(refusal(&clone, &["fetch", "--shallow-since=2020-01-01"]).contains("--shallow-since"));
        server.set(MAIN, commits[11]);
        git(&clone, &["fetch", "--unshallow"]);
        assert_eq!(history_length(&clone), 12);
        assert_eq!(git(&clone, &["rev-parse", "--is-shallow-repository"]), "false");
    }
}

#[test]
fn shallow_clones_of_merges_match_gits() {
    let fixture = Fixture::new();
    let mut rng = StdRng::seed_from_u64(1);
    let mut plan = straight(25);
    (2..25).for_each(|n| plan[n].1.extend(rng.random_bool(0.5).then(|| rng.random_range(0..n - 1))));
    let tip = fixture.commits(&plan)[24];
    git(&fixture.source, &["update-ref", MAIN, &tip.to_string()]);
    let server = Server::start(&fixture.store);
    server.set(MAIN, tip);
    git(fixture.temp.path(), &["clone", "--depth=3", &format!("file://{}", fixture.source.display()), "expected"]);
    let clones = VERSIONS.map(|version| clone(&fixture, &server, version, &["--depth=3"]));
    for step in ["--depth=3", "--depth=5", "--unshallow"] {
        git(&fixture.path("expected"), &["fetch", step]);
        for clone in &clones {
            git(clone, &["fetch", step]);
            assert_eq!(history_length(clone), history_length(&fixture.path("expected")), "{step}");
        }
    }
}

#[test]
fn takes_thin_large_and_empty_pushes_and_deletions() {
    let (fixture, server, _) = serve(3);
    let clone = clone(&fixture, &server, "2", &[]);
    let thin = commit_file(&clone, "dir/text", lines(52, &[7]));
    git(&clone, &["push", "origin", "HEAD:refs/heads/w1"]);
    assert_eq!(fixture.store.read_file(thin, "dir/text").unwrap().unwrap(), lines(52, &[7]).as_bytes());
    git(&clone, &["push", "origin", "HEAD:refs/heads/again"]);
    assert_eq!((server.get("refs/heads/again"), fixture.pack_files().len()), (Some(thin), 2));
    git(&clone, &["push", "origin", ":again"]);
    assert_eq!(server.get("refs/heads/again"), None);
    // Past 1 MiB git probes first and then streams.
    let mut noise = vec![0; 1_200_000];
    StdRng::seed_from_u64(1).fill_bytes(&mut noise);
    let large = commit_file(&clone, "noise", &noise);
    git(&clone, &["push", "origin", "HEAD:refs/heads/w1"]);
    assert!(fixture.store.read_file(large, "noise").unwrap() == Some(noise));
    fixture.git_on_store(&["fsck", "--strict"]);
    assert_eq!(history_length(&self::clone(&fixture, &server, "0", &[])), 3);
}

#[test]
fn a_client_behind_main_does_not_push_all_history() {
    let (fixture, server, commits) = serve(100);
    server.set(MAIN, commits[97]);
    let clone = clone(&fixture, &server, "2", &[]);
    server.set(MAIN, commits[99]);
    commit_file(&clone, "new", "text");
    git(&clone, &["push", "origin", "HEAD:refs/heads/w1"]);
    assert!(server.remote.last_bytes.lock().unwrap().0 < 3_000);
}

#[test]
fn refusals_reach_the_user_as_plain_text() {
    let (fixture, server, commits) = serve(1);
    let clone = clone(&fixture, &server, "2", &[]);
    let commit = commit_file(&clone, ".gitmodules", "[submodule \"a\"]\npath = a\nurl = --upload-pack=x\n");
    let said = refusal(&clone, &["push", "origin", "main"]);
    assert!(said.contains("remote: Hint: submit  it.") && said.contains("(main is the queue's)"), "{said}");
    let said = refusal(&clone, &["push", "origin", "HEAD:refs/heads/w1"]);
    assert!(said.contains("disallowed submodule url"), "{said}");
    assert!(!fixture.store.has(commit) && server.get(MAIN) == Some(commits[0]));
}

#[test]
fn malformed_and_oversized_requests_are_refused() {
    let packet = |text: &str| format!("{:04x}{text}", text.len() + 4);
    let command = |name: &str| packet(&format!("{} {} {name}", "0".repeat(40), "1".repeat(40)));
    let read = |commands: String| Push::read(&mut (commands + "0000").as_bytes());
    for name in ["HEAD", "refs/heads/../main", "refs/heads/a b", "refs/heads/a.lock", "refs/heads/", "refs/a\x1b"] {
        std::assert_matches!(read(command(name)), Err(Error::Invalid(_)), "{name}");
    }
    std::assert_matches!(read(command("refs/heads/a").repeat(2)), Err(Error::Invalid(_)));
    std::assert_matches!(read((0..65).map(|n| command(&format!("refs/heads/{n}"))).collect()), Err(Error::TooLarge(_)));

    let fixture = Fixture::new();
    let fetch = |request: &str| {
        let mut out = Vec::new();
        let error = http::upload_pack(&fixture.store, |_| vec![], Protocol::V2, request.as_bytes(), &mut out);
        assert_eq!(&out[4..8], b"ERR ");
        error.unwrap_err()
    };
    for request in ["zzzz", "0003", "00", "0010short", &packet("command=other")] {
        std::assert_matches!(fetch(request), Error::Invalid(_), "{request}");
    }
    std::assert_matches!(fetch(&packet(&"x".repeat(60_000)).repeat(150)), Error::TooLarge(_));
}
