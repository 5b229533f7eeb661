//! Starting, talking to and ending process trees.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use starling_sandbox::Error;

use crate::scene::{DEADLINE, Scene, eventually, first_line, run, succeeds};

/// Starts a child and a double-forked daemon in a session of its own, all deaf to polite signals.
const FAMILY: &str = "trap '' TERM HUP INT; sleep 600 & a=$!; b=$(setsid sh -c 'sleep 600 >&- 2>&- & echo $!'); \
    echo $$ $a $b > pids.new; mv pids.new pids";

async fn family(scene: &Scene) -> Vec<String> {
    let file = scene.policy("w1").dir.join("pids");
    eventually(|| file.exists()).await;
    let pids: Vec<String> = std::fs::read_to_string(file).unwrap().split_whitespace().map(String::from).collect();
    assert_eq!(pids.len(), 3);
    pids
}

fn alive(pids: &[String]) -> usize {
    pids.iter().filter(|pid| Path::new("/proc").join(pid).exists()).count()
}

#[tokio::test]
async fn streams_arguments_and_codes_come_through() {
    let scene = Scene::new();
    let sandbox = scene.sandbox(|_| {});
    let command = sandbox.shell(r#"cat; printf %s "$0$A" >/dev/stderr; exit 3"#).arg("a b;$x").env("A", "é");
    let output = command.run(&[7; 300_000], DEADLINE, 1 << 20).await.unwrap();
    assert_eq!((output.exit.unwrap().code, output.stderr), (3, "a b;$xé".into()));
    assert_eq!(output.stdout, [7; 300_000]);
    assert_eq!(succeeds(sandbox.shell("echo 1; echo 2 >&2; echo 3")).await, "1\n2\n3");
    assert_eq!(run(sandbox.shell("kill -TERM 0; sleep 600")).await.0, 128 + 15);
    assert_eq!(succeeds(sandbox.shell("yes | head -1")).await, "y");
    assert!(sandbox.command("true").run(&[0; 300_000], DEADLINE, 0).await.unwrap().success());
}

#[tokio::test]
async fn a_flood_keeps_its_head_and_tail() {
    let scene = Scene::new();
    let flood = scene.sandbox(|_| {}).shell("printf start; head -c 5000000 /dev/zero; printf final");
    let output = flood.run(b"", DEADLINE, 10).await.unwrap();
    assert_eq!((output.stdout, output.dropped_bytes), ("startfinal".into(), 5_000_000));
}

#[tokio::test]
async fn what_cannot_start_says_why() {
    let scene = Scene::new();
    let sandbox = scene.sandbox(|_| {});
    scene.program("agent", "#!/usr/bin/env no-such-runtime\n");
    for (program, missing) in [("no-such-agent", "no-such-agent"), ("@/agent", "no-such-runtime")] {
        let error = sandbox.command(scene.expand(program)).spawn().err().unwrap();
        std::assert_matches!(&error, Error::ProgramNotFound { program } if program == missing, "{error}");
    }
    let error = sandbox.shell(" ".repeat(3 << 20)).run(b"", DEADLINE, 0).await.unwrap_err();
    assert!(error.to_string().contains("Argument list too long"), "{error}");
    std::fs::remove_dir(sandbox.dir()).unwrap();
    let error = sandbox.shell("true").run(b"", DEADLINE, 0).await.unwrap_err();
    assert!(error.to_string().contains("cannot enter"), "{error}");
}

#[tokio::test]
async fn nothing_outlives_the_program() {
    for confine in [true, false] {
        let scene = Scene::new();
        scene.allowed(&scene.sandbox(|policy| policy.confine = confine), FAMILY).await;
        assert_eq!(alive(&family(&scene).await), 0);
    }
}

#[tokio::test]
async fn stopping_ends_the_tree() {
    let scene = Scene::new();
    let mut child = scene.sandbox(|_| {}).shell(format!("{FAMILY}; wait")).spawn().unwrap();
    let pids = family(&scene).await;
    assert_eq!(alive(&pids), 3);
    child.stop().await;
    assert_eq!(alive(&pids), 0);
    assert_eq!(child.wait().await.unwrap().code, 128 + 9);
    assert_eq!(child.wait().await.unwrap().code, 128 + 9);
}

#[tokio::test]
async fn cancelling_a_run_ends_the_tree() {
    let scene = Scene::new();
    let command = scene.sandbox(|_| {}).shell(format!("{FAMILY}; wait"));
    let pids = tokio::select! {
        output = command.run(b"", DEADLINE, 100) => panic!("{output:?}"),
        pids = family(&scene) => pids,
    };
    eventually(|| alive(&pids) == 0).await;
}

#[tokio::test]
async fn a_timeout_has_no_exit() {
    let scene = Scene::new();
    let output = scene.sandbox(|_| {}).shell("sleep 600").run(b"", Duration::from_millis(50), 100).await.unwrap();
    assert_eq!(output.exit, None);
}

/// Runs itself again as the owner that gets killed.
#[tokio::test]
async fn killing_the_owner_ends_the_tree() {
    const DIR: &str = "SANDBOX_TEST_VICTIM_DIR";
    if let Some(dir) = std::env::var_os(DIR) {
        let policy = starling_sandbox::Policy::new(crate::scene::helper(), &dir, &dir, &dir);
        let sandbox = starling_sandbox::Sandbox::inheriting(policy, [("HOME".into(), "/nonexistent".into())]).unwrap();
        panic!("it should have been killed: {:?}", run(sandbox.shell(format!("{FAMILY}; wait"))).await);
    }
    let scene = Scene::new();
    let mut owner = tokio::process::Command::new(std::env::current_exe().unwrap());
    owner.args(["--exact", "processes::killing_the_owner_ends_the_tree"]).env(DIR, scene.policy("w1").dir);
    let mut owner = owner.stdout(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let pids = family(&scene).await;
    assert_eq!(alive(&pids), 3);
    owner.kill().await.unwrap();
    eventually(|| alive(&pids) == 0).await;
}

/// Whether this is the run of `test` that `launcher`, a shell command, starts as `$TEST`. If not, that run has passed.
async fn is_started_by(launcher: &str, test: &str) -> bool {
    if std::env::var_os("TEST").is_some_and(|command| command.to_string_lossy().ends_with(test)) {
        return true;
    }
    let again = format!("{} --exact processes::{test}", std::env::current_exe().unwrap().display());
    let mut launch = tokio::process::Command::new("sh");
    launch.args(["-c", launcher]).env("TEST", again).env("SHELL", "/bin/sh");
    let output = launch.stdin(Stdio::null()).output().await.unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    false
}

/// Niceness counts only within a session, where Linux groups processes by session.
#[tokio::test]
async fn a_program_gives_way_to_its_owner_and_cannot_take_it_along() {
    if is_started_by("setsid -w $TEST", "a_program_gives_way_to_its_owner_and_cannot_take_it_along").await {
        let (scene, owner) = (Scene::new(), std::process::id());
        let sandbox = scene.sandbox(|policy| policy.niceness = 7);
        let niceness = (rustix::process::nice(0).unwrap() + 7).min(19);
        assert_eq!(scene.allowed(&sandbox, "cut -d' ' -f6,19 /proc/$$/stat").await, format!("{owner} {niceness}"));

        let joins = format!("setpgrp(0, {owner}) or die; print qq($$\\n); close STDOUT; sleep 600");
        let left_behind = scene.allowed(&sandbox, &format!("echo $(perl -e '{joins}' &)")).await;
        assert!(left_behind.parse::<u32>().is_ok(), "{left_behind}");
        assert_eq!(alive(&[left_behind]), 0);
    }
}

#[tokio::test]
async fn the_owners_terminal_is_out_of_reach() {
    if is_started_by("script -qec \"$TEST\" /dev/null", "the_owners_terminal_is_out_of_reach").await {
        let scene = Scene::new();
        assert!(std::fs::File::open("/dev/tty").is_ok());
        let (code, text) = run(scene.sandbox(|_| {}).shell("cat </dev/tty")).await;
        assert!(code != 0 && text.contains("No such device"), "{text}");
    }
}

#[tokio::test]
async fn a_working_tree_is_busy_and_a_waiting_one_is_not() {
    let scene = Scene::new();
    let mut child = scene.sandbox(|_| {}).shell("echo ready; read line; while :; do :; done").spawn().unwrap();
    first_line(&mut child).await;
    eventually(|| !child.is_busy()).await;
    child.stdin = None;
    eventually(|| child.is_busy()).await;
}

#[tokio::test]
#[ignore = "needs python3; `just suite toolchains` runs it"]
async fn memory_is_limited_for_the_tree_as_a_whole() {
    const LIMIT_BYTES: u64 = 100 << 20;
    let scene = Scene::new();
    let sandbox = scene.sandbox(|policy| policy.memory_bytes = Some(LIMIT_BYTES));
    let exit = async |script: &str| sandbox.shell(script).run(b"", DEADLINE, 100).await.unwrap().exit.unwrap();

    let three =
        exit("for i in 1 2 3; do python3 -c 'import time; x = b\"x\" * (50 << 20); time.sleep(600)' & done; wait")
            .await;
    assert!(three.out_of_memory && three.code == 128 + 9 && three.peak_memory_bytes > LIMIT_BYTES, "{three:?}");

    let shared =
        exit("python3 -c 'import os, time; x = b\"x\" * (50 << 20); os.fork(); os.fork(); time.sleep(0.3)'").await;
    assert!(shared.success() && !shared.out_of_memory && shared.peak_memory_bytes > 50 << 20, "{shared:?}");
}
