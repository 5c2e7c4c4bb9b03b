//! Generates the traffic of an organisation or a public site: working weeks, holidays, visits and scheduled jobs.
//!
//! Every parameter is drawn from a wide range, so the forecaster learns to read a function's habits from its history
//! and assumes no particular ones.

use preheat_planner::Clock;
use rand::RngExt;
use rand::seq::IndexedRandom;
use rand_pcg::Pcg64Mcg;

use super::{Drift, log_uniform, machines, normal, poisson, sometimes};

const DAY: usize = 1440;
const DAYS: usize = 42;
const SLOTS: usize = DAYS * DAY;
const MAX_FUNCTIONS: f64 = 60.0;
/// The minutes, counted from 1970, of two changes of the clocks in `ZONE`.
const CLOCK_CHANGES: [i64; 2] = [28_530_780, 28_833_180];
const ZONE: &str = "Europe/Berlin";

/// Returns a clock for the scaler, and the calls per minute of some functions that the same people use.
pub(crate) fn functions(random: &mut Pcg64Mcg) -> (Clock, Vec<Vec<u32>>) {
    let change = CLOCK_CHANGES[random.random_range(0..CLOCK_CHANGES.len())];
    let first_minute = change - random.random_range(0..3 * SLOTS as i64);
    let clock = Clock { first_minute, time_zone: ZONE.parse().unwrap_or_default() };
    let people = People::new(&clock, random);
    let usual_kind = random.random_range(0..Kind::ALL.len());
    let (usual_visits, is_mixed) = (Visits::new(random), random.random_bool(0.4));

    let count = log_uniform(1.0, MAX_FUNCTIONS, random) as usize;
    let function = |_| {
        let is_unusual = random.random_bool(if is_mixed { 0.7 } else { 0.1 });
        let kind = Kind::ALL[if is_unusual { random.random_range(0..Kind::ALL.len()) } else { usual_kind }];
        let visits = if is_unusual { Visits::new(random) } else { usual_visits };
        let mut calls = match kind {
            Kind::Shared => visits.calls(&people.shared_use(random), random),
            Kind::Personal => visits.calls(&people.personal_use(random), random),
            Kind::Scheduled => people.scheduled_job(random),
            Kind::Machine => machines::series(SLOTS, random),
        };
        if random.random_bool(0.15) {
            calls[..random.random_range(0..SLOTS)].fill(0);
        }
        if random.random_bool(0.1) {
            calls[random.random_range(0..SLOTS)..].fill(0);
        }
        calls
    };
    let functions = (0..count).map(function).collect();
    // Many installations never set their time zone.
    (if random.random_bool(0.7) { clock } else { Clock { first_minute, ..Clock::default() } }, functions)
}

#[derive(Clone, Copy)]
enum Kind {
    Shared,
    Personal,
    Scheduled,
    Machine,
}

impl Kind {
    /// A kind is listed as many times as it is likely.
    const ALL: [Self; 9] = {
        let (shared, personal) = (Self::Shared, Self::Personal);
        [shared, shared, shared, personal, personal, Self::Scheduled, Self::Scheduled, Self::Machine, Self::Machine]
    };
}

/// What the users of one installation have in common.
struct People {
    /// The local time of each slot, in minutes from the Monday of the first week.
    local: Vec<usize>,
    /// The minutes of the day at which work begins and ends.
    hours: (f64, f64),
    /// How busy each local day is. A weekend or a holiday may be near zero.
    day_levels: Vec<f64>,
    /// How busy each minute of the day is.
    shape: Vec<f64>,
    /// A factor for each slot, which makes all functions busier or quieter together.
    swings: Vec<f64>,
}

impl People {
    fn new(clock: &Clock, random: &mut Pcg64Mcg) -> Self {
        let start = random.random_range(0..7 * DAY / 60) * 60 + clock.first_minute.rem_euclid(60) as usize;
        let offsets =
            Vec::from_iter((0..SLOTS as i64 / 60 + 2).map(|hour| clock.offset(hour * 60 - (start % 60) as i64)));
        let local = (0..SLOTS).map(|slot| start + slot + offsets[(slot + start % 60) / 60] as usize).collect();
        let opens = random.random_range(5.5..10.5) * 60.0;
        let hours = (opens, opens + random.random_range(6.0..14.0) * 60.0);

        let is_office = random.random_bool(0.65);
        let mut day_off = || if is_office { sometimes(0.7, log_uniform(0.003, 0.7, random), random) } else { 1.0 };
        let (saturday, sunday) = (day_off(), day_off());
        let public_weekend = if is_office { 1.0 } else { log_uniform(0.3, 1.6, random) };
        let week = [1.0, 1.0, 1.0, 1.0, 1.0, saturday.max(sunday), sunday.min(saturday)];
        let (holidays, noise) = (sometimes(0.6, 0.04, random), log_uniform(0.05, 0.5, random));
        let mut trend = Drift::new(sometimes(0.5, log_uniform(0.1, 1.0, random), random), 15.0, random);
        let day_level = |day: usize| {
            let day = if random.random_bool(holidays) { 6 } else { day % 7 };
            week[day] * if day > 4 { public_weekend } else { 1.0 } * (noise * normal(random) + trend.step(random)).exp()
        };
        let day_levels = (0..DAYS + 9).map(day_level).collect();

        let mut swing = Drift::new(log_uniform(0.05, 0.8, random), log_uniform(5.0, 400.0, random), random);
        let swings = (0..SLOTS).map(|_| swing.step(random).exp()).collect();
        Self { local, hours, day_levels, shape: day_shape(hours, is_office, random), swings }
    }

