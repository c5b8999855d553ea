//! How siblings divide one resource.

use std::cmp::Reverse;

use crate::sums::narrow;

/// What one quota brings to a division. No amount is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Bid {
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

/// One pass of dealing by weight. What a quota is dealt beyond its request is dealt again in the next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Round {
    pub dealt: i64,
    pub weight_sum: i128,
    pub hands: Vec<Hand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hand {
    /// The position of its bid.
    pub bidder: usize,
    pub offered: i64,
    pub taken: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Division {
    pub min_sum: i128,
    /// In the order of the bids.
    pub shares: Vec<Share>,
    pub rounds: Vec<Round>,
}

/// Divides `pool` among `bids`, which come in order of name: that settles ties.
///
/// `None` is a resource that no node offers. Nothing is dealt, but the mins stand, as they do in koord-scheduler.
pub fn divide(pool: Option<i64>, bids: &[Bid]) -> Division {
    // A min above max is a mistake, which must not shrink the siblings' mins as well.
    let min_of = |bid: &Bid| bid.min.min(bid.max);
    let min_sum: i128 = bids.iter().map(|bid| i128::from(min_of(bid))).sum();
    let too_small = pool.map(i128::from).filter(|pool| *pool < min_sum);
    let start = |bid: &Bid| {
        let scaled_min = too_small.map_or(min_of(bid), |pool| narrow(pool * i128::from(min_of(bid)) / min_sum));
        let entitled = scaled_min.max(bid.guaranteed);
        let start = if bid.lends { entitled.min(bid.request) } else { entitled };
        Share { scaled_min, start, total: start }
    };
    let mut shares: Vec<Share> = bids.iter().map(start).collect();

    let started: i128 = shares.iter().map(|share| i128::from(share.start)).sum();
    let mut left = narrow(i128::from(pool.unwrap_or(0)) - started);
    let mut hungry: Vec<usize> = (0..bids.len()).filter(|at| bids[*at].weight > 0).collect();
    let mut rounds = Vec::new();
    loop {
        hungry.retain(|at| shares[*at].total < bids[*at].request);
        if left == 0 || hungry.is_empty() {
            return Division { min_sum, shares, rounds };
        }
        let mut round = deal(left, &hungry, bids);
        for hand in &mut round.hands {
            let share = &mut shares[hand.bidder];
            hand.taken = hand.offered.min(bids[hand.bidder].request - share.total);
            share.total += hand.taken;
            left -= hand.taken;
        }
        rounds.push(round);
    }
}

/// Offers exactly `amount`: each its proportion rounded down, and the odd units to the largest remainders.
fn deal(amount: i64, bidders: &[usize], bids: &[Bid]) -> Round {
    let weight_sum: i128 = bidders.iter().map(|at| i128::from(bids[*at].weight)).sum();
    let (mut hands, mut remainders, mut odd) = (Vec::new(), Vec::new(), amount);
    for (position, &bidder) in bidders.iter().enumerate() {
        let product = i128::from(amount) * i128::from(bids[bidder].weight);
        let offered = narrow(product / weight_sum);
        odd -= offered;
        hands.push(Hand { bidder, offered, taken: 0 });
        remainders.push((Reverse(product % weight_sum), position));
    }
    // Each remainder is less than one unit, so there are fewer odd units than bidders.
    let (largest, ..) = remainders.select_nth_unstable(odd as usize);
    largest.iter().for_each(|(_, position)| hands[*position].offered += 1);
    Round { dealt: amount, weight_sum, hands }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bid(request: i64, min: i64, weight: i64) -> Bid {
        Bid { request, min, max: i64::MAX, guaranteed: 0, weight, lends: true }
    }

    fn totals(pool: i64, bids: &[Bid]) -> Vec<i64> {
        divide(Some(pool), bids).shares.iter().map(|share| share.total).collect()
    }

    #[test]
    fn the_odd_unit_goes_to_the_largest_remainder_and_then_to_the_first_by_name() {
        assert_eq!(totals(4, &[bid(4, 0, 3), bid(4, 0, 3), bid(4, 0, 4)]), [1, 1, 2]);
        assert_eq!(totals(4, &[bid(4, 0, 1); 3]), [2, 1, 1]);
    }

    #[test]
    fn what_one_quota_does_not_need_is_dealt_again() {
        let division = divide(Some(90), &[bid(10, 0, 1), bid(100, 0, 1), bid(100, 0, 1)]);
        assert_eq!(division.rounds.iter().map(|round| round.dealt).collect::<Vec<_>>(), [90, 20]);
        assert_eq!(division.shares.iter().map(|share| share.total).collect::<Vec<_>>(), [10, 40, 40]);
    }

    #[test]
    fn an_idle_min_is_lent_unless_the_quota_keeps_it() {
        assert_eq!(totals(100, &[bid(0, 60, 1), bid(100, 10, 1)]), [0, 100]);
        assert_eq!(totals(100, &[Bid { lends: false, ..bid(0, 60, 1) }, bid(100, 10, 1)]), [60, 40]);
    }

    #[test]
    fn mins_shrink_in_proportion_where_the_pool_is_too_small() {
        assert_eq!(totals(50, &[bid(100, 75, 0), bid(100, 25, 0)]), [37, 12]);
    }

    #[test]
    fn a_min_above_max_takes_nothing_from_the_siblings_mins() {
        assert_eq!(totals(100, &[Bid { max: 10, ..bid(10, i64::MAX, 0) }, bid(100, 60, 0)]), [10, 60]);
    }

    #[test]
    fn a_min_stands_for_a_resource_that_no_node_offers() {
        assert_eq!(divide(None, &[bid(8, 4, 1)]).shares[0].total, 4);
        assert_eq!(totals(0, &[bid(8, 4, 1)]), [0]);
    }

    #[test]
    fn shares_add_up_exactly_and_none_passes_its_max() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..5000 {
            let scale = random.choice([4, 1000, 1 << 45, i64::MAX]).unwrap();
            let bids: Vec<Bid> = (0..random.usize(1..12))
                .map(|_| {
                    let [request, min, max] = [(); 3].map(|()| random.i64(0..=scale));
                    let (weight, lends) = (random.i64(1..=scale), random.bool());
                    Bid { request: request.min(max), min: min / 4, max, guaranteed: 0, weight, lends }
                })
                .collect();
            let pool = random.i64(0..=scale).saturating_mul(random.i64(1..4));
            let Division { shares, rounds, .. } = divide(Some(pool), &bids);

            let wanted = bids.iter().zip(&shares).map(|(bid, share)| i128::from(bid.request.max(share.start)));
            let given = shares.iter().map(|share| i128::from(share.total));
            assert_eq!(given.sum::<i128>(), wanted.sum::<i128>().min(pool.into()), "{pool} {bids:?}");
            for (at, (bid, share)) in bids.iter().zip(&shares).enumerate() {
                assert!((share.scaled_min.min(bid.request)..=bid.max).contains(&share.total), "{pool} {bids:?}");
                let hands = rounds.iter().flat_map(|round| &round.hands).filter(|hand| hand.bidder == at);
                assert_eq!(share.start + hands.map(|hand| hand.taken).sum::<i64>(), share.total);
            }
        }
    }
}
