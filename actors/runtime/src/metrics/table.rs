//! A gauge with series for every object. They are printed as a scrape is sent, so they take no memory in between and
//! little meanwhile, and a deleted object's go with it. `prometheus` would build a dozen strings for each, all at once.

use std::fmt::Write;

/// `R` is the object that a row is made from.
pub struct Table<R, const LABELS: usize> {
    pub name: &'static str,
    pub help: &'static str,
    pub labels: [&'static str; LABELS],
    pub series: fn(&R, Series<LABELS>),
}

/// Takes one series' label values, and its value.
type Series<'a, const LABELS: usize> = &'a mut dyn FnMut([&str; LABELS], f64);

impl<R, const LABELS: usize> Table<R, LABELS> {
    /// In Prometheus' text format, a row at a time.
    pub(super) fn print(&self, rows: Vec<R>) -> impl Iterator<Item = String> {
        let Self { name, help, .. } = self;
        let mut rows = rows.into_iter().map(|row| self.print_row(&row)).filter(|text| !text.is_empty()).peekable();
        let heading = rows.peek().map(|_| format!("# HELP {name} {help}\n# TYPE {name} gauge\n"));
        heading.into_iter().chain(rows)
    }

    fn print_row(&self, row: &R) -> String {
        let mut text = String::new();
        (self.series)(row, &mut |values, amount| {
            text.push_str(self.name);
            for (at, (label, value)) in self.labels.into_iter().zip(values).enumerate() {
                text.extend([if at == 0 { "{" } else { "," }, label, "=\""]);
                value.chars().for_each(|letter| match letter {
                    '\\' | '"' => text.extend(['\\', letter]),
                    '\n' => text.push_str("\\n"),
                    _ => text.push(letter),
                });
                text.push('"');
            }
            writeln!(text, "}} {amount}").ok();
        });
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Metrics, Page};

    #[test]
    fn a_table_prints_what_a_gauge_would_whatever_its_labels_hold() {
        const TABLE: Table<(&str, f64), 2> = Table {
            name: "size",
            help: "How large.",
            labels: ["name", "unit"],
            series: |(name, size), series| series([name, "byte"], *size),
        };
        let rows = [("", 0.0), ("a\"} 1\nforged{b=\"", -0.5), ("c:\\é\t", i64::MAX as f64)];
        for rows in [&rows[..], &[]] {
            let (ours, library) = (Metrics::default(), Metrics::default());
            let gauge = library.gauge(Page::Main, TABLE.name, TABLE.help, &TABLE.labels);
            rows.iter().for_each(|(name, size)| gauge.with_label_values(&[name, "byte"]).set(*size));
            let rows = rows.to_vec();
            ours.table(Page::Main, &TABLE, move || rows.clone());
            assert_eq!(ours.render(Page::Main).unwrap(), library.render(Page::Main).unwrap());
            assert_eq!(ours.render(Page::Internal).unwrap(), "");
        }
    }
}