    /// How much a function that anyone may use is in demand in each slot.
    fn shared_use(&self, random: &mut Pcg64Mcg) -> Vec<f64> {
        let own_hours = (self.hours.0 + 60.0 * normal(random), self.hours.1 + 120.0 * normal(random));
        let own_shape = random.random_bool(0.4).then(|| day_shape(own_hours, random.random_bool(0.7), random));
        let (shape, scale) = (own_shape.as_ref().unwrap_or(&self.shape), log_uniform(0.0003, 1.5, random));
        let follows_week = if random.random_bool(0.8) { 1.0 } else { 0.0 };
        let mut popularity =
            Drift::new(sometimes(0.6, log_uniform(0.2, 2.0, random), random), log_uniform(1.0, 15.0, random), random);
        let days = self.day_levels.iter().map(|level| level.powf(follows_week) * popularity.step(random).exp());
        let days = Vec::from_iter(days);
        let demand = |(local, swing): (&usize, &f64)| scale * days[local / DAY] * shape[local % DAY] * swing;
        self.local.iter().zip(&self.swings).map(demand).collect()
    }

    /// How much one person's function is in demand in each slot. The person works shifts, and is sometimes away.
    fn personal_use(&self, random: &mut Pcg64Mcg) -> Vec<f64> {
        let (opens, closes) = self.hours;
        let shift = |random: &mut Pcg64Mcg| {
            let length = random.random_range(180.0..560.0_f64).min(closes - opens);
            (opens + sometimes(0.5, random.random::<f64>(), random) * (closes - opens - length), length)
        };
        let (usual, reliability) = (shift(random), 1.0 - log_uniform(0.02, 0.9, random));
        let (part_time, rotates) =
            (sometimes(0.5, 0.4, random), sometimes(0.6, log_uniform(0.05, 0.8, random), random));
        let week = [(); 7].map(|()| {
            let chance = if random.random_bool(part_time) { 0.05 } else { reliability };
            (chance, if random.random_bool(rotates) { shift(random) } else { usual })
        });
        let (scale, jitter) = (log_uniform(0.002, 0.3, random), log_uniform(4.0, 70.0, random));
        let (after_hours, mut days_away) = (log_uniform(1e-4, 0.03, random), 0);

        let mut by_local_time = vec![after_hours; self.day_levels.len() * DAY];
        for (day, minutes) in by_local_time.chunks_exact_mut(DAY).enumerate() {
            days_away = if random.random_bool(0.025) { random.random_range(2..16) } else { days_away.max(1) - 1 };
            let (chance, planned) = week[day % 7];
            if days_away == 0 && random.random_bool(chance * (self.day_levels[day] * 1.3).min(1.0)) {
                let (begins, length) = if random.random_bool(rotates / 2.0) { shift(random) } else { planned };
                let [from, until] = [begins, begins + length].map(|minute| (minute + jitter * normal(random)) as usize);
                let level = (0.6 * normal(random)).exp();
                minutes.iter_mut().take(until).skip(from).for_each(|minute| *minute = level);
            }
        }
        let demand = |(&local, swing): (&usize, &f64)| scale * by_local_time[local] * self.shape[local % DAY] * swing;
        self.local.iter().zip(&self.swings).map(demand).collect()
    }

    /// The calls of a job that a crontab starts on some days of the week.
    fn scheduled_job(&self, random: &mut Pcg64Mcg) -> Vec<u32> {
        let mut days = [false; 7];
        match random.random_range(0..6) {
            0 => days.fill(true),
            1 => days[..random.random_range(5..7)].fill(true),
            2 | 3 => days[random.random_range(0..7)] = true,
            _ => (0..random.random_range(2..5)).for_each(|_| days[random.random_range(0..7)] = true),
        }
        let step = [1, 5, 30, 60].choose(random).copied().unwrap_or(1);
        let first = random.random_range(0..DAY / step) * step;
        let every = [5, 10, 15, 30, 60, 120, 240].choose(random).copied().unwrap_or(60);
        let repeats = 1 + sometimes(0.25, random.random_range(120.0..720.0), random) as usize / every;
        let (size, skips) =
            (1.0 + sometimes(0.4, log_uniform(0.5, 200.0, random), random), sometimes(0.2, 0.1, random));
        let (jitter, length) = (sometimes(0.25, log_uniform(0.3, 10.0, random), random), sometimes(0.2, 8.0, random));
        let length = 1 + (length * random.random::<f64>()) as usize;
        let goes_by_utc = random.random_bool(0.2);

        let mut calls = vec![0; SLOTS];
        for slot in 0..SLOTS {
            let time = if goes_by_utc { self.local[0] + slot } else { self.local[slot] };
            let since_first = (time % DAY).checked_sub(first).filter(|_| days[time / DAY % 7]);
            let is_due = since_first.is_some_and(|since| since.is_multiple_of(every) && since / every < repeats);
            if is_due && !random.random_bool(skips) {
                let begins = slot + (jitter * random.random::<f64>()) as usize;
                calls.iter_mut().skip(begins).take(length).for_each(|calls| *calls += size as u32);
            }
        }
        calls
    }
}

