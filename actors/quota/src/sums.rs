//! Running totals from which whatever was added can be taken again exactly.

use headroom_model::{Resources, Text};

/// Whether an amount is entering a total or leaving it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sign {
    Plus = 1,
    Minus = -1,
}

/// Pairs the two sides of a change with what each does to a total.
pub fn signed<T>(old: Option<T>, new: Option<T>) -> impl Iterator<Item = (Sign, T)> {
    old.map(|old| (Sign::Minus, old)).into_iter().chain(new.map(|new| (Sign::Plus, new)))
}

/// Amounts by resource name, sorted and never zero. They are twice as wide as an amount, because a saturated total
/// would stay wrong after the pod that saturated it had gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sums(Vec<(Text, i128)>);

impl Sums {
    fn position(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(candidate, _)| candidate.as_str().cmp(name))
    }

    pub fn get(&self, name: &str) -> i128 {
        self.position(name).map_or(0, |at| self.0[at].1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Text, i128)> {
        self.0.iter().map(|(name, sum)| (name, *sum))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn apply<'a>(&mut self, sign: Sign, amounts: impl Iterator<Item = (&'a Text, impl Into<i128>)>) {
        for (name, amount) in amounts {
            let amount = amount.into() * sign as i128;
            match self.position(name) {
                Ok(at) if self.0[at].1 == -amount => drop(self.0.remove(at)),
                Ok(at) => self.0[at].1 += amount,
                Err(_) if amount == 0 => {}
                Err(at) => {
                    // Most hold two names, and there are several for every quota.
                    self.0.reserve_exact(1);
                    self.0.insert(at, (name.clone(), amount));
                }
            }
        }
    }

    pub fn raise_to(&mut self, floor: &Resources) {
        for (name, least) in floor.iter() {
            self.apply(Sign::Plus, [(name, (i128::from(least) - self.get(name)).max(0))].into_iter());
        }
    }

    /// A resource that `ceiling` does not name has no limit.
    pub fn cap_at(&mut self, ceiling: &Resources) {
        for (name, most) in ceiling.iter() {
            self.apply(Sign::Minus, [(name, (self.get(name) - i128::from(most.max(0))).max(0))].into_iter());
        }
    }

    pub fn to_resources(&self) -> Resources {
        self.iter().map(|(name, sum)| (name.as_str(), narrow(sum))).collect()
    }
}

/// The nearest amount that is not negative.
pub fn narrow(sum: i128) -> i64 {
    sum.max(0).try_into().unwrap_or(i64::MAX)
}
