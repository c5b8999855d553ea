//! Reading a page of Prometheus metrics.

/// The text of one scrape.
#[derive(Debug, Clone)]
pub struct Metrics(pub String);

impl Metrics {
    /// The sum of the series called `name` that have all these labels, or `None` if there are none.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let wanted: Vec<_> = labels.iter().map(|(label, value)| format!(",{label}=\"{value}\"")).collect();
        let values = self.0.lines().filter_map(|line| {
            let (series, value) = line.rsplit_once(' ')?;
            let (metric, present) = series.split_once('{').unwrap_or((series, ""));
            let present = format!(",{present}");
            (metric == name && wanted.iter().all(|label| present.contains(label))).then(|| value.parse::<f64>().ok())?
        });
        values.reduce(|sum, value| sum + value)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_chosen_by_whole_names_and_labels() {
        let page = Metrics("# TYPE w counter\nw{kind=\"a\",r=\"ok\"} 2\nw{subkind=\"a\"} 4\nw_all 8\n".to_owned());
        assert_eq!(page.sum("w", &[]), Some(6.0));
        assert_eq!(page.sum("w", &[("kind", "a")]), Some(2.0));
        assert_eq!(page.sum("w", &[("kind", "b")]), None);
    }
}
