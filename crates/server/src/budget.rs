//! Shares out something scarce, and refuses instead of waiting.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::refusal::{Refusal, Result};

#[derive(Clone)]
pub(crate) struct Budget {
    used: Arc<AtomicUsize>,
    limit: usize,
    /// What it counts, for the refusal.
    unit: &'static str,
}

/// Part of a budget. Dropping it gives that back.
pub(crate) struct Lease {
    budget: Budget,
    amount: usize,
}

impl Budget {
    pub(crate) fn new(limit: usize, unit: &'static str) -> Self {
        Self { used: Arc::default(), limit, unit }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Ordering::Relaxed)
    }

    /// A lease of nothing yet.
    pub(crate) fn lease(&self) -> Lease {
        Lease { budget: self.clone(), amount: 0 }
    }

    pub(crate) fn take(&self, amount: usize) -> Result<Lease> {
        let mut lease = self.lease();
        lease.grow_to(amount).map(|()| lease)
    }
}

impl Lease {
    pub(crate) fn grow_to(&mut self, amount: usize) -> Result<()> {
        let Budget { used, limit, unit } = &self.budget;
        let more = amount.saturating_sub(self.amount);
        let add = |used: usize| used.checked_add(more).filter(|used| used <= limit);
        used.try_update(Ordering::Relaxed, Ordering::Relaxed, add)
            .map_err(|_| Refusal::overloaded(format_args!("the server is at its limit of {limit} {unit}")))?;
        self.amount += more;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.amount, Ordering::Relaxed);
    }
}
