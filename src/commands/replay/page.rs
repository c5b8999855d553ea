//! A backtest as one HTML page, with no script and nothing to fetch.

use std::{
    fmt::{self, Write},
    path::Path,
};

use headroom_model::escaped;

use super::{
    backtest::{AMOUNTS, Backtest, Rows},
    chart,
};
use crate::commands::words::{GIB, span};
use headroom_input::Notes;

const STYLE: &str = include_str!("page.css");
/// For each of [`AMOUNTS`].
const UNITS: [(&str, f64); 4] = [("cores", 1000.0), ("GiB", GIB), ("cores", 1000.0), ("GiB", GIB)];

pub fn write(out: &mut String, backtest: &Backtest, file: &Path, with: Option<&Path>, notes: &Notes) -> fmt::Result {
    let name = |path: &Path| text(&path.file_name().unwrap_or(path.as_os_str()).to_string_lossy());
    let title = format!("{} of {}", if with.is_some() { "Backtest" } else { "Replay" }, name(file));
    let Backtest { start, end, .. } = *backtest;
    writeln!(
        out,
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{STYLE}</style>\n<h1>{title}</h1>"
    )?;
    let [from, to] = [start, end].map(|time| time.strftime("%Y-%m-%d %H:%M:%S"));
    writeln!(out, "<p class=\"aside\">{}, from {from} to {to} UTC</p>", span(start, end))?;
    if let Some(line) = notes.cut_off.as_ref().map(|cut| cut.line) {
        writeln!(out, "<p class=\"warning\">The input is cut off at line {line}, and the replay ends there.</p>")?;
    }
    write!(out, "<p class=\"legend\"><span class=\"recorded\">Recorded settings</span>")?;
    if let Some(with) = with {
        write!(out, " <span class=\"candidate\">Candidate: {}</span>", name(with))?;
    }

    writeln!(out, "</p>\n<main>")?;
    for (index, (amount, (unit, size))) in AMOUNTS.iter().zip(UNITS).enumerate() {
        let is_mid = index >= 2;
        if !is_mid || backtest.runs().flat_map(|(_, run)| &run.samples).any(|sample| sample.lent.0[index] != 0) {
            chart::write(out, backtest, &format!("{amount} lent, {unit}"), |sample| {
                sample.lent.0[index] as f64 / size
            })?;
        }
    }
    chart::write(out, backtest, "Withdrawals so far", |sample| sample.withdrawals as f64)?;
    chart::write(out, backtest, "Writes so far", |sample| sample.writes as f64)?;

    writeln!(out, "<section>")?;
    table(out, "Figures", &backtest.figures())?;
    writeln!(out, "</section>\n<section>")?;
    table(out, "Nodes that change most", &backtest.changed_node_rows())?;
    for (name, run) in backtest.runs() {
        let rows = run.first_withdrawals.iter().map(|withdrawal| {
            let [cpu, memory, ..] = withdrawal.lent.words();
            vec![withdrawal.node.to_string(), withdrawal.time.strftime("%b %-d %H:%M:%S").to_string(), cpu, memory]
        });
        let rows = Rows { header: vec!["Node", "Time", AMOUNTS[0], AMOUNTS[1]], rows: rows.collect() };
        let (shown, all) = (rows.rows.len() as u64, run.withdrawals);
        let part = if shown < all { format!(": the first {shown} of {all}") } else { String::new() };
        table(out, &format!("Withdrawals, {name} settings{part}"), &rows)?;
    }
    writeln!(
        out,
        "</section>\n</main>\n<p class=\"aside\">A withdrawal takes back what a node lends, because its agent has gone \
         silent or colocation is off for it. Pods and their usage are as recorded in every run. The lines of a long \
         replay are sampled; the figures are exact.</p>\n</html>"
    )
}

fn table(out: &mut String, caption: &str, Rows { header, rows }: &Rows) -> fmt::Result {
    if rows.is_empty() {
        return Ok(());
    }
    write!(out, "<table><caption>{caption}</caption>\n<tr>")?;
    header.iter().try_for_each(|title| write!(out, "<th>{title}"))?;
    for row in rows {
        write!(out, "\n<tr>")?;
        row.iter().try_for_each(|cell| write!(out, "<td>{}", text(cell)))?;
    }
    writeln!(out, "\n</table>")
}

/// Escapes text for an element's content. Users' text never goes into an attribute.
fn text(given: &str) -> String {
    escaped(given).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}
