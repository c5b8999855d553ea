//! How siblings divide one resource.

use std::cmp::Reverse;

use crate::sums::narrow;

/// One quota's inputs to a division. No amount is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Demand {
    /// Already capped at max.
    pub request: i64,
    pub min: i64,
    pub max: i64,
    /// Zero without the gate `ElasticQuotaGuaranteeUsage`.
    pub guaranteed: i64,
    pub weight: i64,
    pub lends: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Share {
    /// Its min, less in proportion where the mins add up to more than the pool.
    pub scaled_min: i64,
    /// What it has before the first round.
    pub start: i64,
    pub total: i64,
}

/// One distribution by weight. What a quota is offered beyond its request is distributed again in the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    pub distributed: i64,
    pub weight_sum: i128,
    pub grants: Vec<Grant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// The index of its demand.
    pub sibling: usize,
    pub offered: i64,
    pub taken: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Division {
    pub min_sum: i128,
    /// In the order of the demands.
    pub shares: Vec<Share>,
    pub rounds: Vec<Round>,
}

/// Divides `pool` among `demands`, which come in order of name: that breaks ties.
///
/// `None` is a resource that no node offers. Nothing is distributed, but the mins still apply, as they do in koord-scheduler.
pub fn divide(pool: Option<i64>, demands: &[Demand]) -> Division {
    // A min above max is a mistake, which must not shrink the siblings' mins as well.
    let min_of = |demand: &Demand| demand.min.min(demand.max);
    let min_sum: i128 = demands.iter().map(|demand| i128::from(min_of(demand))).sum();
    let too_small = pool.map(i128::from).filter(|pool| *pool < min_sum);
    let start = |demand: &Demand| {
        let scaled_min = too_small.map_or(min_of(demand), |pool| narrow(pool * i128::from(min_of(demand)) / min_sum));
        let entitled = scaled_min.max(demand.guaranteed);
        let start = if demand.lends { entitled.min(demand.request) } else { entitled };
        Share { scaled_min, start, total: start }
    };
    let mut shares: Vec<Share> = demands.iter().map(start).collect();

    let started: i128 = shares.iter().map(|share| i128::from(share.start)).sum();
    let mut left = narrow(i128::from(pool.unwrap_or(0)) - started);
    let mut unsatisfied: Vec<usize> = (0..demands.len()).filter(|at| demands[*at].weight > 0).collect();
    let mut rounds = Vec::new();
    loop {
        unsatisfied.retain(|at| shares[*at].total < demands[*at].request);
        if left == 0 || unsatisfied.is_empty() {
            return Division { min_sum, shares, rounds };
        }
        let mut round = distribute(left, &unsatisfied, demands);
        for grant in &mut round.grants {
            let share = &mut shares[grant.sibling];
            grant.taken = grant.offered.min(demands[grant.sibling].request - share.total);
            share.total += grant.taken;
            left -= grant.taken;
        }
        rounds.push(round);
    }
}

/// Offers exactly `amount`: each its proportion rounded down, and the odd units to the largest remainders.
fn distribute(amount: i64, siblings: &[usize], demands: &[Demand]) -> Round {
    let weight_sum: i128 = siblings.iter().map(|at| i128::from(demands[*at].weight)).sum();
    let (mut grants, mut remainders, mut odd) = (Vec::new(), Vec::new(), amount);
    for (position, &sibling) in siblings.iter().enumerate() {
        let product = i128::from(amount) * i128::from(demands[sibling].weight);
        let offered = narrow(product / weight_sum);
        odd -= offered;
        grants.push(Grant { sibling, offered, taken: 0 });
        remainders.push((Reverse(product % weight_sum), position));
    }
    // Each remainder is less than one unit, so there are fewer odd units than siblings.
    let (largest, ..) = remainders.select_nth_unstable(odd as usize);
    largest.iter().for_each(|(_, position)| grants[*position].offered += 1);
    Round { distributed: amount, weight_sum, grants }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(request: i64, min: i64, weight: i64) -> Demand {
        Demand { request, min, max: i64::MAX, guaranteed: 0, weight, lends: true }
    }

    fn totals(pool: i64, demands: &[Demand]) -> Vec<i64> {
        divide(Some(pool), demands).shares.iter().map(|share| share.total).collect()
    }

    #[test]
    fn the_odd_unit_goes_to_the_largest_remainder_and_then_to_the_first_by_name() {
        assert_eq!(totals(4, &[demand(4, 0, 3), demand(4, 0, 3), demand(4, 0, 4)]), [1, 1, 2]);
        assert_eq!(totals(4, &[demand(4, 0, 1); 3]), [2, 1, 1]);
    }

    #[test]
    fn what_one_quota_does_not_need_is_dealt_again() {
        let division = divide(Some(90), &[demand(10, 0, 1), demand(100, 0, 1), demand(100, 0, 1)]);
        assert_eq!(division.rounds.iter().map(|round| round.distributed).collect::<Vec<_>>(), [90, 20]);
        assert_eq!(division.shares.iter().map(|share| share.total).collect::<Vec<_>>(), [10, 40, 40]);
    }

    #[test]
    fn an_idle_min_is_lent_unless_the_quota_keeps_it() {
        assert_eq!(totals(100, &[demand(0, 60, 1), demand(100, 10, 1)]), [0, 100]);
        assert_eq!(totals(100, &[Demand { lends: false, ..demand(0, 60, 1) }, demand(100, 10, 1)]), [60, 40]);
    }

    #[test]
    fn mins_shrink_in_proportion_where_the_pool_is_too_small() {
        assert_eq!(totals(50, &[demand(100, 75, 0), demand(100, 25, 0)]), [37, 12]);
    }

    #[test]
    fn a_min_above_max_takes_nothing_from_the_siblings_mins() {
        assert_eq!(totals(100, &[Demand { max: 10, ..demand(10, i64::MAX, 0) }, demand(100, 60, 0)]), [10, 60]);
    }

    #[test]
    fn a_min_stands_for_a_resource_that_no_node_offers() {
        assert_eq!(divide(None, &[demand(8, 4, 1)]).shares[0].total, 4);
        assert_eq!(totals(0, &[demand(8, 4, 1)]), [0]);
    }

    #[test]
    fn shares_add_up_exactly_and_none_passes_its_max() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let scale = random.choice([4, 1000, 1 << 45, i64::MAX]).unwrap();
            let demands: Vec<Demand> = (0..random.usize(1..12))
                .map(|_| {
                    let [request, min, max] = [(); 3].map(|()| random.i64(0..=scale));
                    let (weight, lends) = (random.i64(1..=scale), random.bool());
                    Demand { request: request.min(max), min: min / 4, max, guaranteed: 0, weight, lends }
                })
                .collect();
            let pool = random.i64(0..=scale).saturating_mul(random.i64(1..4));
            let Division { shares, rounds, .. } = divide(Some(pool), &demands);

            let wanted = demands.iter().zip(&shares).map(|(demand, share)| i128::from(demand.request.max(share.start)));
            let given = shares.iter().map(|share| i128::from(share.total));
            assert_eq!(given.sum::<i128>(), wanted.sum::<i128>().min(pool.into()), "{pool} {demands:?}");
            for (at, (demand, share)) in demands.iter().zip(&shares).enumerate() {
                assert!(
                    (share.scaled_min.min(demand.request)..=demand.max).contains(&share.total),
                    "{pool} {demands:?}"
                );
                let grants = rounds.iter().flat_map(|round| &round.grants).filter(|grant| grant.sibling == at);
                assert_eq!(share.start + grants.map(|grant| grant.taken).sum::<i64>(), share.total);
            }
        }
    }
}
