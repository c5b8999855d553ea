//! A chart as inline SVG. The plot stretches to any width, and its text keeps its size.

use headroom_model::Timestamp;
use jiff::SignedDuration;

/// The plot's height in pixels, and the room above it.
const HEIGHT: f64 = 200.0;
const TOP: f64 = 8.0;
/// The plot's own coordinates run from 0 to this.
const SCALE: f64 = 1000.0;
const STRIP_HEIGHT: f64 = 12.0;
const MAX_TIME_TICKS: i64 = 7;
const HOUR: i64 = 3600;
const DAY: i64 = 24 * HOUR;
/// In seconds.
const TIME_STEPS: [i64; 19] = [
    1,
    2,
    5,
    15,
    30,
    60,
    120,
    300,
    900,
    1800,
    HOUR,
    2 * HOUR,
    4 * HOUR,
    12 * HOUR,
    DAY,
    2 * DAY,
    7 * DAY,
    28 * DAY,
    91 * DAY,
];

/// A position on the x axis, from 0 to 1, and its label's one or two lines.
pub type Tick = (f64, String, String);

/// An x is from 0 to 1, and a y is a value. Each shape takes its style from a CSS class.
pub struct Chart {
    step: f64,
    top: f64,
    paths: String,
    marks: String,
    strips: f64,
}

impl Chart {
    pub fn new(highest: f64) -> Self {
        let step = round_step(highest / 5.0);
        let top = step * ((highest / step).floor() + 1.0);
        Self { step, top, paths: String::new(), marks: String::new(), strips: 0.0 }
    }

    /// From 0 at the top to 1 at the bottom.
    fn depth(&self, y: f64) -> f64 {
        1.0 - (y / self.top).clamp(0.0, 1.0)
    }

    fn points(&self, points: impl IntoIterator<Item = (f64, f64)>) -> String {
        let point = |(x, y)| format!("{:.0},{:.0} ", x * SCALE, self.depth(y) * SCALE);
        points.into_iter().map(point).collect()
    }

    pub fn line(&mut self, class: &str, points: impl IntoIterator<Item = (f64, f64)>) {
        self.paths += &format!("<polyline class=\"{class}\" points=\"{}\"/>\n", self.points(points));
    }

    /// Fills between a lower and an upper value at each x.
    pub fn band(&mut self, class: &str, points: &[(f64, f64, f64)]) {
        let (upper, lower) = (points.iter().map(|it| (it.0, it.2)), points.iter().rev().map(|it| (it.0, it.1)));
        self.paths += &format!("<polygon class=\"{class}\" points=\"{}\"/>\n", self.points(upper.chain(lower)));
    }

    pub fn mark(&mut self, class: &str, symbol: char, x: f64, y: f64) {
        let (x, y) = (x * 100.0, TOP + self.depth(y) * HEIGHT);
        self.marks += &format!("<text class=\"mark {class}\" x=\"{x:.1}%\" y=\"{y:.1}\">{symbol}</text>\n");
    }

    /// Adds a row under the plot. Overruns are spans with an intensity from 0 to 1, and withdrawals are points.
    pub fn strip(&mut self, label: &str, overruns: impl Iterator<Item = ([f64; 2], f64)>, withdrawals: &[f64]) {
        let y = TOP + HEIGHT + 4.0 + self.strips * (STRIP_HEIGHT + 3.0);
        let rect = |class: &str, [from, to]: [f64; 2], opacity: f64| {
            let place = format!("x=\"{:.2}%\" y=\"{y}\" width=\"{:.2}%\"", from * 100.0, (to - from) * 100.0);
            format!("<rect class=\"{class}\" {place} height=\"{STRIP_HEIGHT}\" opacity=\"{opacity}\"/>")
        };
        self.marks += &rect("strip", [0.0, 1.0], 1.0);
        // Neighbours of the same shade are drawn as one.
        let shades = Vec::from_iter(overruns.map(|(span, intensity)| (span, (intensity.min(1.0) * 4.0).ceil() / 4.0)));
        for run in shades.chunk_by(|a, b| a.1 == b.1).filter(|run| run[0].1 > 0.0) {
            self.marks += &rect("overrun", [run[0].0[0], run[run.len() - 1].0[1]], run[0].1);
        }
        let mut places = Vec::from_iter(withdrawals.iter().map(|x| (x * 200.0).round() / 2.0));
        places.dedup();
        for x in places {
            self.marks += &format!("<text class=\"withdrawal\" x=\"{x}%\" y=\"{}\">▼</text>", y + 10.0);
        }
        self.marks += &format!("\n<text class=\"y small\" x=\"-6\" y=\"{}\">{label}</text>\n", y + 10.0);
        self.strips += 1.0;
    }

