//! A cluster of one.

use std::fs;

use starling_ledger::{COMMAND_BYTES_MAX, WriteError, force_alone};

use crate::harness::{Cluster, assert_says, until};

#[tokio::test]
async fn a_clean_restart_keeps_all_and_applies_nothing_again() {
    let mut cluster = Cluster::of(1).await;
    cluster.fill(1, "a", "small", 20, 10).await;
    cluster.fill(1, "../b", "large", 2, 300_000).await;
    let (before, stale) = (cluster.content(1), cluster.node(1));
    cluster.stop(1).await;
    assert_eq!(stale.write(b"a late".into()).await, Err(WriteError::Stopped));
    assert_eq!(stale.barrier().await, Err(WriteError::Stopped));

    cluster.start(1).await.unwrap();
    assert_eq!(cluster.node(1).leader(), Some(1));
    assert!(cluster.content(1) == before);
    assert_eq!(cluster.seen(1, |seen| seen.commands_applied), 0);
    cluster.node(1).initialize().await.unwrap();
    assert_eq!(cluster.write(1, "a next").await, 22);
}

#[tokio::test]
async fn a_crash_is_made_good_by_replay() {
    let mut cluster = Cluster::of(1).await;
    cluster.fill(1, "a", "saved", 5, 3000).await;
    cluster.stop(1).await;
    cluster.start(1).await.unwrap();
    cluster.fill(1, "a", "logged", 5, 30_000).await;
    let before = cluster.content(1);
    cluster.abandon(1);

    cluster.start(1).await.unwrap();
    assert!(cluster.content(1) == before);
    assert_eq!(cluster.seen(1, |seen| seen.commands_applied), 5);
}

#[tokio::test]
async fn history_beyond_the_snapshot_is_hidden_and_rewritten() {
    let mut cluster = Cluster::of(1).await;
    let snapshot = cluster.dir(1).join("snapshot");
    cluster.fill(1, "a", "early", 5, 3000).await;
    cluster.stop(1).await;
    let early = fs::read(&snapshot).unwrap();
    cluster.start(1).await.unwrap();
    cluster.fill(1, "a", "late", 5, 3000).await;
    cluster.fill(1, "b", "new", 5, 3000).await;
    let before = cluster.content(1);
    cluster.stop(1).await;

    // As after a crash between syncing history and replacing the snapshot.
    fs::write(&snapshot, early).unwrap();
    for replayed in [10, 0] {
        cluster.start(1).await.unwrap();
        assert!(cluster.content(1) == before);
        assert_eq!(cluster.seen(1, |seen| seen.commands_applied), replayed);
        cluster.stop(1).await;
    }
}

#[tokio::test]
async fn a_removed_stream_frees_its_files_and_its_name() {
    let mut cluster = Cluster::of(1).await;
    for stream in 0..6 {
        cluster.write(1, &format!("s{stream} old{stream}")).await;
    }
    cluster.stop(1).await;
    cluster.start(1).await.unwrap();
    cluster.write(1, "s0 remove").await;
    cluster.write(1, "s0 new").await;
    cluster.stop(1).await;

    cluster.start(1).await.unwrap();
    assert_eq!(cluster.seen(1, |seen| seen.streams["s0"].clone()), [b"s0 new"]);
    assert_eq!(fs::read_dir(cluster.dir(1).join("history")).unwrap().count(), 6);
}

#[tokio::test]
async fn concurrent_writes_share_entries_and_keep_their_own_replies() {
    let cluster = Cluster::of(1).await;
    let write = async |number| cluster.write(1, &format!("a {number} {}", "x".repeat(2000))).await;
    let replies = futures::future::join_all((0..500).map(write)).await;
    cluster.seen(1, |seen| {
        assert!(replies.iter().enumerate().all(|(number, reply)| seen.positions[&number.to_string()] == *reply));
        assert!(seen.batches < 100, "{} batches", seen.batches);
    });
}

