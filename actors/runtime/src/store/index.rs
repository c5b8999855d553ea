//! Secondary indexes, such as pods by node.

use std::{any::Any, sync::Arc};

use ahash::HashMap;
use headroom_model::{Text, views::Pod};

use super::{Cached, Store, Update, untyped::AnyUpdate};

/// A field by which a store can be searched. The index is built on first use, and all readers share it.
pub struct Index<V> {
    name: &'static str,
    field: fn(&V) -> Option<&Text>,
}

impl Index<Pod> {
    pub const NODE: Self = Self { name: "node", field: |pod| pod.node.as_ref() };
    pub const QUOTA_LABEL: Self = Self { name: "quota label", field: |pod| pod.quota.as_ref() };
}

pub(super) trait AnyIndex: Any + Send + Sync {
    fn update(&mut self, update: &AnyUpdate);
}

struct Buckets<V> {
    index: Index<V>,
    /// Each is sorted by address, so that a removal needs no key and no scan.
    views: HashMap<Text, Vec<Arc<V>>>,
}

impl<V> Buckets<V> {
    fn of(&self, value: &str) -> &[Arc<V>] {
        self.views.get(value).map_or(&[], Vec::as_slice)
    }
}

impl<V: Cached> AnyIndex for Buckets<V> {
    fn update(&mut self, update: &AnyUpdate) {
        let Update { old, new, .. } = &update.typed::<V>();
        let position = |views: &[Arc<V>], view| views.binary_search_by_key(&Arc::as_ptr(view), Arc::as_ptr);
        if let Some(old) = old
            && let Some(value) = (self.index.field)(old)
            && let Some(views) = self.views.get_mut(value)
            && let Ok(at) = position(views, old)
        {
            views.remove(at);
            if views.is_empty() {
                self.views.remove(value);
            }
        }
        if let Some(new) = new
            && let Some(value) = (self.index.field)(new)
        {
            let views = self.views.entry(value.clone()).or_default();
            let (Ok(at) | Err(at)) = position(views, new);
            views.insert(at, new.clone());
        }
    }
}

impl<V: Cached> Store<V> {
    /// The views whose indexed field has this value, in no particular order.
    pub fn by(&self, index: Index<V>, value: &str) -> Vec<Arc<V>> {
        self.visit_by(index, value, <[_]>::to_vec)
    }

    /// The same in place, which is several times as fast for views that are not in the CPU's cache. `visit` must not use
    /// this store, which is locked meanwhile.
    pub fn visit_by<T>(&self, index: Index<V>, value: &str, visit: impl Fn(&[Arc<V>]) -> T) -> T {
        let name = index.name;
        let find = |indexes: &[Box<dyn AnyIndex>]| {
            let mut indexes = indexes.iter().filter_map(|index| (&**index as &dyn Any).downcast_ref::<Buckets<V>>());
            Some(visit(indexes.find(|buckets| buckets.index.name == name)?.of(value)))
        };
        if let Some(result) = find(&self.contents.read().indexes) {
            return result;
        }
        let mut contents = self.contents.write();
        find(&contents.indexes).unwrap_or_else(|| {
            let mut buckets = Buckets { index, views: HashMap::default() };
            for (key, entry) in &contents.entries {
                buckets.update(&Update { key: key.clone(), old: None, new: Some(entry.view.clone()) });
            }
            let result = visit(buckets.of(value));
            contents.indexes.push(Box::new(buckets));
            result
        })
    }
}
