//! What a flush costs beside counters that have not changed.

use std::time::Instant;

use crate::measure::{every_key, table};
use crate::rules::{Ours, TEAM};

const RUNS: usize = 201;

pub fn measure() {
    let columns = ["Idle counters", "Microseconds"];
    table("A flush to SQLite of ten changed children and their three shared counters", &columns);
    for count in [1_000, 1_000_000] {
        let (ours, paths) = (Ours::new(10), every_key(TEAM, count));
        ours.call_each(&paths);
        ours.flush();
        let mut times = [(); RUNS].map(|()| {
            let changed = [(); 10].map(|()| paths[fastrand::usize(..count)].clone());
            ours.call_each(&changed);
            let began = Instant::now();
            ours.flush();
            began.elapsed()
        });
        times.sort_unstable();
        println!("| {count} | {} |", times[RUNS / 2].as_micros());
    }
}
