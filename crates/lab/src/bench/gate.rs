//! The checked queue at the paper's peak: three nodes, real commits and real check processes.
//!
//! A broken change fails any check. A clashing one passes on its base and fails beside one recent change, so one of
//! the two must come back: that counts against the share landed, and is no wrong return. Any run may fail by chance.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::RngExt;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    Bench, Report,
    measure::{each, percent, percentile},
    stage::{Fate, GUESTS_ONLY, SETUP_AT_ONCE, Stage, push_changes, submit_pushed, verify_landings},
    workload::{Commits, random},
};

const BROKEN: f64 = 0.10;
const FLAKY: f64 = 0.02;
/// A change that takes longer than this many check times counts as not landed.
pub const DEADLINE_CHECKS: f64 = 20.0;
/// Throughput is counted from here on, in check times, when the first changes have had time to get through.
const WARM_UP_CHECKS: f64 = 4.0;

#[derive(Clone, Copy)]
struct Load {
    check: Duration,
    runners_per_node: usize,
    /// Changes per check time.
    rate: usize,
    clashing: f64,
    /// How long changes keep coming, in check times.
    checks: usize,
    /// How long the queue then has to drain, in check times.
    grace: f64,
}

struct Change {
    /// In check times from the start.
    due: f64,
    broken: bool,
    /// The earlier change that it cannot stand.
    rival: Option<usize>,
}

struct Outcome {
    /// Landings per check time.
    throughput: f64,
    /// Percentages of the good changes.
    landed: f64,
    wrongly_returned: f64,
    /// In check times.
    p95_wait: f64,
}

pub async fn run(bench: &Bench, report: &mut Report) -> Result<()> {
    let check = Duration::from_millis(bench.size(3_000, 300));
    let (runners_per_node, rate, checks) = bench.size((21, 50, 36), (1, 1, 8));
    let peak =
        Load { check, runners_per_node, rate, clashing: 0.01, checks, grace: bench.size(DEADLINE_CHECKS, 200.0) };
    let Outcome { throughput, landed, wrongly_returned, p95_wait } = peak.play(bench).await?;
    let peer = "one check per prefix (a model)";
    report.figure("landings", throughput, "per check time").beside(peer, peak.per_prefix()).ratio_at_least(4.0);
    report.figure("good changes landed", landed, "%").at_least(95.0);
    report.figure("p95 wait", p95_wait, "check times").at_most(6.0);
    report.figure("good changes wrongly returned", wrongly_returned, "%").at_most(0.5);

    let brief = Load { checks: 12, grace: 0.0, ..peak };
    let harder = [
        ("with 5% clashing", Load { clashing: 0.05, ..brief }),
        ("with 15 runners", Load { runners_per_node: 5, ..brief }),
    ];
    for (what, load) in bench.size(&harder[..], &[]) {
        let throughput = load.play(bench).await?.throughput;
        report.figure(format!("landings {what}"), throughput, "per check time").beside(peer, load.per_prefix());
    }
    let runners = 3 * runners_per_node;
    report.note(format!("{rate} changes per {check:?} check for {checks} check times, on {runners} runners."));
    report.note("10% broken, 1% clashing, 2% flaky runs. Main has each landed change, and no broken or clashing one.");
    Ok(())
}

impl Load {
    fn changes(&self) -> Vec<Change> {
        let (random, mut due, mut changes) = (&mut random(5), 0.0, Vec::<Change>::new());
        for number in 0..self.rate * self.checks {
            due -= (1.0 - random.random::<f64>()).ln() / self.rate as f64;
            let rival = number.checked_sub(random.random_range(1..=2 * self.rate));
            let rival = rival.filter(|rival| random.random_bool(self.clashing) && !changes[*rival].broken);
            changes.push(Change { due, broken: random.random_bool(BROKEN), rival });
        }
        changes
    }

    /// Each change adds `items/N`. A broken one adds `broken/N`, and a clashing one `rivals/N` for its rival.
    fn settings(&self) -> String {
        let (seconds, unlucky) = (self.check.as_secs_f64(), (FLAKY * 65_536.0) as u32);
        let check = format!(
            "sleep {seconds} & ok=true; for f in broken/*; do [ -e $f ] && ok=false; done; \
             for f in rivals/*/*; do [ -e $f ] && [ -e items/${{f#*/}} ] && ok=false; done; \
             [ -d items ] && [ $(od -An -N2 -tu2 /dev/urandom) -lt {unlucky} ] && ok=false; wait; $ok"
        );
        format!("{GUESTS_ONLY}check.runners = {}\ncheck.command = '{check}'", self.runners_per_node)
    }

