//! `starling demo`.

use anyhow::{Context, Result};
use starling_lab::rig::{Ran, Rig};

use crate::STARLING;

/// Checks the demo's story, and that the directory which it names holds the whole working program.
async fn assert_whole(rig: &Rig, said: &str) -> Result<()> {
    for expected in ["model is scripted", "You beat me to the flock", "the check failed"] {
        assert!(said.contains(expected), "no {expected:?} in:\n{said}");
    }
    let kept = said.lines().find_map(|line| line.strip_prefix("  cd ")).context("no directory is named")?;
    let kept = rig.repo.beside(kept.into());
    assert_eq!(kept.git(&["ls-files", "parts"]).await?.lines().count(), 8, "{said}");
    let picture = Ran::of(kept.command("sh", &["dusk.sh"])).await?.output()?;
    assert!(picture.ends_with("Starlings at dusk, under drifting clouds") && said.contains(&picture), "{picture}");
    kept.git(&["fsck", "--strict"]).await.map(drop)
}

#[tokio::test]
async fn the_demo_builds_a_working_program_through_four_mishaps() -> Result<()> {
    let rig = Rig::empty(STARLING)?;
    let said = rig.starling(&["demo"]).await?;
    assert_whole(&rig, &said).await?;
    assert!(said.contains("conflict in title.txt"), "{said}");
    let loser = said.split(" to w").next().and_then(|before| before.rsplit(' ').next()).context("no message")?;
    assert!(rig.starling(&["logs", loser]).await?.contains("Not granted"));
    assert_eq!(std::fs::read_dir(&rig.repo.path)?.count(), 0, "the current directory is left alone");
    Ok(())
}

#[tokio::test]
async fn on_three_nodes_the_demo_outlives_its_leader_and_leaves_no_cluster() -> Result<()> {
    let rig = Rig::empty(STARLING)?;
    let said = rig.starling(&["demo", "--nodes", "3"]).await?;
    assert_whole(&rig, &said).await?;
    assert!(said.contains("kill -9 of the leader") && said.contains("they go on"), "{said}");
    assert_eq!(rig.nodes(), []);
    assert!(rig.attempt(&["cluster", "status"]).await?.complaint()?.contains("There is no cluster"));
    Ok(())
}
