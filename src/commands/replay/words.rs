//! Amounts, times and tables as people read them.

use std::{
    io::{self, Write},
    time::Duration,
};

use comfy_table::{CellAlignment, Table, presets::NOTHING};
use headroom_model::{Timestamp, escaped};

pub const GIB: f64 = (1u64 << 30) as f64;

pub fn cores(millis: i64) -> String {
    format!("{:.1}", millis as f64 / 1000.0)
}

pub fn gibibytes(bytes: i64) -> String {
    format!("{:.1}Gi", bytes as f64 / GIB)
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// In whole seconds, and zero if `to` comes first.
pub fn span(from: Timestamp, to: Timestamp) -> String {
    humantime::format_duration(Duration::from_secs(to.duration_since(from).as_secs().try_into().unwrap_or(0)))
        .to_string()
}

/// The first `names` columns are text, and the rest are figures. A blank line comes first.
pub fn table(
    out: &mut dyn Write,
    header: &[&str],
    names: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> io::Result<()> {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header.to_vec());
    table.add_rows(rows.into_iter().map(|row| row.iter().map(|cell| escaped(cell)).collect::<Vec<_>>()));
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if index < names { CellAlignment::Left } else { CellAlignment::Right });
    }
    if table.is_empty() { Ok(()) } else { writeln!(out, "\n{}", table.trim_fmt()) }
}
