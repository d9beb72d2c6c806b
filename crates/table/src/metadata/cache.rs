//! A bounded cache of parsed files. Files are immutable, so an entry is never stale.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

/// Keeps two generations: when the young one is full the old one is forgotten, and a hit rejuvenates.
pub(crate) struct Cache<V> {
    generation_weight: usize,
    generations: Mutex<Generations<V>>,
}

struct Generations<V> {
    young: HashMap<String, (Arc<V>, usize)>,
    young_weight: usize,
    old: HashMap<String, (Arc<V>, usize)>,
}

impl<V> Cache<V> {
    pub(crate) fn new(generation_weight: usize) -> Self {
        let generations = Generations { young: HashMap::new(), young_weight: 0, old: HashMap::new() };
        Self { generation_weight, generations: Mutex::new(generations) }
    }

    pub(crate) fn get(&self, location: &str) -> Option<Arc<V>> {
        let (value, weight) = {
            let mut generations = self.generations.lock();
            if let Some((value, _)) = generations.young.get(location) {
                return Some(Arc::clone(value));
            }
            generations.old.remove(location)?
        };
        Some(self.insert(location, value, weight))
    }

    pub(crate) fn insert(&self, location: &str, value: impl Into<Arc<V>>, weight: usize) -> Arc<V> {
        let value = value.into();
        let mut generations = self.generations.lock();
        if generations.young_weight >= self.generation_weight {
            generations.old = mem::take(&mut generations.young);
            generations.young_weight = 0;
        }
        generations.young_weight += weight.max(1);
        generations.young.insert(location.to_owned(), (Arc::clone(&value), weight));
        value
    }
}
