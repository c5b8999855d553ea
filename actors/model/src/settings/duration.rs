//! Durations in the spelling that Go stores, so that a NodeMetric which koord-manager wrote needs no rewriting.

/// `"90s"` becomes `"1m30s"`; `None` unless the text is a Go duration.
pub fn canonical(text: &str) -> Option<String> {
    // kube reads a text with no digits as zero, which Go refuses.
    let duration: kube::core::Duration = text.parse().ok().filter(|_| text.contains(|c: char| c.is_ascii_digit()))?;
    let nanos = std::time::Duration::from(duration).as_nanos();
    let sign = if duration.is_negative() && nanos > 0 { "-" } else { "" };
    const SECOND: u128 = 1_000_000_000;
    let (minutes, rest) = (nanos / (60 * SECOND), nanos % (60 * SECOND));
    let text = match nanos {
        0 => "0s".into(),
        1..1_000 => format!("{nanos}ns"),
        1_000..1_000_000 => decimal(nanos, 3) + "µs",
        1_000_000..SECOND => decimal(nanos, 6) + "ms",
        _ if minutes == 0 => decimal(rest, 9) + "s",
        _ if minutes < 60 => format!("{minutes}m{}s", decimal(rest, 9)),
        _ => format!("{}h{}m{}s", minutes / 60, minutes % 60, decimal(rest, 9)),
    };
    Some(format!("{sign}{text}"))
}

fn decimal(number: u128, places: u32) -> String {
    let unit = 10_u128.pow(places);
    let text = format!("{}.{:02$}", number / unit, number % unit, places as usize);
    text.trim_end_matches('0').trim_end_matches('.').into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_prints_every_unit_below_its_largest() {
        for (given, stored) in
            [("5m", "5m0s"), ("90s", "1m30s"), ("1.5h", "1h30m0s"), ("1500ms", "1.5s"), ("20ms", "20ms"), ("0", "0s")]
        {
            assert_eq!(canonical(given).as_deref(), Some(stored));
        }
        assert_eq!((canonical("5"), canonical("1d"), canonical("")), (None, None, None));
    }
}
