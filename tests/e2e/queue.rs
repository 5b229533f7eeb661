//! The queue, with real commits and check processes.

use anyhow::Result;
use serde_json::json;
use starling_lab::rig::Rig;

use crate::{GUESTS_ONLY, STARLING, support::*};

const NOTHING_BROKEN: &str = "! grep -r BROKEN --include=*.txt .";

#[tokio::test]
async fn promise_3_only_what_passes_the_check_lands() -> Result<()> {
    let rig = owner().await?;
    let run = rig.start(GUESTS_ONLY, &["--check", NOTHING_BROKEN]).await?.run;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    has(&ann.reads("context", json!({})).await?, &[&format!("The check is `{NOTHING_BROKEN}`.")]);
    ann.offers_with(json!({ "summary": "Add a", "evidence": "grep is quiet" }), &[("a.txt", "fine")]).await?;
    bob.offers("Add b", &[("b.txt", "BROKEN")]).await?;
    ann.hears("Change 1 landed.").await?;
    bob.hears("Change 2 was returned. The check failed twice with it merged onto main.\n> ./b.txt:BROKEN\nRun").await?;
    has(&bob.reads("change", json!({ "id": 2, "action": "log" })).await?, &["> ./b.txt:BROKEN"]);
    has(&bob.reads("context", json!({})).await?, &["Your changes:\nchange 2 (returned): Add b"]);
    has(
        &bob.reads("change", json!({})).await?,
        &["2 of 2 changes:\nchange 2 by bob (returned): Add b\nchange 1 by ann"],
    );
    let shown = bob.reads("change", json!({ "id": 1 })).await?;
    has(&shown, &["change 1 by ann (landed): Add a\n", "files: a.txt\nevidence: grep is quiet"]);

    rig.starling(&["finish"]).await?;
    let branch = format!("starling/{run}");
    assert_eq!(rig.repo.git(&["ls-tree", "--name-only", &branch]).await?, "README\na.txt");
    assert_eq!(
        rig.repo.git(&["log", "--first-parent", "--format=%an: %s", &branch]).await?,
        "ann: Add a\nScratch: Start"
    );
    rig.repo.git(&["fsck", "--strict"]).await.map(drop)
}

#[tokio::test]
async fn promise_3_changes_that_pass_alone_but_not_together_do_not_both_land() -> Result<()> {
    let rig = guests_run("check.command = 'test ! -e a || test ! -e b'").await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    let (a, b) = tokio::try_join!(ann.submit("Add a", &[("a", "")]), bob.submit("Add b", &[("b", "")]))?;
    let mut fates = [ann.fate(a).await?, bob.fate(b).await?];
    fates.sort_by_key(|fate| fate["state"].to_string());
    assert_eq!([&fates[0]["state"], &fates[1]["state"]], ["landed", "returned"]);
    has(fates[1]["reason"].as_str().unwrap_or_default(), &["> It printed nothing, and exited with code 1."]);
    Ok(())
}

#[tokio::test]
async fn promise_4_a_merge_is_gits_own_and_a_conflict_comes_back_with_what_it_takes() -> Result<()> {
    let rig = guests_run("check.command = 'true'").await?;
    let [ann, bob, eve, kim] = coders(&rig, ["ann", "bob", "eve", "kim"]).await?;
    ann.offers("Shout the first line", &[("README", "ONE\ntwo\nthree\n")]).await?;
    ann.hears("Change 1 landed.").await?;
    kim.offers("Shout the last line", &[("README", "one\ntwo\nTHREE\n")]).await?;
    kim.hears("Change 2 landed.").await?;
    assert_eq!(kim.on_main("README").await?, "ONE\ntwo\nTHREE");

    bob.offers("Count in French", &[("README", "un\ntwo\nthree\n")]).await?;
    let returned = bob.hears("Change 3 was returned. It conflicts with main in README.\n").await?;
    has(
        &returned,
        &[
            "The other side has change 2 by kim: Shout the last line\n",
            "change 1 by ann: Shout the first line\n",
            "> ONE\n",
            "> un\n",
        ],
    );
    eve.offers("Count in German", &[("README", "eins\ntwo\nthree\n")]).await?;
    starling_lab::rig::eventually("eve is to wait", async || {
        Ok(eve.reads("change", json!({ "id": 4 })).await?.contains("which bob is resolving").then_some(()))
    })
    .await?;
    assert!(!bob.follows(&returned, "git pull").await?, "git meets the same conflict");
    bob.offers("Count in French", &[("README", "UN\ntwo\nTHREE\n")]).await?;
    bob.hears("Change 5 landed.").await?;
    has(&eve.hears("Change 4 was returned.").await?, &["The other side has change 5 by bob", "> UN\n"]);
    has(&eve.reads("change", json!({ "id": 3 })).await?, &["(returned, replaced by 5)"]);

    ann.offers("Add b", &[("b", "1\n")]).await?;
    ann.hears("Change 6 landed.").await?;
    kim.clone.git(&["pull"]).await?;
    ann.offers("Raise b", &[("b", "2\n")]).await?;
    ann.hears("Change 7 landed.").await?;
    kim.offers("Lower b", &[("b", "0\n")]).await?;
    let sides = kim.hears("in b.\nThe other side has change 7 by ann: Raise b\n").await?;
    assert!(!sides.contains("change 6"), "kim had that one");
    Ok(())
}