#[tokio::test]
async fn a_command_may_be_as_large_as_the_limit_and_no_larger() {
    let cluster = Cluster::of(1).await;
    let largest = format!("a b {}", "x".repeat(COMMAND_BYTES_MAX - 4));
    assert_eq!(cluster.write(1, &largest).await, 0);
    // sled never syncs its blob files.
    assert_eq!(fs::read_dir(cluster.dir(1).join("log/blobs")).unwrap().count(), 0);
    let refused = cluster.node(1).write(vec![0; COMMAND_BYTES_MAX + 1]).await;
    assert_eq!(refused, Err(WriteError::TooLarge(COMMAND_BYTES_MAX + 1)));
}

#[tokio::test]
async fn a_directory_that_does_not_fit_is_refused() {
    let mut cluster = Cluster::of(1).await;
    let dir = cluster.dir(1);
    assert_says(force_alone(&dir, 1).await, "another node is using this directory");
    cluster.stop(1).await;
    assert_says(force_alone(&dir, 2).await, "belongs to node 1");
    assert_says(force_alone(cluster.dir(2), 2).await, "there is no ledger");

    let mut snapshot = fs::read(dir.join("snapshot")).unwrap();
    *snapshot.last_mut().unwrap() ^= 1;
    fs::write(dir.join("snapshot"), snapshot).unwrap();
    assert_says(cluster.start(1).await, "snapshot is missing or damaged");

    fs::write(dir.join("format"), "version 999\nnode 1\n").unwrap();
    assert_says(cluster.start(1).await, "format version 999");
}

#[tokio::test]
async fn promise_1_a_log_that_has_lost_its_end_is_refused() {
    let mut cluster = Cluster::of(1).await;
    let log = cluster.dir(1).join("log/db");
    cluster.write(1, "a early").await;
    let shorter = fs::read(&log).unwrap();
    cluster.write(1, "a late").await;
    cluster.stop(1).await;
    fs::write(&log, shorter).unwrap();
    assert_says(cluster.start(1).await, "the log is missing or damaged");
}

#[tokio::test]
async fn a_log_with_a_hole_is_whole_or_refused_as_damaged() {
    const SEGMENT_BYTES: usize = 512 << 10;
    for segment in 0..8 {
        let mut cluster = Cluster::of(1).await;
        cluster.fill(1, "a", "entry", 200, 9_000).await;
        let before = cluster.content(1);
        cluster.abandon(1);
        let log = cluster.dir(1).join("log/db");
        until(|| fs::File::open(&log).unwrap().try_lock().is_ok()).await;
        let mut bytes = fs::read(&log).unwrap();
        // sled skips a segment whose header is damaged, and may panic over the pages that it then lacks.
        let header = (segment * SEGMENT_BYTES) % bytes.len().next_multiple_of(SEGMENT_BYTES);
        bytes[header + 4] ^= 0xff;
        fs::write(&log, bytes).unwrap();
        match cluster.start(1).await.map_err(|error| format!("{error:#}")) {
            Ok(()) => assert!(cluster.content(1) == before),
            Err(said) => {
                assert!(
                    ["missing or damaged", "corruption encountered", "cannot replay"]
                        .iter()
                        .any(|words| said.contains(words)),
                    "{said}"
                )
            }
        }
    }
}

#[tokio::test]
async fn a_machine_that_panics_fails_the_ledger_and_is_not_saved() {
    let cluster = Cluster::of(1).await;
    let ledger = cluster.node(1);
    assert_eq!(ledger.write(b"a panic".into()).await, Err(WriteError::Stopped));
    assert!(ledger.failed().await.to_string().contains("the ledger has failed"));
    until(|| ledger.leader().is_none()).await;
    let _ = ledger.shutdown().await;
    assert!(!cluster.dir(1).join("snapshot").exists());
}

#[tokio::test]
async fn a_garbled_request_is_answered_and_harms_nothing() {
    let cluster = Cluster::of(1).await;
    for request in [&[][..], &[0], &[255; 40]] {
        assert!(String::from_utf8_lossy(&cluster.node(1).serve(request).await).contains("damaged data"));
    }
    assert_eq!(cluster.write(1, "a b").await, 0);
}
