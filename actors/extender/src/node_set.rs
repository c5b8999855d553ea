//! A set of nodes, as one bit for each of the cache's node ids.

#[derive(Clone, Default)]
pub struct NodeSet(Vec<u64>);

impl NodeSet {
    pub fn insert(&mut self, id: usize) {
        self.0.resize(self.0.len().max(id / 64 + 1), 0);
        self.0[id / 64] |= 1 << (id % 64);
    }

    pub fn add_all(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
    }

    pub fn contains(&self, id: usize) -> bool {
        self.0.get(id / 64).is_some_and(|word| word >> (id % 64) & 1 == 1)
    }
}

impl FromIterator<usize> for NodeSet {
    fn from_iter<I: IntoIterator<Item = usize>>(ids: I) -> Self {
        let mut set = Self::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}