#[tokio::test]
async fn promise_4_a_stacked_change_shares_the_fate_of_what_it_builds_on() -> Result<()> {
    let rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    let check = format!("while test -e {}/hold; do sleep 0.1; done; {NOTHING_BROKEN}", meet.display());
    rig.start(&format!("{GUESTS_ONLY}{grant}"), &["--check", &check]).await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    std::fs::write(meet.join("hold"), "")?;
    ann.offers("Add a", &[("a.txt", "BROKEN")]).await?;
    has(&ann.offers("Add b", &[("b.txt", "fine")]).await?, &["Change 2 is queued. It lands after change 1."]);
    ann.offers("Add c", &[("c.txt", "fine")]).await?;
    has(&ann.reads("change", json!({ "id": 3, "action": "withdraw" })).await?, &["change 3 by ann (withdrawn)"]);
    std::fs::remove_file(meet.join("hold"))?;
    ann.hears("Change 2 was returned. It builds on change 1, which did not land.").await?;
    ann.offers("Add a, b and c", &[("a.txt", "mended")]).await?;
    ann.hears("Change 4 landed.").await?;
    assert_eq!(ann.on_main("b.txt").await?, "fine");
    assert_eq!(ann.call("context", json!({})).await?["changes"], json!([]));
    Ok(())
}

#[tokio::test]
async fn protected_paths_wait_for_the_owner_even_under_a_stack() -> Result<()> {
    let rig = guests_run("queue.protected = ['ci/']").await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    has(&ann.offers("Drop the check", &[("starling.toml", "")]).await?, &["It waits for the owner's approval."]);
    has(&bob.reads("review", json!({ "change": 1, "verdict": "approve" })).await?, &["Change 1 is queued."]);
    bob.clone.git(&["pull", "origin", "refs/changes/1"]).await?;
    has(&bob.offers("Ride along", &[("b", "")]).await?, &["It waits for the owner's approval."]);
    let asked = "Change 1 by ann waits for your approval. It touches starling.toml. See `starling tool change --id 1";
    has(&rig.starling(&["status"]).await?, &[asked]);
    rig.starling(&["tool", "review", "--change", "1", "--verdict", "object", "--comment", "Keep it."]).await?;
    let refused = ann.hears("Change 1 was returned. The owner refused it:\n> Keep it.\n").await?;
    bob.hears("Change 2 was returned. It builds on change 1").await?;

    assert!(ann.follows(&refused, "git reset").await?);
    ann.offers("Add CI", &[("ci/run", "")]).await?;
    rig.starling(&["tool", "review", "--change", "3", "--verdict", "approve"]).await?;
    ann.hears("Change 3 landed").await?;
    ann.offers("More CI", &[("ci/more", "")]).await?;
    has(&rig.starling(&["finish"]).await?, &["1 landed unchecked, 0 queued, 3 returned"]);
    has(&rig.starling(&["tool", "change", "--id", "4"]).await?, &["The run ended first."]);
    Ok(())
}

#[tokio::test]
async fn review_paths_wait_for_a_peer_and_a_new_commit_waits_again() -> Result<()> {
    let rig = guests_run("queue.review = ['api/**']").await?;
    let [ann, bob] = coders(&rig, ["ann", "bob"]).await?;
    has(&ann.offers("Add v1", &[("api/v1", "draft")]).await?, &["It waits for a peer's approval."]);
    has(&ann.is_refused("review", json!({ "change": 1, "verdict": "approve" })).await?, &["your own change"]);
    bob.reads("review", json!({ "change": 1, "verdict": "object", "comment": "A draft." })).await?;
    ann.hears("bob objects to change 1.\n> A draft.").await?;
    has(&ann.offers("Add v1", &[("api/v1", "final")]).await?, &["Change 2 is queued. It waits for a peer's"]);
    let first = bob.reads("change", json!({ "id": 1 })).await?;
    has(&first, &["(withdrawn, replaced by 2)", "review by bob: object A draft."]);
    bob.reads("review", json!({ "change": 2, "verdict": "approve" })).await?;
    has(&ann.hears("Change 2 landed").await?, &["bob approves change 2."]);
    Ok(())
}

