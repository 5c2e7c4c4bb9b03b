//! Shares a hard limit on memory among pools.
//!
//! A pool under a limit starts and resumes nothing by itself. It makes a request, and waits until that is granted here.
//! An instance counts until it has really exited or parked, so no grant takes the sum past the limit.

use std::cmp::Ordering;

use crate::{InstanceId, Settings, Time};

/// A function without waiting calls takes another's room only if it is this many times as likely to be called, and more
/// likely by this much. Otherwise two functions with similar forecasts would keep replacing each other.
const PRELOAD_FACTOR: f64 = 2.0;
const PRELOAD_MARGIN: f64 = 0.01;

/// The pools that share a limit.
pub trait LimitedPools {
    /// Describes every pool, always in the same order.
    fn memory_uses(&mut self) -> Vec<MemoryUse>;

    /// Passes an order to [`Pool::obey`](crate::Pool::obey) of the pool with this index, and returns its answer.
    fn order(&mut self, pool: usize, order: MemoryOrder) -> bool;
}

/// What one pool holds, wants and could give up.
#[derive(Clone, Debug, Default)]
pub struct MemoryUse {
    /// The memory that its instances count as.
    pub held_mb: u64,
    /// The part of that which is about to be freed.
    pub(crate) leaving_mb: u64,
    /// The memory that its `min` instances take for good.
    pub(crate) pinned_mb: u64,
    pub(crate) request: Option<Request>,
    pub(crate) victims: Vec<Victim>,
    /// When the description next changes if nothing happens.
    pub(crate) changes_at: Option<Time>,
}

/// A pool's next start or resume.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Request {
    /// The memory that it adds.
    pub(crate) mb: u32,
    /// What the instance then counts as.
    pub(crate) instance_mb: u32,
    /// Whether that is more than the function declares, and no instance is running to be measured again.
    pub(crate) is_outgrown: bool,
    pub(crate) need: Need,
    pub(crate) worth: Worth,
}

/// Why a pool wants room. Requests are served in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// Calls have waited since this time, and there is no instance for them.
    First(Time),
    /// Calls have waited since this time behind other calls.
    More(Time),
    /// The pool is below its `min`.
    Min,
    /// No call is waiting.
    Ahead,
}

/// How much an instance is wanted. Instances are evicted in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(crate) struct Worth {
    pub(crate) priority: i32,
    /// The chance that it is called in one slot. It is infinite if the user's own settings ask for the instance.
    pub(crate) chance: f64,
    pub(crate) last_used: Time,
}

/// One way to free memory. An instance that can be parked is listed twice.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Victim {
    pub(crate) instance: InstanceId,
    pub(crate) parks: bool,
    pub(crate) frees_mb: u32,
    pub(crate) activity: Activity,
    pub(crate) worth: Worth,
}

/// What a victim is doing. Victims are chosen in this order, except that the first two rank alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    Idle,
    /// It is starting, and no call waits for it.
    Starting,
    /// It has calls. Its function's first waiting call, if any, arrived at this time.
    Busy(Time),
    /// It already takes no new calls, but its calls are taking long to end.
    Overdue,
}

/// What a pool must do for the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryOrder {
    /// Make the requested start or resume, if it still takes no more than this many megabytes.
    Grant(u32),
    /// Go by the declared size again. An earlier instance grew so large that another like it could never start.
    TrustDeclaration,
    /// Give up an instance.
    Evict {
        /// The instance.
        instance: InstanceId,
        /// Whether to park it instead of stopping it.
        parks: bool,
        /// Whether it may have calls. It then takes no new ones, and goes once they have ended.
        drains: bool,
    },
}

/// Checks that each function can start under the limit, beside the room that is kept for good. The error is
/// the first function that cannot, and the rest of a sentence about it.
pub fn check_fit<'a>(
    limit_mb: u32,
    functions: impl Iterator<Item = (&'a str, &'a Settings)> + Clone,
) -> Result<(), (&'a str, String)> {
    let kept = |settings: &Settings| u64::from(settings.pinned_instances()) * u64::from(settings.nominal_memory_mb());
    let kept_mb: u64 = functions.clone().map(|(_, settings)| kept(settings)).sum();
    for (name, settings) in functions {
        let Some(memory_mb) = settings.memory_mb.map(u64::from) else {
            return Err((name, "needs a `memory_mb`, because there is a `memory_limit_mb`".into()));
        };
        let (needed_mb, others_mb) = (kept(settings).max(memory_mb), kept_mb - kept(settings));
        if needed_mb + others_mb > limit_mb.into() {
            let taken = (others_mb > 0).then(|| {
                format!(", of which the `min` of other functions keeps {others_mb} MB, dependencies included")
            });
            let taken = taken.unwrap_or_default();
            return Err((
                name,
                format!("can never fit: it needs {needed_mb} MB, and the limit is {limit_mb} MB{taken}"),
            ));
        }
    }
    Ok(())
}

/// Grants the requests that fit, and evicts instances for those that do not.
///
/// Returns `None` if every pool is content. Otherwise this must be called again after each event in any of the pools,
/// and at the returned time.
pub fn share_memory(limit_mb: u32, pools: &mut impl LimitedPools) -> Option<Time> {
    loop {
        let uses = pools.memory_uses();
        let mut has_changed = false;
        for (pool, order) in next_orders(limit_mb.into(), &uses) {
            has_changed |= pools.order(pool, order);
        }
        if !has_changed {
            let is_over = uses.iter().map(|one| one.held_mb).sum::<u64>() > limit_mb.into();
            let changes_at = uses.iter().filter_map(|one| one.changes_at).min().unwrap_or(Time::NEVER);
            return (is_over || uses.iter().any(|one| one.request.is_some())).then_some(changes_at);
        }
    }
}