    async fn play(&self, bench: &Bench) -> Result<Outcome> {
        let stage = Stage::with(bench, Commits::repository(bench.size(300, 3), 30, 0)).await?.on_three_nodes().await?;
        stage.start(&self.settings()).await?;
        let (guest, changes) = (stage.rig.guest("g0").await?, self.changes());
        let item = |number: usize| format!("{}/{}", number / 50, number % 50);
        let files = |(number, change): (usize, &Change)| {
            let marks = [
                change.broken.then(|| format!("broken/{number}")),
                change.rival.map(|rival| format!("rivals/{}", item(rival))),
            ];
            let paths = marks.into_iter().flatten().chain([format!("items/{}", item(number))]);
            paths.map(|path| (path, "item\n".to_owned())).collect()
        };
        push_changes(&guest, &changes.iter().enumerate().map(files).collect::<Vec<_>>()).await?;

        let began = Instant::now();
        let ids = each(changes.len(), changes.len(), async |change| {
            sleep_until(began + self.check.mul_f64(changes[change].due)).await;
            submit_pushed(&guest, change).await
        })
        .await?;
        let deadline = Instant::now() + self.check.mul_f64(self.grace);
        while Instant::now() < deadline && guest.call("context", json!({})).await?["queued"] != 0 {
            sleep(self.check / 4).await;
        }
        stage.rig.starling(&["pause"]).await?;
        let fates = each(ids.len(), SETUP_AT_ONCE, async |change| Fate::of(ids[change], &guest).await).await?;

        let has_landed = |change: usize| fates[change].landed_at_ms().is_some();
        let landed: Vec<usize> = (0..changes.len()).filter(|change| has_landed(*change)).collect();
        verify_landings(&guest, "HEAD", landed.len()).await?;
        let items = guest.clone.git(&["ls-tree", "-r", "--name-only", "origin/main", "items"]).await?.lines().count();
        ensure!(items == landed.len(), "{} changes landed, but main has {items}", landed.len());
        let is_bad = |change: &usize| changes[*change].broken || changes[*change].rival.is_some_and(has_landed);
        ensure!(!landed.iter().any(is_bad), "a broken or clashing change landed");
        Ok(self.outcome(&changes, &fates))
    }

    fn outcome(&self, changes: &[Change], fates: &[Fate]) -> Outcome {
        let in_checks = |millis: u64| millis as f64 / self.check.as_millis() as f64;
        let wait = |fate: &Fate| Some(in_checks(fate.landed_at_ms()? - fate.submitted_at_ms));
        let good: Vec<usize> = (0..changes.len()).filter(|change| !changes[*change].broken).collect();
        let waits: Vec<f64> = good.iter().filter_map(|change| wait(&fates[*change])).collect();
        let clashes =
            |change: usize| changes[change].rival.is_some() || changes.iter().any(|other| other.rival == Some(change));
        let returned = good.iter().filter(|change| fates[**change].state == "returned" && !clashes(**change));
        let [first, last] = [0, fates.len() - 1].map(|change| in_checks(fates[change].submitted_at_ms));
        let steady = first + WARM_UP_CHECKS..last;
        let landings = fates.iter().filter_map(Fate::landed_at_ms).filter(|at| steady.contains(&in_checks(*at)));
        Outcome {
            throughput: landings.count() as f64 / (steady.end - steady.start),
            landed: percent(waits.iter().filter(|wait| **wait <= DEADLINE_CHECKS).count(), good.len()),
            wrongly_returned: percent(returned.count(), good.len()),
            p95_wait: percentile(&waits, 95),
        }
    }

    /// Landings per check time if each runner checks one more prefix of the queue. All before the first bad change
    /// land, and the checks behind it start again. The model is spared flaky runs and all overhead.
    fn per_prefix(&self) -> f64 {
        let good = (1.0 - BROKEN) * (1.0 - self.clashing);
        (1..=3 * self.runners_per_node as i32).map(|length| good.powi(length)).sum()
    }
}
