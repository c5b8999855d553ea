//! Comparing what a case wants with what was observed.

use std::collections::BTreeSet;

use serde_json::Value;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Extent {
    Whole,
    /// Fields that are left out are free, and a null means absent.
    Part,
}

/// `at` is the object's key, then the fields that lead here, with spaces between.
pub fn differences(want: &Value, got: &Value, extent: Extent, at: &str) -> Vec<String> {
    match (want, got) {
        (Value::Object(wanted), Value::Object(present)) => {
            let fields: BTreeSet<_> = wanted.keys().chain(present.keys().filter(|_| extent == Extent::Whole)).collect();
            let of_field = |field: &String| differences(&want[field], &got[field], extent, &format!("{at} {field}"));
            fields.into_iter().flat_map(of_field).collect()
        }
        (Value::Array(wanted), Value::Array(present)) if wanted.len() == present.len() => {
            let of_item = |index: usize| differences(&want[index], &got[index], extent, &format!("{at} {index}"));
            (0..wanted.len()).flat_map(of_item).collect()
        }
        // JSON has one kind of number, so 2 is 2.0.
        (Value::Number(a), Value::Number(b)) if (a.is_f64() || b.is_f64()) && a.as_f64() == b.as_f64() => vec![],
        _ if want == got || (extent == Extent::Whole && is_close(want, got, at)) => vec![],
        _ => vec![format!("{at}: want {:.200}, got {:.200}", want.to_string(), got.to_string())],
    }
}

/// Koordinator rounds each fair share by itself and keeps fractions of a unit in NUMA zones, so the amounts recorded
/// from it are only good to a few millicores or bytes there.
fn is_close(want: &Value, got: &Value, at: &str) -> bool {
    let slack = if at.rsplit(' ').nth(1) == Some("runtime") {
        8
    } else if at.starts_with("NodeResourceTopology/") && at.contains("/batch-") {
        32
    } else {
        return false;
    };
    let units = |value: &Value| if value.is_null() { Some(0) } else { value.as_i64() };
    units(want).zip(units(got)).is_some_and(|(want, got)| want.abs_diff(got) <= slack)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_extra_field_matters_only_to_a_whole_expectation() {
        let (want, got) = (json!({"a": 2.0}), json!({"a": 2, "b": 1}));
        assert_eq!(differences(&want, &got, Extent::Whole, "K"), ["K b: want null, got 1"]);
        assert!(differences(&want, &got, Extent::Part, "K").is_empty());
        assert_eq!(differences(&json!({"b": null}), &got, Extent::Part, "K").len(), 1);
    }

    #[test]
    fn an_absent_object_meets_no_expectation_but_absence() {
        assert_eq!(differences(&json!({}), &Value::Null, Extent::Part, "K"), ["K: want {}, got null"]);
    }

    #[test]
    fn only_recorded_shares_and_zone_amounts_have_slack() {
        let differ = |field: &str, got: i64, extent| {
            !differences(&json!({field: {"cpu": 100}}), &json!({field: {"cpu": got}}), extent, "K").is_empty()
        };
        assert!(!differ("runtime", 108, Extent::Whole));
        assert!(differ("runtime", 109, Extent::Whole));
        assert!(differ("runtime", 101, Extent::Part));
        assert!(differ("used", 101, Extent::Whole));
    }
}
