//! A run's report, and its whole history.

use starling_api as api;
use starling_core::{history::Counts, limits::HOUR, *};

use crate::{Node, Result, internal, replica::View, site::Charter};

pub(super) fn seconds(time: Millis) -> f64 {
    time as f64 / 1e3
}

fn period(from: Millis, counts: &Counts) -> api::Period {
    let Counts { submitted, landed, returned, waited, spent } = *counts;
    api::Period {
        seconds: seconds(from),
        submitted,
        landed,
        returned,
        wait_seconds: (landed > 0).then(|| seconds(waited) / f64::from(landed)),
        tokens: spent.tokens,
        dollars: spent.micro_dollars as f64 / 1e6,
    }
}

pub(super) fn timeline(history: &History) -> Vec<api::Period> {
    let tally = &history.tally;
    (0..).zip(&tally.timeline).map(|(index, counts)| period(index * tally.period(), counts)).collect()
}

fn landings(history: &History) -> Vec<api::Landing> {
    let landing = |id: &ChangeId| {
        let log = &history.changes.all()[id.index()];
        let Some((at, Fate::Landed { commit, .. })) = &log.end else { return None };
        Some(api::Landing {
            seconds: seconds(*at),
            change: id.0,
            author: log.author.to_string(),
            summary: log.work.summary.clone(),
            commit: commit.to_string(),
            wait_seconds: seconds(at - log.submitted_at),
            removes_tests: log.work.removes_tests.clone(),
        })
    };
    history.changes.landed.iter().filter_map(landing).collect()
}

fn report(status: api::Status, View { run, history, .. }: View) -> serde_json::Result<api::Report> {
    let Charter { settings, prompts, version, .. } = serde_json::from_str(&run.spec.settings)?;
    let tally = &history.tally;
    let hours = (0..).zip(&tally.hours).map(|(index, hour)| api::Hour {
        period: period(index * HOUR, &hour.counts),
        active: hour.active.len(),
        ratio: (hour.counts.submitted > 0).then(|| f64::from(hour.counts.landed) / f64::from(hour.counts.submitted)),
    });
    let reviews = tally.reviews.iter().map(|((reviewer, author), count)| api::Reviews {
        reviewer: reviewer.to_string(),
        author: author.to_string(),
        count: *count,
    });
    let intervention = |(at, what): &(Millis, String)| api::Intervention { seconds: seconds(*at), what: what.clone() };
    Ok(api::Report {
        status,
        hours: hours.collect(),
        timeline: timeline(history),
        landings: landings(history),
        returns: tally.returns.iter().map(|(reason, count)| ((*reason).to_owned(), *count)).collect(),
        notes_by_type: NoteKind::ALL.iter().map(|kind| kind.name().to_owned()).zip(tally.notes).collect(),
        direct_messages: tally.direct_messages,
        channel_posts: tally.channel_posts,
        reviews: reviews.collect(),
        restarts: tally.restarts.iter().map(|(name, count)| (name.to_string(), *count)).collect(),
        interventions: tally.interventions.iter().map(intervention).collect(),
        made_with: api::MadeWith { version, prompts, settings: serde_json::to_value(settings)? },
    })
}

impl Node {
    pub async fn report(&self, run: &str) -> Result<api::Report> {
        let status = self.status(run).await?;
        self.view(run, |view| report(status, view))?.map_err(internal)
    }

    /// The stored events from this position on.
    pub fn events(&self, run: &str, from: usize) -> Result<api::Events> {
        let records: Vec<Record> =
            self.view(run, |view| view.journal.from(from).take(api::EVENTS_PER_STRETCH).collect())?;
        let records = records.iter().map(serde_json::to_value).collect::<Result<Vec<_>, _>>().map_err(internal)?;
        Ok(api::Events { next: from + records.len(), records })
    }
}