    /// `title` and the ticks are the program's own text, and are not escaped.
    pub fn finish(self, title: &str, y_suffix: &str, ticks: &[Tick]) -> String {
        let bottom = TOP + HEIGHT + self.strips * (STRIP_HEIGHT + 3.0);
        let mut axes = String::new();
        for line in 0..=(self.top / self.step).round() as u32 {
            let level = self.step * f64::from(line);
            let y = TOP + self.depth(level) * HEIGHT;
            axes += &format!("<line x2=\"100%\" y1=\"{y:.1}\" y2=\"{y:.1}\"/>");
            axes += &format!("<text class=\"y\" x=\"-9\" y=\"{:.1}\">{}{y_suffix}</text>\n", y + 4.0, short(level));
        }
        for (x, first, second) in ticks {
            let x = format!("{:.1}%", x * 100.0);
            axes += &format!("<line x1=\"{x}\" x2=\"{x}\" y1=\"{TOP}\" y2=\"{}\"/>", bottom + 5.0);
            axes += &format!(
                "<text x=\"{x}\" y=\"{}\">{first}<tspan x=\"{x}\" dy=\"14\">{second}</tspan></text>\n",
                bottom + 18.0
            );
        }
        let (height, paths, marks) = (bottom + 36.0, self.paths, self.marks);
        format!(
            "<figure><figcaption>{title}</figcaption><div>\n<svg height=\"{height}\" role=\"img\" aria-label=\"{title}\">\n{axes}\
             <svg y=\"{TOP}\" height=\"{HEIGHT}\" viewBox=\"0 0 {SCALE} {SCALE}\" preserveAspectRatio=\"none\">\n{paths}</svg>\n\
             {marks}</svg></div></figure>\n"
        )
    }
}

/// The least of 0.01, 0.02, 0.05, 0.1 and so on that is at least `wanted`.
pub fn round_step(wanted: f64) -> f64 {
    let power = 10f64.powf(wanted.max(0.01).log10().floor());
    [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= wanted).unwrap_or(10.0 * power)
}

pub fn short(number: f64) -> String {
    match number {
        1e6.. => format!("{}M", number / 1e6),
        1e4.. => format!("{}k", number / 1e3),
        _ => ((number * 1000.0).round() / 1000.0).to_string(),
    }
}

/// Round times, in UTC. The date stands under the first tick of each day.
pub fn time_ticks(start: Timestamp, end: Timestamp) -> Vec<Tick> {
    let length = end.duration_since(start);
    let step = TIME_STEPS.into_iter().find(|step| length.as_secs() / step <= MAX_TIME_TICKS).unwrap_or(366 * DAY);
    let (pattern, below) = match step {
        ..60 => (":%S", "%H:%M"),
        DAY.. => ("%a %-d", "%b"),
        _ => ("%H:%M", "%-d %b"),
    };
    let (first, mut last_shown) = ((-start.as_millisecond()).rem_euclid(step * 1000), String::new());
    let tick = |at: i64| {
        let time = start.checked_add(SignedDuration::from_millis(at)).ok().filter(|time| *time <= end)?;
        let below = time.strftime(below).to_string();
        let below = if std::mem::replace(&mut last_shown, below.clone()) == below { String::new() } else { below };
        Some((at as f64 / length.as_millis().max(1) as f64, time.strftime(pattern).to_string(), below))
    };
    (first..).step_by(step as usize * 1000).map_while(tick).collect()
}
