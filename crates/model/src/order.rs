//! Puts each object after those that it reads, so that it can be deployed, and one run of the loaders reaches it.

use std::collections::HashSet;

use crate::object::Object;

/// Otherwise the order stays as written. So it does within a cycle, which may be only a column named like a table.
pub(crate) fn sources_first(objects: Vec<Object>) -> Vec<Object> {
    let names: Vec<_> = objects.iter().map(Object::generated_names).collect();
    let reads = |reader: usize, other: usize| {
        let mut queries = objects[reader].dataflows.iter().map(|dataflow| &dataflow.query);
        reader != other && queries.any(|query| names[other].iter().any(|name| query.mentions(&name.name)))
    };
    let all = || 0..objects.len();
    let sources: Vec<Vec<_>> =
        all().map(|reader| all().filter(|&other| reads(reader, other)).collect()).collect();

    let mut waiting: Vec<_> = objects.into_iter().map(Some).collect();
    let mut ordered = Vec::new();
    while let Some(first) = waiting.iter().position(Option::is_some) {
        let is_ready = |&index: &usize| {
            waiting[index].is_some() && sources[index].iter().all(|&source| waiting[source].is_none())
        };
        // Whatever only reads a cycle waits for more objects than the cycle's own members do.
        let in_first_cycle = || {
            let left = (first..waiting.len()).filter(|&index| waiting[index].is_some());
            left.min_by_key(|&index| count_awaited(index, &sources, &waiting))
        };
        let next = (first..waiting.len()).find(is_ready).or_else(in_first_cycle).unwrap_or(first);
        ordered.extend(waiting[next].take());
    }
    ordered
}

/// How many waiting objects `reader` reads, directly or not, counting itself.
fn count_awaited(reader: usize, sources: &[Vec<usize>], waiting: &[Option<Object>]) -> usize {
    let (mut seen, mut pending) = (HashSet::new(), vec![reader]);
    while let Some(index) = pending.pop() {
        if waiting[index].is_some() && seen.insert(index) {
            pending.extend_from_slice(&sources[index]);
        }
    }
    seen.len()
}
