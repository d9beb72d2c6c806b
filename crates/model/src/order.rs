//! Puts each object after those that it reads, so that it can be deployed, and one run of the loaders reaches it.

use crate::object::Object;

/// Otherwise the order stays as written. So it does in a cycle, which may be only a column named like a table.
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
        let next = (first..waiting.len()).find(is_ready).unwrap_or(first);
        ordered.extend(waiting[next].take());
    }
    ordered
}
