//! Three voters, and what can happen to them.

use futures::future::join_all;
use starling_ledger::{BARRIER_TIMEOUT, Members, WRITE_TIMEOUT, WriteError, force_alone};

use crate::harness::{Cluster, PATIENCE, assert_says, until};

#[tokio::test]
async fn a_write_is_seen_at_once_where_it_was_made_and_after_a_barrier_elsewhere() {
    let cluster = Cluster::of(3).await;
    for round in 0..30 {
        let (writer, reader, name) = (round % 3 + 1, (round + 1) % 3 + 1, round.to_string());
        assert_eq!(cluster.write(writer, &format!("a {name}")).await, round);
        assert!(cluster.seen(writer, |seen| seen.positions.contains_key(&name)));
        join_all((0..5).map(|_| cluster.barrier(reader))).await;
        assert!(cluster.seen(reader, |seen| seen.positions.contains_key(&name)));
    }
}

#[tokio::test]
async fn acknowledged_writes_survive_the_loss_of_the_leader_and_a_restart_of_all() {
    let mut cluster = Cluster::of(3).await;
    let writer = async |number: u64| cluster.fill(number % 2 + 2, "a", &format!("w{number}-"), 30, 10).await;
    let lose_leader = async {
        until(|| cluster.seen(1, |seen| seen.positions.len() > 20)).await;
        cluster.wires.lock().cut_off.insert(1);
    };
    tokio::join!(join_all((0..16).map(writer)), lose_leader);
    assert_ne!(cluster.node(2).leader(), Some(1));
    cluster.wires.lock().cut_off.clear();
    cluster.assert_same(&[1, 2, 3]).await;

    (1..=3).for_each(|id| cluster.abandon(id));
    for id in 1..=3 {
        cluster.start(id).await.unwrap();
    }
    cluster.assert_same(&[1, 2, 3]).await;
    assert_eq!(cluster.seen(1, |seen| seen.streams["a"].len()), 16 * 30);
}

#[tokio::test]
async fn without_a_quorum_writes_and_reads_fail_and_the_old_leaders_entries_give_way() {
    let mut cluster = Cluster::of(3).await;
    cluster.wires.lock().cut_off.insert(1);
    let old_leader = cluster.node(1);
    let (lost, _) = tokio::join!(old_leader.write(b"a lost".into()), cluster.write(2, "a kept"));
    assert_eq!(lost, Err(WriteError::NoQuorum(WRITE_TIMEOUT)));
    assert_eq!(old_leader.barrier().await, Err(WriteError::NoQuorum(BARRIER_TIMEOUT)));
    drop(old_leader);

    cluster.wires.lock().cut_off.clear();
    cluster.assert_same(&[1, 2, 3]).await;
    cluster.abandon(1);
    cluster.start(1).await.unwrap();
    cluster.assert_same(&[1, 2, 3]).await;
    assert_eq!(cluster.seen(1, |seen| seen.streams["a"].clone()), [b"a kept"]);
}

#[tokio::test]
async fn a_node_behind_the_log_fetches_only_the_history_it_lacks() {
    const OLD_BYTES: usize = 6_000_000;
    let mut cluster = Cluster::of(3).await;
    cluster.fill(1, "a", "old", 60, OLD_BYTES / 60).await;
    cluster.write(1, "gone soon").await;
    cluster.assert_same(&[1, 2, 3]).await;
    cluster.stop(3).await;

    cluster.write(1, "gone remove").await;
    cluster.fill(1, "a", "more", 300, 10).await;
    cluster.fill(1, "b", "new", 300, 10).await;
    // Enough to call for a snapshot, after which all but the last few hundred entries are purged.
    cluster.fill(1, "b", "large", 25, 100_000).await;
    until(|| cluster.dir(1).join("snapshot").exists()).await;
    // The purge waits for the leader's next failed try at reaching node 3.
    cluster.wires.lock().refused = 0;
    until(|| cluster.wires.lock().refused > 60).await;

    cluster.wires.lock().bytes_to.clear();
    cluster.start(3).await.unwrap();
    cluster.assert_same(&[1, 3]).await;
    assert_eq!(cluster.seen(3, |seen| seen.restores), 2);
    assert!(cluster.wires.lock().bytes_to[&3] < OLD_BYTES);

    cluster.start(4).await.unwrap();
    cluster.node(2).add_learner(4).await.unwrap();
    cluster.write(4, "a from-the-new-node").await;
    for id in [3, 4] {
        cluster.stop(id).await;
        cluster.start(id).await.unwrap();
    }
    cluster.assert_same(&[1, 2, 3, 4]).await;
    assert!(cluster.wires.lock().largest_message < 1_100_000);
}

#[tokio::test]
async fn members_change_through_any_node() {
    let mut cluster = Cluster::of(3).await;
    cluster.start(4).await.unwrap();
    let via = cluster.node(2);
    assert_says(via.set_voters([1, 2, 4].into()).await, "add it as a learner first");
    assert_says(via.set_voters([].into()).await, "at least one voter");

    via.add_learner(4).await.unwrap();
    via.add_learner(3).await.unwrap();
    assert_eq!(via.members(), Members { voters: [1, 2, 3].into(), learners: [4].into() });
    via.set_voters([1, 2, 4].into()).await.unwrap();
    assert_eq!(via.members(), Members { voters: [1, 2, 4].into(), learners: [3].into() });
    for id in [3, 3, 1] {
        via.remove(id).await.unwrap();
    }
    assert_eq!(via.members(), Members { voters: [2, 4].into(), learners: [].into() });
    cluster.stop(1).await;
    cluster.write(4, "a after").await;
    cluster.assert_same(&[2, 4]).await;
}

#[tokio::test]
async fn a_change_that_would_lose_the_quorum_is_refused() {
    let cluster = Cluster::of(3).await;
    cluster.stop(3).await;
    // Until the leader has noticed the silence.
    tokio::time::sleep(BARRIER_TIMEOUT).await;
    assert_says(cluster.node(1).remove(2).await, "nodes [3] do not answer");
    assert_eq!(cluster.write(2, "a b").await, 0);
}

#[tokio::test]
async fn a_leader_hands_over() {
    let cluster = Cluster::of(3).await;
    let mut leaders = cluster.node(3).watch_leader();
    cluster.node(2).transfer_leadership().await.unwrap();
    // It stays while no other voter has answered lately.
    let hand_over = async {
        while !matches!(cluster.node(1).leader(), Some(2 | 3)) {
            cluster.barrier(1).await;
            cluster.node(1).transfer_leadership().await.ok();
        }
    };
    tokio::time::timeout(PATIENCE, hand_over).await.unwrap();
    leaders.wait_for(|leader| matches!(leader, Some(2 | 3))).await.unwrap();
    assert_eq!(cluster.write(1, "a b").await, 0);
}

#[tokio::test]
async fn a_lone_survivor_is_repaired_and_grows_again() {
    let mut cluster = Cluster::of(3).await;
    cluster.fill(2, "a", "before", 10, 10).await;
    (1..=3).for_each(|id| cluster.abandon(id));

    force_alone(cluster.dir(2), 2).await.unwrap();
    cluster.start(2).await.unwrap();
    assert_eq!(cluster.node(2).members(), Members { voters: [2].into(), learners: [].into() });
    assert_eq!(cluster.write(2, "a after").await, 10);

    cluster.start(4).await.unwrap();
    cluster.node(2).add_learner(4).await.unwrap();
    cluster.node(4).set_voters([2, 4].into()).await.unwrap();
    cluster.assert_same(&[2, 4]).await;
}
