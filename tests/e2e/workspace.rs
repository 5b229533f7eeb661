//! A worker's clone: how it is furnished, what it may touch, and how its work is submitted.

use anyhow::{Context, Result};
use serde_json::json;
use starling_lab::{
    model::Step,
    rig::{Ran, Rig},
};

use crate::{STARLING, support::*};

#[tokio::test(flavor = "multi_thread")]
async fn clones_and_checks_get_the_setup_and_the_copied_files() -> Result<()> {
    let mut rig = Rig::with(STARLING, &[(".gitignore", ".env\ndeps\n"), ("deps.lock", "1\n")]).await?;
    rig.repo.write(&[(".env", "local-value")])?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    let workspace = "workspace.setup = 'cat deps.lock >>deps'\nworkspace.copy = ['.env']\ncheck.runners = 1\n\
                     check.command = 'grep -q local-value .env && tail -n 1 deps | cmp - deps.lock'";
    rig.start(&format!("{settings}{workspace}"), &[]).await?;
    has(&w1.runs("cat deps .env").await?, &["1\nlocal-value"]);
    w1.runs("echo 2 >deps.lock; : >.gitignore; echo deps >>.gitignore; git add -A; git commit -qm Bump").await?;
    w1.calls("submit", json!({ "summary": "Bump" })).await?;
    w1.waits_for("Change 1 landed.").await?;
    has(&w1.calls("change", json!({ "id": 1 })).await?, &["files: .gitignore, deps.lock"]);
    for _ in 0..2 {
        w1.takes(Step::Say("That is one.".into())).await?;
    }
    assert_eq!(w1.runs("cat deps").await?.trim(), "1\n2", "set-up runs once for each lock file");

    w1.runs("rm deps.lock").await?;
    has(&w1.takes(Step::Say("Oh.".into())).await?, &["set-up command failed in your clone:\n> cat: deps.lock"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn submit_takes_the_committed_head_and_refuses_uncommitted_edits() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&settings, &[]).await?;
    let work = json!({ "summary": "Add a" });
    has(&w1.calls("submit", work.clone()).await?, &["Error: There is nothing to land"]);
    w1.runs("echo 1 >a; git add a; git commit -qm A; echo more >>README; touch new").await?;
    has(&w1.calls("submit", work.clone()).await?, &["uncommitted edits: M README ?? new", "Hint: Commit them"]);
    has(&w1.runs("git add -A; git commit -qm B; git push origin HEAD:main").await?, &["only moves through the queue"]);
    has(&w1.runs("git push -q && starling tool submit --summary 'Add a'").await?, &["Change 1 is"]);
    w1.waits_for("Change 1 landed").await?;
    has(&w1.calls("submit", work).await?, &["Change 1 is landed."]);
    let own_packs = w1.runs("git pull -q && git fsck --strict && cat .git/objects/info/alternates").await?;
    has(&own_packs, &["/objects"]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_lost_clone_comes_back_with_what_was_submitted_and_what_was_edited_after() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&settings, &["--check", "test ! -e broken"]).await?;
    let clone = std::path::PathBuf::from(w1.runs("touch broken; git add -A; git commit -qm A; pwd").await?.trim());
    let lose_clone = async |w1: &mut Mind| {
        w1.takes(Step::Say("So far.".into())).await?;
        kill_node(&rig)?;
        w1.forgets();
        std::fs::remove_dir_all(clone.parent().context("it is in the worker's directory")?)?;
        rig.starling(&["resume", "--detach"]).await?;
        w1.runs("git status -s; git log -1 --format='At %s'").await
    };
    w1.calls("submit", json!({ "summary": "Break it" })).await?;
    assert!(lose_clone(&mut w1).await?.starts_with("At A"));
    w1.runs("git commit -q --allow-empty -m B && starling tool submit --summary Again && touch late").await?;
    has(&lose_clone(&mut w1).await?, &["?? late\nAt B"]);
    // A checkpoint older than its parent would have git walk all history.
    let dates = w1.runs("git log -2 --format='%s %ct' ORIG_HEAD").await?;
    let words: Vec<&str> = dates.split_whitespace().collect();
    assert_eq!(words[..4], ["checkpoint", words[3], "B", words[1]]);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn locks_that_a_killed_git_left_hold_nothing_up() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1]) = minds(&mut rig).await?;
    rig.start(&settings, &[]).await?;
    w1.runs("touch own.lock; git add -A; git commit -qm A; git switch -qc my/topic; mkdir .git/refs/starling").await?;
    w1.runs("cd .git; touch index.lock refs/heads/my/topic.lock refs/starling/submitted.lock").await?;
    has(&w1.calls("submit", json!({ "summary": "Add a" })).await?, &["Change 1 is"]);
    w1.takes(Step::Say("So far.".into())).await?;
    kill_node(&rig)?;
    w1.forgets();
    rig.starling(&["resume", "--detach"]).await?;
    let after = w1.runs("git commit -q --allow-empty -m B && ls own.lock && git log -1 --format='At %s'").await?;
    assert!(after.starts_with("own.lock\nAt B"), "{after}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn workers_are_warned_of_each_others_edits_and_of_mains() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, settings, [mut w1, mut w2]) = minds(&mut rig).await?;
    rig.start(&settings, &[]).await?;
    for (worker, edit) in [(&mut w1, "sed -i s/one/ONE/ README"), (&mut w2, "sed -i s/three/THREE/ README")] {
        worker.runs(edit).await?;
        worker.takes(Step::Say("So far.".into())).await?;
    }
    w1.waits_for("w2 is also working in README.").await?;
    w2.waits_for("w1 is also working in README.").await?;
    w1.runs("git commit -qam Shout && starling tool submit --summary Shout").await?;
    w2.waits_for("Shout [main changed your files: README; run `git pull --no-rebase origin main`]").await?;
    has(&w2.calls("claim", json!({ "scope": "Docs" })).await?, &["Your clone is behind main"]);
    has(
        &w2.runs("git commit -qam Too && git pull -q --no-rebase origin main; cat README").await?,
        &["ONE\ntwo\nTHREE"],
    );
    assert!(!w2.calls("claim", json!({ "scope": "More" })).await?.contains("behind"));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn promise_8_workers_and_checks_get_neither_the_key_nor_the_owners_files() -> Result<()> {
    let mut rig = owner().await?;
    let decoy = rig.dir().join("home/diary");
    std::fs::write(&decoy, "decoy-text")?;
    let (_model, settings, [mut w1, mut w2]) = minds(&mut rig).await?;
    let look = format!("env; cat {}; touch {}/left", decoy.display(), rig.repo.path.display());
    rig.start(&settings, &["--check", &format!("test ! -e a || {{ {look}; false; }}")]).await?;
    let peers_config = format!("{}/.git/starling", w2.runs("pwd").await?.trim());
    has(&std::fs::read_to_string(&peers_config)?, &["Bearer"]);
    let in_worker = w1.runs(&format!("{look}; cat {peers_config}")).await?;
    w1.runs("touch a; git add a; git commit -qm A; starling tool submit --summary A").await?;
    w1.waits_for("Change 1 was returned.").await?;
    let in_check = w1.calls("change", json!({ "id": 1, "action": "log" })).await?;
    for seen in [in_worker, in_check] {
        has(&seen, &["PATH=", "diary: Permission denied"]);
        assert!([KEY, "decoy-text", "Bearer"].iter().all(|secret| !seen.contains(secret)), "{seen}");
    }
    assert!(!rig.repo.path.join("left").exists());

    rig.starling(&["pause"]).await?;
    let search = Ran::of(rig.repo.command("grep", &["-rlF", KEY, &rig.dir().to_string_lossy()])).await?;
    assert_eq!((search.success, &*search.stdout), (false, ""), "the key is on disk");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_fetch_does_not_walk_what_the_node_has_checked() -> Result<()> {
    let mut rig = owner().await?;
    let (_model, team, [mut worker]) = minds(&mut rig).await?;
    rig.start(&team, &[]).await?;
    worker.asked().await?;
    let [ann] = coders(&rig, ["ann"]).await?;
    ann.offers("Add a", &[("a", "")]).await?;
    ann.hears("Change 1 landed").await?;
    let fetched = worker.runs("git fetch -q 2>&1; git rev-list --alternate-refs -1; git rev-parse origin/main").await?;
    let main = rig.status().await?.main;
    assert!(fetched.starts_with(&format!("{main}\n{main}\n")), "{fetched}");
    Ok(())
}
