//! Plays a scenario, and notes what really happened.

use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use tokenweir::{
    Dimension, Health, Nanos, Policy, Refusal, Request, SECOND, Status, Subjects, Usage,
};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::scenario::{Event, LONG_ABSENCE, MODEL, PATHS, Scenario};
use crate::link::{Cut, Faults};
use crate::world::{Instance, World, ms, pass};

#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub path: String,
    pub life: usize,
    pub asked_at: Nanos,
    pub at: Nanos,
    /// By the admitting instance's clock.
    pub local_at: Nanos,
    pub ended_at: Nanos,
    pub held_tokens: u64,
    pub tokens: u64,
}

#[derive(Debug)]
pub struct Refused {
    pub path: String,
    pub asked_at: Nanos,
    pub at: Nanos,
    pub tokens: u64,
    pub refusal: Refusal,
}

/// One process, from its start to its end.
#[derive(Debug, Default)]
pub struct Life {
    /// When each of its rounds was seen to have ended.
    pub syncs: Vec<Nanos>,
    /// When it stopped with counts that it may not have saved.
    pub died_at: Option<Nanos>,
    pub untracked: u64,
}

/// A time for which one process was cut off.
#[derive(Debug)]
pub struct Absence {
    pub life: usize,
    pub cut: Cut,
    pub from: Nanos,
    pub to: Nanos,
}

#[derive(Debug, Default)]
pub struct History {
    pub admissions: Vec<Admission>,
    pub refusals: Vec<Refused>,
    pub lives: Vec<Life>,
    /// When the last reset was asked for, and when it was stored.
    pub reset: Option<(Nanos, Nanos)>,
    pub longest_wait: Nanos,
    /// How often an instance could not know of another's counts: it started while that was out of
    /// touch, or the store was emptied.
    pub blind_spots: u64,
    /// How often an instance was cut off for so long that the others kept no share for it.
    pub long_absences: u64,
    pub absences: Vec<Absence>,
    /// Every path's counter at the end, as each instance has it. The last is a newcomer's.
    pub views: Vec<Vec<(String, Status)>>,
    /// What one instance could still take of the daily rule after that.
    pub top_up: u64,
}

#[derive(Clone)]
struct Node {
    instance: Instance,
    life: usize,
    calls: Arc<Mutex<JoinSet<()>>>,
}

struct Run<'a> {
    scenario: &'a Scenario,
    world: World,
    admin: Instance,
    random: Rng,
    nodes: Arc<Mutex<Vec<Node>>>,
    history: Arc<Mutex<History>>,
    chores: JoinSet<()>,
    edits: u64,
}

pub async fn run(scenario: &Scenario) -> History {
    let world = World::new(scenario.seed);
    let admin = world.build(Policy::default(), 0).await;
    admin.replace_config_rules(scenario.rules(0)).await.unwrap();
    let (random, nodes, history) = (Rng::with_seed(!scenario.seed), Arc::default(), Arc::default());
    let mut run =
        Run { scenario, world, admin, random, nodes, history, chores: JoinSet::new(), edits: 0 };

    for _ in 0..scenario.instances {
        run.join().await;
    }
    run.finish_chores().await;
    let watcher = tokio::spawn(watch(run.world.clone(), run.nodes.clone(), run.history.clone()));
    for (pause, event) in &scenario.events {
        sleep(ms(*pause)).await;
        run.play(*event).await;
    }
    run.calm_down().await;
    watcher.abort();
    run.take_stock().await
}

/// Notes each instance's rounds, which tell what it must have saved and heard of.
async fn watch(world: World, nodes: Arc<Mutex<Vec<Node>>>, history: Arc<Mutex<History>>) {
    let mut last_syncs = std::collections::BTreeMap::new();
    loop {
        for node in nodes.lock().iter() {
            let last_sync = node.instance.cluster().last_sync;
            if last_syncs.insert(node.life, last_sync) != Some(last_sync) {
                history.lock().lives[node.life].syncs.push(world.now());
            }
        }
        sleep(ms(250)).await;
    }
}

