//! Rival processes ingest, change rows, consume streams and run upkeep while their store and catalog misbehave.
//! Afterwards every record must be in the table or the error table once, and the view and the streams must agree.
//!
//! A seed fixes a schedule's actions, latencies and faults, on a virtual clock. Threads that encode files may still
//! finish in another order, so a failure prints what each process did.
//!
//! `SCHEDULES=n` runs that many, and `SEED=n` starts with that one.

mod clock;
mod network;
#[cfg(feature = "rest")]
mod rest;
mod world;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use self::clock::on_virtual_clock;
use self::network::{Fault, Fence, LONGEST_DELAY, Network, Step, Tally};
use self::world::{Action, Prepared, Target, World};

/// `.ci/run` asks for more.
const DEFAULT_SCHEDULES: u64 = 12;
/// With this many, every step meets a fault, and the swap of the catalog meets them all.
const THOROUGH: u64 = 200;
/// A schedule is one future that holds those of all its processes.
const STACK_BYTES: usize = 16 << 20;
const PROCESSES: usize = 3;
const ACTIONS_PER_PROCESS: usize = 5;
/// In virtual time. Whatever takes longer is stuck.
const TIMEOUT: Duration = Duration::from_hours(1);
/// With the shorter one, an outage outlasts the retries of a commit.
const REQUEST_TIMEOUTS: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(30)];

#[test]
fn every_record_lands_once_whatever_fails() {
    let setting = |name| std::env::var(name).ok().map(|value| value.parse::<u64>().unwrap());
    let (first, count) = (setting("SEED").unwrap_or(0), setting("SCHEDULES").unwrap_or(DEFAULT_SCHEDULES));
    let Findings { failures, tally } = simulate(first..first + count, Fence::Kept);
    println!("{count} schedules met {} faults: {tally:?}", tally.values().sum::<u64>());
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    if count >= THOROUGH {
        assert!(Step::ALL.iter().all(|step| tally.keys().any(|(struck, _)| struck == step)));
        assert!(Fault::ALL.iter().all(|&fault| tally.contains_key(&(Step::SwapCatalog, fault))));
    }
}

#[test]
fn a_catalog_without_its_fence_is_found_out() {
    let failures = simulate(0..THOROUGH, Fence::Removed).failures;
    println!("{}", failures.join("\n\n"));
    assert!(failures.iter().any(|failure| is_miscount(failure)));
}

fn is_miscount(failure: &str) -> bool {
    failure.contains("the wrong number of times")
}

#[derive(Default)]
struct Findings {
    failures: Vec<String>,
    tally: Tally,
}

/// Runs schedules on all cores, until one fails; without the fence, until one loses or repeats a row.
fn simulate(seeds: Range<u64>, fence: Fence) -> Findings {
    let prepared: Vec<_> =
        Target::ALL.iter().map(|&target| on_virtual_clock(Prepared::new(target))).collect();
    let (next, findings) = (AtomicU64::new(seeds.start), Mutex::new(Findings::default()));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seeds.contains(&seed)
            && !findings.lock().failures.iter().any(|failure| fence == Fence::Kept || is_miscount(failure))
        {
            let prepared = &prepared[seed as usize % prepared.len()];
            let (failure, tally) = on_virtual_clock(async {
                let schedule = Schedule::new(seed, prepared, fence);
                #[cfg(feature = "rest")]
                let _catalog = prepared.start_catalog(&schedule.network).await;
                (schedule.run().await, schedule.network.tally())
            });
            let mut findings = findings.lock();
            findings.failures.extend(failure);
            for (kind, count) in tally {
                *findings.tally.entry(kind).or_default() += count;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap();
        }
    });
    findings.into_inner()
}

struct Schedule {
    seed: u64,
    target: Target,
    network: Arc<Network>,
    world: World,
    log: Mutex<Vec<String>>,
}

impl Schedule {
    fn new(seed: u64, Prepared { target, memory, .. }: &Prepared, fence: Fence) -> Self {
        let network = Network::new(memory.fork(), Rng::with_seed(!seed), fence);
        Self { seed, target: *target, network, world: World::new(*target), log: Mutex::default() }
    }

    /// Describes what went wrong, if anything did.
    async fn run(&self) -> Option<String> {
        let mut rng = Rng::with_seed(self.seed);
        self.network.set_fault_rate([0.02, 0.08, 0.2][rng.usize(..3)]);
        let began = Instant::now();
        let all = async {
            futures::future::join_all((0..PROCESSES).map(|number| self.process(number, rng.fork(), began)))
                .await;
            self.network.set_fault_rate(0.0);
            sleep(LONGEST_DELAY).await;
            match world::start(Arc::clone(&self.network.memory) as _, TIMEOUT).await {
                Ok(pipes) => self.world.conclude(&pipes).await,
                Err(error) => vec![format!("the warehouse does not open: {error}")],
            }
        };
        let violations = timeout(TIMEOUT, all).await.unwrap_or_else(|_| vec!["it is stuck".to_owned()]);
        (!violations.is_empty()).then(|| {
            let (seed, target) = (self.seed, self.target);
            format!("SEED={seed}, {target:?}: {}\n{}", violations.join("; "), self.log.lock().join("\n"))
        })
    }

    /// Acts, starts again after each crash, and in the end dies with its background work unfinished.
    async fn process(&self, number: usize, mut rng: Rng, began: Instant) {
        let note =
            |event: String| self.log.lock().push(format!("{:?} process {number}: {event}", began.elapsed()));
        let request_timeout = REQUEST_TIMEOUTS[rng.usize(..REQUEST_TIMEOUTS.len())];
        let mut actions = (0..ACTIONS_PER_PROCESS).map(|_| Action::random(&mut rng, self.target)).peekable();
        while actions.peek().is_some() {
            let link = self.network.link();
            let life = async {
                let Ok(pipes) = world::start(Arc::new(link.clone()), request_timeout).await else { return };
                for action in actions.by_ref() {
                    note(format!("begins {action:?}"));
                    let outcome = self.world.act(&pipes, action).await;
                    note(outcome.map_or_else(|error| format!("fails: {error}"), |()| "succeeds".to_owned()));
                    link.restored().await;
                }
            };
            if link.life.death.run_until_cancelled(Box::pin(life)).await.is_none() {
                note("crashes".to_owned());
            }
            link.life.death.cancel();
        }
    }
}
