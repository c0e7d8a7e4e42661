//! One run: which step comes next, and when the instances are checked.

use std::time::Duration;

use fastrand::Rng;
use tokenweir::{Nanos, SECOND, to_timestamp};
use tokio::time::sleep;

use super::account::{Account, budgets_of};
use super::budgets::{Budget, MODELS, Name};
use super::cluster::Cluster;
use super::versions::Versions;
use crate::link::Faults;
use crate::world::{Instance, World, pass};

const STEPS: usize = 50;
const MOST_INSTANCES: usize = 4;
/// How many seconds it may take until all instances know of a change.
pub const UNTIL_IN_STEP: u64 = 4;
/// No step takes longer, so none begins this close to the end of a raise.
pub const LONGEST_STEP: Nanos = 15 * SECOND;

/// Each step is done to the real instances, and noted in the plain account.
pub struct Run {
    pub random: Rng,
    pub world: World,
    pub faults: Faults,
    /// Refunds stay clear of buckets, so some runs have none.
    pub has_buckets: bool,
    pub cluster: Cluster,
    pub versions: Versions,
    pub account: Account,
    /// What `per_child` was when the members' budget was last in force.
    pub per_child: bool,
    /// Whether a count has had a reason to fall since the instances were last in step.
    may_have_fallen: bool,
    history: Vec<String>,
}

impl Drop for Run {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.history.join("\n"));
        }
    }
}

pub async fn run(seed: u64) {
    let mut random = Rng::with_seed(seed);
    let faults =
        Faults { slow: random.u32(..30), repeated: random.u32(..100), ..Faults::default() };
    let mut run = Run {
        has_buckets: random.bool(),
        random,
        world: World::new(seed),
        faults,
        cluster: Cluster::new(),
        versions: Versions::default(),
        account: Account::default(),
        per_child: true,
        may_have_fallen: false,
        history: Vec::new(),
    };
    for _ in 0..STEPS {
        run.let_raises_end().await;
        run.step().await;
    }
    run.let_raises_end().await;
    run.start(None).await;
}

impl Run {
    async fn step(&mut self) {
        let nodes = self.cluster.nodes.len();
        match self.random.u8(..100) {
            _ if nodes == 0 => self.start_another().await,
            0..8 if nodes < MOST_INSTANCES => self.start_another().await,
            0..15 => self.restart().await,
            15..20 => self.stop().await,
            20..28 => self.reload().await,
            28..33 => self.refund().await,
            33..40 => self.flip_an_override().await,
            40..75 => self.change_by_hand().await,
            _ => self.spend().await,
        }
    }

    pub fn note(&mut self, event: String) {
        self.history.push(format!("{:.3}: {event}", to_timestamp(self.world.now())));
    }

    pub fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        self.random.choice(items).unwrap().clone()
    }

    pub fn some_instance(&mut self) -> (usize, Instance) {
        let node = self.random.choice(&self.cluster.nodes).unwrap();
        (node.process, node.instance.clone())
    }

    async fn let_raises_end(&mut self) {
        while let Some(end) = self.versions.next_end()
            && end < self.world.now() + LONGEST_STEP
        {
            sleep(Duration::from_nanos(end.saturating_sub(self.world.now()))).await;
            self.note("a raise ends".into());
            self.versions.end_raises(end);
            self.note_a_switch_of_per_child();
            self.bring_into_step(UNTIL_IN_STEP).await;
        }
    }

    pub fn note_a_switch_of_per_child(&mut self) {
        let Some(rule) = self.versions.in_force(Name::Budget(Budget::Members)) else { return };
        if std::mem::replace(&mut self.per_child, rule.per_child) != rule.per_child {
            self.account.clear(Budget::Members);
            self.allow_a_fall(Budget::Members);
        }
    }

    pub fn allow_a_fall(&mut self, budget: Budget) {
        self.cluster.allow_a_fall(budget);
        self.may_have_fallen = true;
    }

    /// Whether it makes no difference that an instance still goes by these earlier rules.
    pub fn counts_as(&self, before: &Versions) -> bool {
        let now = &self.versions;
        let is_alike = |(_, spender)| {
            let budgets = |versions| MODELS.map(|model| budgets_of(versions, spender, model));
            budgets(before) == budgets(now)
                && before.stands_alone(spender) == now.stands_alone(spender)
        };
        !self.may_have_fallen && Budget::with_spenders().all(is_alike)
    }

    pub async fn bring_into_step(&mut self, seconds: u64) {
        for _ in 0..seconds * 2 {
            if !self.may_have_fallen {
                self.cluster.assert_no_count_fell_or_doubled(&self.versions, &self.account);
            }
            pass(0.5).await;
        }
        self.cluster.assert_in_step(&self.versions, &self.account);
        self.may_have_fallen = false;
    }
}