/// How busy each minute of a day is, from about 1 during `hours` down to the level of the night.
fn day_shape((opens, closes): (f64, f64), is_office: bool, random: &mut Pcg64Mcg) -> Vec<f64> {
    let night = if is_office { log_uniform(1e-4, 0.1, random) } else { log_uniform(0.02, 0.7, random) };
    let sharpness = if is_office { log_uniform(2.0, 40.0, random) } else { log_uniform(20.0, 120.0, random) };
    let (evening, evening_ends) =
        (sometimes(0.6, log_uniform(0.05, 0.9, random), random), random.random_range(60.0..330.0));
    let (lunch, lunch_at) = (sometimes(0.5, random.random_range(0.2..0.9), random), random.random_range(690.0..810.0));
    let level = |minute: f64| {
        let after = |time: f64, width: f64| 1.0 / (1.0 + ((time - minute) / width).exp());
        let still_there = 1.0 - (1.0 - evening) * after(closes, 2.0 * sharpness);
        let at_lunch = lunch * (-((minute - lunch_at) / 40.0).powi(2)).exp();
        after(opens, sharpness) * still_there * (1.0 - after(closes + evening_ends, sharpness)) * (1.0 - at_lunch)
    };
    (0..DAY).map(|minute| night + level(minute as f64) + level((minute + DAY) as f64)).collect()
}

/// How demand turns into calls. Some calls come alone and others in visits, and any call may lead to more.
#[derive(Clone, Copy)]
struct Visits {
    /// The share of the demand that comes in visits.
    share: f64,
    minutes: f64,
    /// The chance of a call in each minute of a visit.
    pace: f64,
    /// How many active minutes each one leads to, and within about how many minutes, for a quick and a slow effect.
    follow_ups: [(f64, f64); 2],
    /// The further calls in a minute that has one.
    extra_calls: f64,
}

impl Visits {
    fn new(random: &mut Pcg64Mcg) -> Self {
        let mut follow_up = |quickest: f64, slowest: f64| {
            (sometimes(0.6, random.random_range(0.0..0.45), random), log_uniform(quickest, slowest, random))
        };
        Self {
            follow_ups: [follow_up(1.0, 8.0), follow_up(10.0, 300.0)],
            share: sometimes(0.7, random.random_range(0.3..1.0), random),
            minutes: log_uniform(2.0, 90.0, random),
            pace: log_uniform(0.08, 1.0, random),
            extra_calls: sometimes(0.8, log_uniform(0.1, 30.0, random), random),
        }
    }

    /// `demand` is about the expected number of active minutes in each slot.
    fn calls(self, demand: &[f64], random: &mut Pcg64Mcg) -> Vec<u32> {
        let [minutes, extra_calls] = [self.minutes, self.extra_calls].map(|usual| usual * (0.5 * normal(random)).exp());
        let (mut visit_left, mut pace, mut excitement) = (0.0, 0.0, [0.0; 2]);
        let slot = |demand: &f64| {
            visit_left -= 1.0;
            let is_new = random.random::<f64>() < demand * self.share / (1.0 + minutes * self.pace).sqrt();
            if is_new {
                visit_left = f64::max(visit_left, minutes * (normal(random) - 0.5).exp());
                pace = self.pace * log_uniform(0.5, 2.0, random);
            }
            let visiting = if visit_left > 0.0 { pace } else { 0.0 };
            let rate = demand * (1.0 - self.share) + visiting + excitement[0] + excitement[1];
            let is_active = is_new || random.random::<f64>() < rate / (1.0 + rate * rate).sqrt();
            for (excitement, (count, minutes)) in excitement.iter_mut().zip(self.follow_ups) {
                *excitement += (f64::from(is_active) * count - *excitement) / minutes;
            }
            if is_active { 1 + poisson(extra_calls * (0.5 + rate) * random.random_range(0.2..1.8), random) } else { 0 }
        };
        demand.iter().map(slot).collect()
    }
}

#[test]
fn both_dates_are_changes_of_the_clocks() {
    let clock = Clock { first_minute: 0, time_zone: ZONE.parse().unwrap() };
    assert_eq!(CLOCK_CHANGES.map(|minute| clock.offset(minute) - clock.offset(minute - 1)), [60, -60]);
}