impl Run<'_> {
    async fn play(&mut self, event: Event) {
        match event {
            Event::Burst { path, requests, only_on } => {
                for _ in 0..requests {
                    let choice = only_on.unwrap_or_else(|| self.random.usize(..64));
                    self.call(choice, PATHS[path]);
                }
            }
            Event::Join if self.nodes.lock().len() < 64 => self.join().await,
            Event::Join => {}
            Event::FailedJoin(calls) => {
                let doomed = self.world.build(self.scenario.policy(), 0).await;
                doomed.link.faults.lock().calls_left = Some(calls);
                self.chores.spawn(async move {
                    _ = doomed.start().await;
                    doomed.crash();
                });
            }
            Event::Close(choice) => self.close(choice),
            Event::Crash(choice) => {
                let Some(node) = self.remove(choice) else { return };
                self.history.lock().lives[node.life].died_at = Some(self.world.now());
                node.calls.lock().abort_all();
                node.instance.crash();
            }
            Event::CutOff { instance, cut, millis } => {
                let all = self.nodes.lock().clone();
                let chosen = instance.map_or(all, |choice| self.pick(choice).into_iter().collect());
                let links: Vec<_> =
                    chosen.iter().map(|node| (node.life, node.instance.link.clone())).collect();
                links.iter().for_each(|(_, link)| link.cut(cut));
                let from = self.world.now();
                let to = from + millis * SECOND / 1_000;
                let absences = links.iter().map(|(life, _)| Absence { life: *life, cut, from, to });
                self.history.lock().absences.extend(absences);
                self.history.lock().long_absences += u64::from(millis >= LONG_ABSENCE);
                let history = self.history.clone();
                self.chores.spawn(async move {
                    sleep(ms(millis)).await;
                    let is_alive =
                        |(life, _): &&(usize, _)| history.lock().lives[*life].died_at.is_none();
                    links.iter().filter(is_alive).for_each(|(_, link)| link.cut(Cut::No));
                });
            }
            Event::Reset => {
                let asked_at = self.world.now();
                let daily = self.admin.rules().into_iter().find(|rule| rule.subject() == "/day");
                self.admin.reset_rule(daily.unwrap().id()).await.unwrap();
                self.history.lock().reset = Some((asked_at, self.world.now()));
            }
            Event::Edit => {
                self.edits += 1;
                self.admin.replace_config_rules(self.scenario.rules(self.edits)).await.unwrap();
            }
            Event::EmptyStore => {
                self.world.wipe_store();
                self.history.lock().blind_spots += 1;
            }
            Event::StepStoreClock(seconds) => self.world.step_store_clock(seconds),
        }
    }

    fn pick(&self, choice: usize) -> Option<Node> {
        let nodes = self.nodes.lock();
        nodes.get(choice.checked_rem(nodes.len())?).cloned()
    }

    /// The last instance stays, to carry the cluster's time over a step of the store's clock.
    fn remove(&self, choice: usize) -> Option<Node> {
        let mut nodes = self.nodes.lock();
        let index = choice % nodes.len();
        (nodes.len() > 1).then(|| nodes.remove(index))
    }

    async fn join(&mut self) {
        let instance =
            self.world.build(self.scenario.policy(), self.random.i64(-5_000..5_000)).await;
        let (nodes, history, faults) =
            (self.nodes.clone(), self.history.clone(), self.scenario.faults);
        if self.random.bool() {
            instance.link.slow_down_old_rows().await;
        }
        self.chores.spawn(async move {
            instance.start_quickly().await.unwrap();
            *instance.link.faults.lock() = faults;
            let (mut nodes, mut history) = (nodes.lock(), history.lock());
            let peers = instance.cluster().peers;
            let is_unknown = |node: &Node| {
                let writer = node.instance.cluster().writer;
                !peers.iter().any(|peer| peer.writer == writer && peer.alive)
            };
            history.blind_spots += u64::from(nodes.iter().any(is_unknown));
            nodes.push(Node { instance, life: history.lives.len(), calls: Arc::default() });
            history.lives.push(Life::default());
        });
    }

    fn close(&mut self, choice: usize) {
        let Some(node) = self.remove(choice) else { return };
        let (history, world) = (self.history.clone(), self.world.clone());
        self.chores.spawn(async move {
            node.finish_calls().await;
            let closed = node.instance.close().await;
            let life = &mut history.lock().lives[node.life];
            life.untracked = untracked(&node.instance);
            life.died_at = closed.is_err().then(|| world.now());
        });
    }

    fn call(&mut self, choice: usize, path: &str) {
        let Some(Node { instance, life, calls }) = self.pick(choice) else { return };
        let path = format!("{path}/{}", self.random.u64(..self.scenario.children()));
        let (world, history) = (self.world.clone(), self.history.clone());
        let (delay, lasts) = (ms(self.random.u64(..10)), ms(self.random.u64(..600)));
        let (input, used) = (self.random.u64(5..=10), self.random.u64(..=5));
        calls.lock().spawn(async move {
            sleep(delay).await;
            let asked_at = world.now();
            let request = Request::new(Subjects::user_path(&path).model(MODEL));
            let outcome = instance.acquire(&request.tokens(input, 0)).await;
            let (at, local_at) = (world.now(), instance.now());
            let (mut reservation, index) = {
                let mut history = history.lock();
                // Before it asks for room, a request may look for a second whether holds are freed.
                let has_holds = path.starts_with("/slots") || path.starts_with("/tokens");
                let wait = (at - asked_at).saturating_sub(if has_holds { SECOND } else { 0 });
                history.longest_wait = history.longest_wait.max(wait);
                let reservation = match outcome {
                    Ok(reservation) => reservation,
                    Err(refusal) => {
                        history.refusals.push(Refused {
                            path,
                            asked_at,
                            at,
                            tokens: input,
                            refusal,
                        });
                        return;
                    }
                };
                history.admissions.push(Admission {
                    path,
                    life,
                    asked_at,
                    at,
                    local_at,
                    ended_at: Nanos::MAX,
                    held_tokens: input,
                    tokens: 0,
                });
                (reservation, history.admissions.len() - 1)
            };
            sleep(lasts).await;
            reservation.settle(Usage::tokens(used, 0));
            let admission = &mut history.lock().admissions[index];
            (admission.ended_at, admission.tokens) = (world.now(), used);
        });
    }

    async fn finish_chores(&mut self) {
        std::mem::take(&mut self.chores).join_all().await;
    }

    async fn calm_down(&mut self) {
        self.finish_chores().await;
        let nodes = self.nodes.lock().clone();
        for node in &nodes {
            *node.instance.link.faults.lock() = Faults::default();
            node.finish_calls().await;
        }
        // An instance whose id was taken over may wait for a dead holder, and then for its peers.
        let deadline = self.world.now() + 7 * SECOND;
        let is_healthy = |node: &Node| node.instance.cluster().health == Health::Healthy;
        while !nodes.iter().all(is_healthy) && self.world.now() < deadline {
            pass(0.25).await;
        }
        let has_deaths = self.history.lock().lives.iter().any(|life| life.died_at.is_some());
        pass(if has_deaths { 8.0 } else { 3.5 }).await;
    }

    async fn take_stock(self) -> History {
        let mut history = std::mem::take(&mut *self.history.lock());
        let nodes = self.nodes.lock().clone();
        let newcomer = self.world.start().await;
        for node in &nodes {
            assert_eq!(node.instance.cluster().health, Health::Healthy);
            history.lives[node.life].untracked = untracked(&node.instance);
        }
        let children = (0..self.scenario.children()).map(|child| format!("/each/{child}"));
        let paths =
            ["/", "/day", "/slots", "/tokens"].map(String::from).into_iter().chain(children);
        for instance in nodes.iter().map(|node| &node.instance).chain([&newcomer]) {
            let mut view = Vec::new();
            for path in paths.clone() {
                let status = instance.fetched(&path).await;
                view.push((path, status));
            }
            history.views.push(view);
        }
        let used = history.views[0][1].1.used[Dimension::Requests];
        if used > 0 {
            let left = self.scenario.limit.saturating_sub(used) as usize;
            history.top_up = crate::world::burst(&[newcomer], "/day", left + 2).await as u64;
        }
        history
    }
}

impl Node {
    async fn finish_calls(&self) {
        let calls = std::mem::take(&mut *self.calls.lock());
        calls.join_all().await;
    }
}

fn untracked(instance: &Instance) -> u64 {
    instance.rules().iter().map(|rule| instance.rule_stats(rule.id()).unwrap().untracked).sum()
}
