use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use super::*;

fn new_table<V>() -> Table<u32, V> {
    Table::new(Hasher::fixed())
}

fn hash(key: u32) -> KeyHash {
    Hasher::fixed().hash_one(key) as KeyHash
}

#[test]
fn agrees_with_a_hash_map_while_it_grows_and_shrinks() {
    let mut table = new_table();
    let mut model = HashMap::new();
    let mut random = fastrand::Rng::with_seed(1);
    for keys in [2, 50, 60_000, 300, 5_000] {
        for _ in 0..keys * 2 {
            let key = random.u32(..keys);
            let found = table.get(hash(key), &key).map(|(_, value)| *value);
            assert_eq!(found, model.get(&key).copied());
            if found.is_none() {
                let value = random.u32(..);
                table.insert(hash(key), key, value);
                model.insert(key, value);
            }
            if random.u8(..64) == 0 {
                table.sweep(|key, value| *value % 2 == 0 && model.remove(key).is_some());
            }
        }
        for _ in 0..2 {
            while !table.sweep(|key, value| *value % 50 != 1 && model.remove(key).is_some()) {}
        }
        assert_eq!(table.len(), model.len());
        assert!(model.values().all(|value| value % 50 == 1));
        assert!(table.groups.len() <= table.len().div_ceil(MERGE_BELOW));
    }
}

#[test]
fn a_pass_meets_every_entry_that_stays_however_the_table_changes() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut table = new_table();
        let staying = random.u32(1..300);
        let mut keys = 0..;
        let mut add = |table: &mut Table<u32, ()>, count: u32| {
            for key in keys.by_ref().take(count as usize) {
                table.insert(hash(key), key, ());
            }
        };
        add(&mut table, staying + random.u32(..2_000));
        let mut pass = Pass::default();
        let mut met = HashSet::new();
        loop {
            met.extend(table.step(&mut pass).map(|position| *table.at(position).0));
            match random.u8(..8) {
                _ if pass == Pass::default() => break,
                0 => add(&mut table, random.u32(..500)),
                1 => while !table.sweep(|key, ()| *key >= staying) {},
                _ => {}
            }
        }
        assert!((0..staying).all(|key| met.contains(&key)), "seed {seed}");
    }
}

#[test]
fn evicts_an_idle_entry_before_a_spent_one_and_never_a_kept_one() {
    let mut table = new_table();
    let worths = [Worth::Spent(0.9), Worth::Kept, Worth::Spent(0.1), Worth::Idle];
    for (key, worth) in (0..).zip(worths) {
        table.insert(hash(key), key, worth);
    }
    let evicted = [(); 4].map(|()| table.evict(|_, worth| *worth));
    assert_eq!(evicted, [Worth::Idle, Worth::Spent(0.1), Worth::Spent(0.9), Worth::Kept]);
    assert_eq!(table.len(), 1);
}

#[test]
fn a_flood_evicts_its_own_keys() {
    let mut table = new_table();
    for key in 0..5_000 {
        if key > 1_000 {
            assert_eq!(table.evict(|_, worth| *worth), Worth::Spent(0.1));
        }
        table.insert(hash(key), key, Worth::Spent(if key < 1_000 { 0.9 } else { 0.1 }));
    }
}

#[test]
fn a_flood_compares_about_one_group_for_each_new_key() {
    let mut table = new_table();
    (0..4_096).for_each(|key| table.insert(hash(key), key, ()));
    let compared = Cell::new(0);
    let worth = |_: &u32, (): &mut ()| {
        compared.update(|count| count + 1);
        Worth::Spent(0.1)
    };
    for key in 4_096..5_096 {
        assert_eq!(table.evict_for(hash(key), worth), Worth::Spent(0.1));
        table.insert(hash(key), key, ());
    }
    assert_eq!(table.len(), 4_096);
    assert!(compared.get() < 1_000 * 20, "{compared:?}");
}

#[test]
fn a_key_whose_neighbours_must_stay_gets_room_elsewhere() {
    let mut table = new_table();
    (0..1_000).for_each(|key| table.insert(hash(key), key, ()));
    let worth = |key: &u32, (): &mut ()| if *key == 7 { Worth::Spent(0.5) } else { Worth::Kept };
    let evicted = (0..40).map(|_| table.evict_for(hash(5_000), worth));
    assert_eq!(evicted.filter(|worth| *worth != Worth::Kept).count(), 1);
    assert!(table.get(hash(7), &7).is_none());
}

#[test]
fn no_step_of_a_sweep_grows_with_the_table() {
    let mut table = new_table();
    (0..200_000).for_each(|key| table.insert(hash(key), key, ()));
    let mut is_done = false;
    while !is_done {
        let len = table.len();
        let groups = table.groups.len();
        is_done = table.sweep(|_, ()| true);
        assert!(len - table.len() < 64 && groups - table.groups.len() <= MERGES_A_STEP);
    }
    assert_eq!((table.len(), table.groups.len()), (0, 0));
}
