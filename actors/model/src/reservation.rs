//! What a node's owner sets aside, in the annotation `node.koordinator.sh/reservation`.

use serde::Deserialize;

use crate::{Labels, Resources, json, names};

/// Above what any kernel supports, and small enough to count CPUs one by one.
const MOST_CPUS: usize = 16_384;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reservation {
    pub resources: Resources,
    /// False under the policy `ReservedCPUsOnly`, where the scheduler still hands out the whole allocatable.
    pub reduces_allocatable: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum ReservationError {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("reservedCPUs {0:?} is not a CPU list such as 0-3,8")]
    CpuList(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Annotation {
    resources: Resources,
    #[serde(rename = "reservedCPUs")]
    reserved_cpus: String,
    apply_policy: String,
}

impl Reservation {
    /// Empty where the node has no such annotation.
    pub fn of(annotations: &Labels) -> Result<Self, ReservationError> {
        let Some(text) = annotations.get(names::RESERVATION_ANNOTATION).filter(|text| !text.is_empty()) else {
            return Ok(Self::default());
        };
        let Annotation { mut resources, reserved_cpus, apply_policy } = json::from_str(text)?;
        resources.retain(|_, amount| amount >= 0);
        if !reserved_cpus.is_empty() {
            let count = count_cpus(&reserved_cpus).ok_or(ReservationError::CpuList(reserved_cpus))?;
            resources.set(names::CPU, count * 1000);
        }
        Ok(Self { resources, reduces_allocatable: matches!(apply_policy.as_str(), "" | "Default") })
    }
}

/// The number of distinct CPUs in a Linux CPU list.
fn count_cpus(list: &str) -> Option<i64> {
    let mut named = vec![false; MOST_CPUS];
    for range in list.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        // A reversed range is empty, as in Koordinator; refusing it would also lend the reserved memory.
        if first <= last {
            named.get_mut(first..=last)?.fill(true);
        }
    }
    Some(named.into_iter().map(i64::from).sum())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn read(text: &str) -> Result<Reservation, ReservationError> {
        Reservation::of(&[(names::RESERVATION_ANNOTATION, text)].into_iter().collect())
    }

    #[test]
    fn a_cpu_list_overrides_the_cpu_amount_in_any_letter_case() {
        let reservation = read(r#"{"Resources": {"cpu": 9, "memory": "1Ki"}, "reservedCpus": "0-3,2,8"}"#).unwrap();
        assert_eq!(reservation.resources, [("cpu", 5000), ("memory", 1024)].into_iter().collect());
    }

    #[test]
    fn a_reversed_range_and_a_negative_amount_reserve_nothing_and_spoil_nothing() {
        let reservation = read(r#"{"resources": {"memory": 5, "pods": -9}, "reservedCPUs": "3-1"}"#).unwrap();
        assert_eq!(reservation.resources, [("cpu", 0), ("memory", 5)].into_iter().collect());
    }

    #[test]
    fn a_bad_cpu_list_is_named() {
        assert!(read(r#"{"reservedCPUs": "0-99999999"}"#).unwrap_err().to_string().contains("0-99999999"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_cpu_list_is_counted_or_refused(list in "([0-9]{0,21}[-,]?){0,6}") {
            prop_assert!(count_cpus(&list).is_none_or(|count| count <= MOST_CPUS as i64));
        }
    }
}
