//! The report as one HTML page, with no script and nothing to load.

use minijinja::{Environment, context, value::Serde};
use starling_api::{Period, Report};

use super::tables;
use crate::show;

/// The chart's drawing area, as in the template's `viewBox`.
const WIDTH: f64 = 1000.0;
const HEIGHT: f64 = 220.0;

pub fn render(report: &Report) -> anyhow::Result<String> {
    let (status, timeline) = (&report.status, &report.timeline);
    let submitted: u32 = timeline.iter().map(|period| period.submitted).sum();
    let line = |count: fn(&Period) -> u32| {
        let (mut sum, mut points) = (0, format!("0,{HEIGHT}"));
        for (index, period) in timeline.iter().enumerate() {
            sum += count(period);
            let x = WIDTH * (index + 1) as f64 / timeline.len() as f64;
            points += &format!(" {x:.1},{:.1}", HEIGHT * (1.0 - f64::from(sum) / f64::from(submitted.max(1))));
        }
        points
    };
    let facts = context! {
        report => Serde(report),
        submitted,
        state => show::state(status),
        spend => show::spend(&status.spend),
        length => show::span(status.spend.seconds),
        submitted_line => line(|period| period.submitted),
        landed_line => line(|period| period.landed),
        tables => Serde(tables::of(report)),
        settings => serde_json::to_string_pretty(&report.made_with.settings)?,
    };
    // The name's ending turns escaping on.
    Ok(Environment::new().render_named_str("report.html", include_str!("page.html"), facts)?)
}
