//! Formats amounts, durations and tables for the terminal.

use std::{
    io::{self, Write},
    path::Path,
    time::Duration,
};

use comfy_table::{CellAlignment, Table, presets::NOTHING};
use headroom_model::{Timestamp, escaped, names, settings::Rule};
use headroom_node_resource::State;
use headroom_risk::PerResource;

pub const GIB: f64 = (1u64 << 30) as f64;

/// A core in millicores, and a GiB in bytes.
pub const UNIT_SIZES: PerResource<f64> = PerResource { cpu: 1000.0, memory: GIB };

pub fn percent(percent: f64) -> String {
    format!("{percent:.2}%")
}

pub fn change(before: f64, after: f64) -> String {
    match before {
        _ if before == after => "same".into(),
        0.0 => "new".into(),
        _ => format!("{:+.1}%", (after / before - 1.0) * 100.0),
    }
}

pub fn file_name(path: &Path) -> String {
    if path == Path::new("-") {
        return "standard input".into();
    }
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into()
}

pub fn cores(millis: i64) -> String {
    format!("{:.1}", millis as f64 / 1000.0)
}

pub fn gibibytes(bytes: i64) -> String {
    format!("{:.1}Gi", bytes as f64 / GIB)
}

/// CPU in cores, to the millicore; bytes in Gi, to a thousandth; anything else as it is.
pub fn amount(resource: &str, amount: Option<i64>) -> String {
    let Some(amount) = amount else { return "-".into() };
    let trimmed = |value: f64| format!("{value:.3}").trim_end_matches('0').trim_end_matches('.').to_owned();
    match resource {
        names::CPU | names::BATCH_CPU | names::MID_CPU => trimmed(amount as f64 / 1000.0),
        _ if names::is_in_bytes(resource) && amount.unsigned_abs() >= 1 << 20 => trimmed(amount as f64 / GIB) + "Gi",
        _ => amount.to_string(),
    }
}

pub fn state(state: State, reported: Option<Timestamp>, now: Timestamp) -> String {
    match (state, reported) {
        (State::Lending, _) => "lending".into(),
        (State::StaleReport, Some(time)) => format!("silent for {}m", now.duration_since(time).as_mins()),
        (State::NoReport | State::StaleReport, _) => "no report".into(),
        (State::AwaitingUsage, _) => "no usage reported".into(),
        (State::Disabled, _) => "colocation off".into(),
        (State::Frozen, _) => "settings broken".into(),
    }
}

pub fn rule(rule: &Rule) -> String {
    if rule.name.is_empty() { rule.path.clone() } else { rule.name.clone() }
}

/// A quota's name, indented by its depth below the root.
pub fn indented(name: &str, depth: usize) -> String {
    /// Deeper levels are shown at this one, so that a chain of thousands stays readable.
    const DEEPEST: usize = 16;
    "  ".repeat(depth.saturating_sub(1).min(DEEPEST)) + name
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// In whole seconds, and zero if `to` comes first.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    let duration = Duration::from_secs(to.duration_since(from).as_secs().try_into().unwrap_or(0));
    // humantime would count in months of 30.44 days.
    let (days, rest) = (duration.as_secs() / 86_400, Duration::from_secs(duration.as_secs() % 86_400));
    match (days, humantime::format_duration(rest)) {
        (0, rest) => rest.to_string(),
        _ if rest.is_zero() => format!("{days}d"),
        (_, rest) => format!("{days}d {rest}"),
    }
}

/// Prints a blank line and a table with an upper-case header, or nothing if there are no rows. The first `names`
/// columns are aligned left, and the rest right.
pub fn table(
    out: &mut dyn Write,
    header: &[&str],
    names: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header.iter().map(|title| title.to_uppercase()));
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| escaped(cell)).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < names { CellAlignment::Left } else { CellAlignment::Right });
    }
    if table.is_empty() { Ok(()) } else { writeln!(out, "\n{}", table.trim_fmt()) }
}

/// A table that both the terminal and a page show. Its first column is text.
pub struct Rows {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl Rows {
    pub fn new(header: &[&str], rows: Vec<Vec<String>>) -> Self {
        Self { header: header.iter().map(|title| title.to_string()).collect(), rows }
    }

    pub fn print(self, out: &mut dyn Write) -> io::Result<()> {
        table(out, &Vec::from_iter(self.header.iter().map(String::as_str)), 1, self.rows)
    }
}
