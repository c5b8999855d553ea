//! One chart as inline SVG: a stepped line for each run, over the replay's time.

use std::fmt::{self, Write};

use headroom_model::Timestamp;
use jiff::SignedDuration;

use super::{backtest::Backtest, timeline::Sample};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 220.0;
const LEFT: f64 = 52.0;
const RIGHT: f64 = WIDTH - 22.0;
const TOP: f64 = 10.0;
const BOTTOM: f64 = HEIGHT - 26.0;
const MAX_TIME_TICKS: i64 = 6;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// In seconds.
const TIME_STEPS: [i64; 17] =
    [1, 5, 15, 30, 60, 120, 300, 600, 1800, HOUR, 2 * HOUR, 4 * HOUR, 12 * HOUR, DAY, 7 * DAY, 28 * DAY, 91 * DAY];

pub fn write(out: &mut String, backtest: &Backtest, title: &str, value: impl Fn(&Sample) -> f64) -> fmt::Result {
    let highest = backtest.runs().flat_map(|(_, run)| &run.samples).map(&value).fold(0.0, f64::max);
    let step = round_step(highest / 4.0);
    let lines = (highest / step).floor() as u32 + 1;
    let length = backtest.end.duration_since(backtest.start).as_millis().max(1) as f64;
    let x = |at: i64| LEFT + (RIGHT - LEFT) * (at as f64 / length).min(1.0);
    let y = |value: f64| BOTTOM - (BOTTOM - TOP) * value.max(0.0) / (step * f64::from(lines));

    writeln!(out, "<figure><figcaption>{title}</figcaption>")?;
    writeln!(out, r#"<svg viewBox="0 0 {WIDTH} {HEIGHT}" role="img" aria-label="{title}">"#)?;
    for level in (0..=lines).map(|line| step * f64::from(line)) {
        let (y, label) = (y(level), short(level));
        write!(out, r#"<path class="grid" d="M{LEFT} {y:.1}H{RIGHT}"/>"#)?;
        writeln!(out, r#"<text x="{}" y="{:.1}" text-anchor="end">{label}</text>"#, LEFT - 8.0, y + 4.0)?;
    }
    for (at, label) in time_ticks(backtest.start, backtest.end) {
        write!(out, r#"<path class="grid" d="M{:.1} {BOTTOM}v5"/>"#, x(at))?;
        writeln!(out, r#"<text x="{:.1}" y="{}" text-anchor="middle">{label}</text>"#, x(at), HEIGHT - 6.0)?;
    }
    for (name, run) in backtest.runs() {
        let mut level = run.samples.first().filter(|first| first.at == 0).map_or(0.0, &value);
        write!(out, r#"<path class="{name}" d="M{LEFT} {:.1}"#, y(level))?;
        for sample in &run.samples {
            if std::mem::replace(&mut level, value(sample)) != level {
                write!(out, "H{:.1}V{:.1}", x(sample.at), y(level))?;
            }
        }
        writeln!(out, r#"H{RIGHT}"/>"#)?;
    }
    writeln!(out, "</svg></figure>")
}

/// The least of 1, 2, 5, 10, 20 and so on that is at least `wanted`.
fn round_step(wanted: f64) -> f64 {
    let power = 10f64.powf(wanted.max(1.0).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= wanted).unwrap_or(10.0 * power)
}

fn short(number: f64) -> String {
    match number {
        1e6.. => format!("{}M", number / 1e6),
        1e4.. => format!("{}k", number / 1e3),
        _ => number.to_string(),
    }
}

/// Round times of day, with their milliseconds from the start.
fn time_ticks(start: Timestamp, end: Timestamp) -> impl Iterator<Item = (i64, String)> {
    let seconds = end.duration_since(start).as_secs();
    let step = TIME_STEPS.into_iter().find(|step| seconds / step <= MAX_TIME_TICKS).unwrap_or(seconds);
    let pattern = match step {
        ..60 => "%H:%M:%S",
        DAY.. => "%b %-d",
        _ => "%H:%M",
    };
    let first = (-start.as_millisecond()).rem_euclid(step * 1000);
    (first..).step_by(step as usize * 1000).map_while(move |at| {
        let time = start.checked_add(SignedDuration::from_millis(at)).ok().filter(|time| *time <= end)?;
        Some((at, time.strftime(pattern).to_string()))
    })
}