fn next_orders(limit_mb: i64, uses: &[MemoryUse]) -> Vec<(usize, MemoryOrder)> {
    let free_mb = limit_mb - uses.iter().map(|one| one.held_mb.cast_signed()).sum::<i64>();
    let soon_free_mb = free_mb + uses.iter().map(|one| one.leaving_mb.cast_signed()).sum::<i64>();
    let mut victims =
        Vec::from_iter((0..).zip(uses).flat_map(|(pool, one)| one.victims.iter().map(move |v| (pool, v))));
    let rank =
        |victim: &Victim| (victim.activity.min(Activity::Busy(Time::ZERO)).max(Activity::Starting), victim.worth);
    let is_overdue = |victim: &Victim| victim.activity == Activity::Overdue;
    victims.sort_by(|(_, a), (_, b)| compare((is_overdue(a), rank(a)), (is_overdue(b), rank(b))));
    let mut requests = Vec::from_iter((0..).zip(uses).filter_map(|(pool, one)| Some((pool, one.request?))));
    requests.sort_by(|(_, a), (_, b)| a.need.cmp(&b.need).then(compare(b.worth, a.worth)));

    let pinned_mb: u64 = uses.iter().map(|one| one.pinned_mb).sum();
    for (index, &(pool, request)) in requests.iter().enumerate() {
        if request.mb == 0 || i64::from(request.mb) <= free_mb {
            return vec![(pool, MemoryOrder::Grant(request.mb))];
        } else if i64::from(request.instance_mb) + (pinned_mb - uses[pool].pinned_mb).cast_signed() > limit_mb {
            if request.is_outgrown && matches!(request.need, Need::First(_)) {
                return vec![(pool, MemoryOrder::TrustDeclaration)];
            }
            continue;
        }
        let allowed = victims.iter().filter(|(owner, victim)| request.may_evict(victim, *owner == pool));
        match choose(allowed.copied(), i64::from(request.mb) - soon_free_mb) {
            (orders, spare_mb @ 0..) if orders.is_empty() => {
                // The room is on its way. Meanwhile other calls may have what this request will not need.
                let fits = |later: &Request| (1..=spare_mb.min(free_mb)).contains(&later.mb.into());
                let later = requests[index + 1..].iter().find(|(_, later)| later.need < Need::Ahead && fits(later));
                return Vec::from_iter(later.map(|(pool, later)| (*pool, MemoryOrder::Grant(later.mb))));
            }
            (orders, 0..) => return orders,
            // Later requests wait behind this one, or they could take the room for ever.
            _ if matches!(request.need, Need::First(_)) => return Vec::new(),
            _ => {}
        }
    }
    // Instances can grow past the limit, and a reload can lower it.
    choose(victims.into_iter().filter(|(_, victim)| victim.activity <= Activity::Starting), -soon_free_mb).0
}

impl Request {
    fn may_evict(&self, victim: &Victim, is_own: bool) -> bool {
        let (ours, theirs) = (self.worth, victim.worth);
        match (self.need, victim.activity) {
            (Need::First(since), Activity::Busy(waiting_since)) => waiting_since > since,
            (Need::First(_), _) => true,
            (Need::More(_) | Need::Min, activity) => activity <= Activity::Starting && !is_own,
            (Need::Ahead, activity) => {
                let is_far_likelier = ours.chance > theirs.chance * PRELOAD_FACTOR + PRELOAD_MARGIN;
                activity == Activity::Idle && !is_own && ours.priority >= theirs.priority && is_far_likelier
            }
        }
    }
}

/// Takes victims in order until they free `short_mb`. Returns their orders, and how much more than that they free,
/// which is negative if they free too little.
fn choose<'a>(
    victims: impl Iterator<Item = (usize, &'a Victim)>,
    mut short_mb: i64,
) -> (Vec<(usize, MemoryOrder)>, i64) {
    let mut chosen: Vec<(usize, &Victim)> = Vec::new();
    for (pool, victim) in victims {
        if short_mb <= 0 {
            break;
        }
        // A stop replaces the parking of the same instance.
        let is_same = |other: &mut (usize, &Victim)| (other.0, other.1.instance) == (pool, victim.instance);
        short_mb += chosen.extract_if(.., is_same).map(|(_, other)| i64::from(other.frees_mb)).sum::<i64>();
        short_mb -= i64::from(victim.frees_mb);
        chosen.push((pool, victim));
    }
    let mut orders = Vec::new();
    for (pool, &Victim { instance, parks, frees_mb, activity, .. }) in chosen.into_iter().rev() {
        // A large victim may have made an earlier, small one unnecessary.
        if short_mb + i64::from(frees_mb) <= 0 {
            short_mb += i64::from(frees_mb);
        } else if activity != Activity::Overdue {
            orders.push((pool, MemoryOrder::Evict { instance, parks, drains: activity > Activity::Starting }));
        }
    }
    (orders, -short_mb)
}

fn compare<T: PartialOrd>(one: T, other: T) -> Ordering {
    one.partial_cmp(&other).unwrap_or(Ordering::Equal)
}