#[tokio::test]
async fn union_and_regenerated_files_are_settled_without_their_authors() -> Result<()> {
    let start = [("NEWS", "start\n"), ("AUTHORS", "start\n"), (".gitattributes", "AUTHORS merge=union\n")];
    let rig = Rig::with(STARLING, &[&start[..], &[("deps/base", ""), ("deps.lock", "base\n")]].concat()).await?;
    let settings = "queue.union = ['NEWS']\nqueue.regenerate.'deps.lock' = 'ls deps >deps.lock'\n\
                    check.command = 'ls deps | cmp - deps.lock'";
    rig.start(&format!("{GUESTS_ONLY}{settings}"), &[]).await?;
    let peers = coders(&rig, ["eve", "kim"]).await?;
    for (index, peer) in peers.iter().enumerate() {
        let name = &peer.invitation.name;
        let (line, dependency, lock) = (format!("start\n{name}\n"), format!("deps/{name}"), format!("base\n{name}\n"));
        peer.offers("Add mine", &[("NEWS", &line), ("AUTHORS", &line), (&dependency, ""), ("deps.lock", &lock)])
            .await?;
        peer.hears(&format!("Change {} landed.", index + 1)).await?;
    }
    for (path, text) in [("NEWS", "start\neve\nkim"), ("AUTHORS", "start\neve\nkim"), ("deps.lock", "base\neve\nkim")] {
        assert_eq!(peers[0].on_main(path).await?, text);
    }
    Ok(())
}

#[tokio::test]
async fn promise_4_a_conflict_behind_many_regenerated_files_is_returned() -> Result<()> {
    let rig = guests_run("queue.regenerate.'*.lock' = 'true'").await?;
    let [eve, kim] = coders(&rig, ["eve", "kim"]).await?;
    let paths: Vec<String> = (0..100).map(|number| format!("{number}.lock")).chain(["source".into()]).collect();
    for (peer, fate) in [(eve, "Change 1 landed"), (kim, "Change 2 was returned.")] {
        let files: Vec<(&str, &str)> = paths.iter().map(|path| (&**path, &*peer.invitation.name)).collect();
        peer.offers("Add mine", &files).await?;
        peer.hears(fate).await?;
    }
    Ok(())
}

#[tokio::test]
async fn promise_4_a_conflict_in_the_train_is_left_out_with_what_builds_on_it() -> Result<()> {
    let rig = owner().await?;
    let (meet, grant) = meeting_place(&rig)?;
    // All four are screened against the same main, so they first meet in the train.
    let check = format!("[ ! -e first ] || until [ -e {}/go ]; do sleep 0.05; done", meet.display());
    rig.start(&format!("{GUESTS_ONLY}{grant}check.runners = 8"), &["--check", &check]).await?;
    let [ann, bob, kim] = coders(&rig, ["ann", "bob", "kim"]).await?;
    ann.offers("Add mine", &[("hot", "ann"), ("first", "")]).await?;
    bob.offers("Add mine", &[("hot", "bob"), ("first", "")]).await?;
    bob.offers("Build on it", &[("more", "")]).await?;
    kim.offers("Add another", &[("cold", "kim"), ("first", "")]).await?;
    std::fs::write(meet.join("go"), "")?;

    kim.hears("Change 4 landed").await?;
    let mut states = Vec::new();
    for change in 1..=3 {
        states.push(kim.fate(change).await?["state"].as_str().unwrap_or_default().to_owned());
    }
    let winner = kim.on_main("hot").await?;
    assert_eq!(
        states,
        if winner == "ann" { ["landed", "returned", "returned"] } else { ["returned", "landed", "landed"] }
    );
    Ok(())
}

#[tokio::test]
async fn work_that_keeps_coming_back_is_raised_to_the_owner() -> Result<()> {
    let rig = guests_run(&format!("check.command = '{NOTHING_BROKEN}'")).await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    for change in 1..=4 {
        ann.offers("Try", &[("a.txt", &format!("BROKEN {change}"))]).await?;
        ann.hears(&format!("Change {change} was returned.")).await?;
    }
    has(&rig.status().await?.alerts.join("\n"), &["ann's work has been returned 4 times."]);
    Ok(())
}
