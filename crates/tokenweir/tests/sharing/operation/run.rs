//! The steps of a run. Each is done to the real instances, and noted in the plain account.

use std::time::Duration;

use fastrand::Rng;
use tokenweir::{Error, Expected, Nanos, Policy, RuleSpec, SECOND, Usage, Window, to_timestamp};
use tokio::time::sleep;

use super::account::{Account, budgets_of};
use super::budgets::{Budget, MODELS, Name, Spender, subjects};
use super::cluster::Cluster;
use super::versions::{Edit, File, Versions};
use crate::link::Faults;
use crate::world::{Ending, Instance, World, ms, pass};

const STEPS: usize = 50;
const MOST_INSTANCES: usize = 4;
/// How many seconds it may take until all instances know of a change, or of a crash.
const UNTIL_IN_STEP: u64 = 4;
const UNTIL_MISSED: u64 = 10;
/// No step takes longer, so none begins this close to the end of a raise.
const LONGEST_STEP: Nanos = 15 * SECOND;
const RAISES_END_EVERY: Nanos = 2 * LONGEST_STEP;
const ZONES: [&str; 3] = ["UTC", "Asia/Tokyo", "America/New_York"];

struct Run {
    random: Rng,
    world: World,
    faults: Faults,
    /// When a bucket becomes a window, only the fullest instance's view of it is kept. So a run with
    /// buckets lets no spending that peers have yet to see meet the end of one.
    has_buckets: bool,
    cluster: Cluster,
    versions: Versions,
    account: Account,
    /// What `per_child` was when the members' budget was last in force.
    per_child: bool,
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
            0..12 if nodes < MOST_INSTANCES => self.start_another().await,
            0..6 => self.stop().await,
            6..17 => self.restart().await,
            17..20 => self.stop().await,
            20..28 => self.reload().await,
            28..33 => self.refund().await,
            33..70 => self.change_by_hand().await,
            _ => self.spend().await,
        }
    }

    fn note(&mut self, event: String) {
        self.history.push(format!("{:.3}: {event}", to_timestamp(self.world.now())));
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        self.random.choice(items).unwrap().clone()
    }

    fn some_instance(&mut self) -> (usize, Instance) {
        let node = self.random.choice(&self.cluster.nodes).unwrap();
        (node.process, node.instance.clone())
    }

    // Spending

    fn some_spender(&mut self) -> Spender {
        let budget = self.pick(&Budget::ALL);
        self.pick(&budget.spenders())
    }

    /// What an override counts while it stands alone belongs to no budget, so nobody spends then.
    async fn spend(&mut self) {
        for _ in 0..self.random.usize(1..12) {
            let (process, instance) = self.some_instance();
            let spender = self.some_spender();
            let model = self.pick(&MODELS);
            if !self.versions.stands_alone(spender) {
                self.note(format!("process {process} charges {spender} for {model}"));
                self.charge(&instance, spender, model).await;
            }
        }
        if self.has_buckets {
            self.bring_into_step(UNTIL_IN_STEP).await;
        }
    }

    async fn charge(&mut self, instance: &Instance, spender: Spender, model: &'static str) {
        drop(instance.acquire(&subjects(spender, model).into()).await.unwrap());
        for budget in budgets_of(&self.versions, spender, model) {
            self.account.charge(budget, spender);
        }
    }

    /// Takes back a request that every instance has seen. Peers' buckets hear of no refund.
    async fn refund(&mut self) {
        let (process, instance) = self.some_instance();
        let spender = self.some_spender();
        let concerns_spender = |name: &Name| name.budget().spenders().contains(&spender);
        let has_bucket = self.versions.buckets().iter().any(concerns_spender);
        if self.versions.stands_alone(spender) || has_bucket {
            return;
        }
        self.note(format!("process {process} charges {spender}, and refunds that later"));
        self.charge(&instance, spender, MODELS[0]).await;
        self.bring_into_step(UNTIL_IN_STEP).await;
        let usage = Usage { requests: 1, ..Usage::default() };
        instance.refund(subjects(spender, MODELS[0]), usage).unwrap();
        for budget in budgets_of(&self.versions, spender, MODELS[0]) {
            self.account.refund(budget, spender);
            self.allow_a_fall(budget);
        }
        self.bring_into_step(UNTIL_IN_STEP).await;
    }

    // Random rules

    fn some_name(&mut self) -> Name {
        let budget = self.pick(&Budget::ALL);
        if budget == Budget::Total || self.random.bool() {
            Name::Budget(budget)
        } else {
            Name::Override(budget, self.pick(&budget.spenders()))
        }
    }

    fn some_cap(&mut self) -> Edit {
        Edit::Cap(self.random.u64(1_000..2_000))
    }

    fn some_window(&mut self) -> Edit {
        match self.random.u8(..4) {
            0 => Edit::Window(Window::Sliding),
            1 if self.has_buckets => Edit::Window(Window::Bucket),
            _ => Edit::Zone(self.pick(&ZONES)),
        }
    }

    fn some_filter(&mut self) -> Edit {
        let models = &MODELS[..self.random.usize(..=MODELS.len())];
        Edit::Filter(models.iter().map(|model| (*model).into()).collect())
    }

    /// An override gets no filter, which would make it a pool.
    fn some_edit(&mut self, name: Name) -> Edit {
        match (self.random.u8(..4), name) {
            (0, _) => self.some_cap(),
            (1, Name::Budget(_)) => self.some_filter(),
            _ => self.some_window(),
        }
    }

    fn some_rule(&mut self, name: Name) -> RuleSpec {
        let mut rule = name.bare_rule();
        self.some_cap().apply_to(&mut rule);
        if matches!(name, Name::Budget(_)) {
            self.some_filter().apply_to(&mut rule);
        }
        if matches!(name, Name::Budget(_)) || self.random.u8(..3) == 0 {
            self.some_window().apply_to(&mut rule);
        }
        rule
    }

    /// A file that some instance has had, or one that differs from it in a rule or two.
    fn some_file(&mut self) -> usize {
        let mut file = self.random.choice(&self.versions.files).cloned().unwrap_or_else(|| {
            Budget::ALL.map(Name::Budget).map(|name| (name, self.some_rule(name))).into()
        });
        for _ in 0..self.random.u8(..3) {
            let name = self.some_name();
            if file.remove(&name).is_none() || self.random.bool() {
                file.insert(name, self.some_rule(name));
            }
        }
        let lacks = |budget: &Budget| !file.contains_key(&Name::Budget(*budget));
        let missing: Vec<_> = Budget::ALL.into_iter().filter(lacks).collect();
        file.retain(|name, _| !matches!(name, Name::Override(of, _) if missing.contains(of)));
        if file == File::new() { self.some_file() } else { self.versions.see(file) }
    }

    // Changes by hand

    async fn change_by_hand(&mut self) {
        let before = self.versions.clone();
        let (process, instance) = self.some_instance();
        let name = self.some_name();
        self.note(format!("process {process} turns to {name:?}"));
        let is_in_force = self.versions.in_force(name).is_some();
        let lacks_template =
            matches!(name, Name::Override(budget, _) if !self.versions.is_template(budget));
        match self.random.u8(..20) {
            0..4 if is_in_force => self.delete(&instance, name).await,
            _ if lacks_template && is_in_force => self.delete(&instance, name).await,
            _ if lacks_template => {
                let refused = instance.put_rule(self.some_rule(name), Expected::Anything).await;
                assert!(matches!(refused, Err(Error::Invalid { .. })), "{refused:?}");
            }
            4..7 if is_in_force => self.reset(&instance, name).await,
            7..13 if is_in_force => self.patch(&instance, name).await,
            _ => self.put(&instance, name).await,
        }
        self.note_a_switch_of_per_child();
        let is_counted_alike = self.counts_as(&before);
        if is_counted_alike {
            // The other instances have yet to hear of the change.
            self.spend().await;
        }
        if is_counted_alike && self.random.bool() {
            self.cluster.assert_no_count_fell_or_doubled(&self.versions, &self.account);
            sleep(ms(self.random.u64(..1_500))).await;
        } else {
            self.bring_into_step(UNTIL_IN_STEP).await;
        }
    }

    async fn put(&mut self, instance: &Instance, name: Name) {
        let mut rule = self.some_rule(name);
        if let Some(in_force) = self.versions.in_force(name) {
            rule.per_child = in_force.per_child;
        }
        if self.random.bool() {
            let earliest = (self.world.now() + LONGEST_STEP).next_multiple_of(RAISES_END_EVERY);
            let end = earliest + self.random.u64(..2) * RAISES_END_EVERY;
            rule.expires_at = Some(to_timestamp(end));
        }
        self.note(format!("put {}", serde_json::json!(rule)));
        instance.put_rule(rule.clone(), Expected::Anything).await.unwrap();
        self.versions.put(name, rule);
    }

    async fn patch(&mut self, instance: &Instance, name: Name) {
        let can_switch = name == Name::Budget(Budget::Members) && !self.versions.is_raised(name);
        let edit = if can_switch && self.random.bool() {
            Edit::PerChild(!self.per_child)
        } else {
            self.some_edit(name)
        };
        self.note(format!("patch {}", edit.as_patch()));
        let patch = serde_json::from_value(edit.as_patch()).unwrap();
        instance.patch_rule(name.id(), patch, Expected::Anything).await.unwrap();
        self.versions.patch(name, &edit);
    }

    async fn delete(&mut self, instance: &Instance, name: Name) {
        self.note("delete".into());
        let outcome = instance.delete_rule(name.id()).await;
        if self.versions.delete(name) {
            outcome.unwrap();
        } else {
            assert!(matches!(outcome, Err(Error::ConfigRule)), "{outcome:?}");
        }
        if let (Name::Budget(budget), None) = (name, self.versions.in_force(name)) {
            self.account.clear(budget);
            self.allow_a_fall(budget);
        }
    }

    async fn reset(&mut self, instance: &Instance, name: Name) {
        let budget = name.budget();
        self.allow_a_fall(budget);
        if let Name::Override(_, spender) = name {
            self.note("reset".into());
            instance.reset_rule(name.id()).await.unwrap();
            self.account.clear_child(budget, spender);
        } else if self.versions.is_template(budget) && self.random.bool() {
            let spender = self.pick(&budget.spenders());
            self.note(format!("reset {spender}"));
            instance.reset_child(name.id(), spender).await.unwrap();
            self.account.clear_child(budget, spender);
        } else {
            self.note("reset".into());
            instance.reset_rule(name.id()).await.unwrap();
            self.account.clear(budget);
        }
    }

    // Instances and their files

    async fn start_another(&mut self) {
        let file = (self.random.u8(..4) > 0).then(|| self.some_file());
        self.start(file).await;
    }

    async fn start(&mut self, file: Option<usize>) {
        let instance = self.world.build(Policy::default(), self.random.i64(-5_000..5_000)).await;
        self.note("start".into());
        if let Some(file) = file {
            self.load(&instance, file).await;
        }
        instance.start().await.unwrap();
        *instance.link.faults.lock() = self.faults;
        self.cluster.add(instance, file);
        self.follow_the_files();
        self.bring_into_step(UNTIL_IN_STEP).await;
    }

    async fn load(&mut self, instance: &Instance, file: usize) {
        let rules: Vec<_> = self.versions.files[file].values().cloned().collect();
        self.note(format!("load file {file}: {}", serde_json::json!(rules)));
        instance.replace_config_rules(rules).await.unwrap();
    }

    async fn reload(&mut self) {
        let before = self.versions.clone();
        let file = self.some_file();
        let index = self.random.usize(..self.cluster.nodes.len());
        let node = &mut self.cluster.nodes[index];
        node.file = Some(file);
        let (process, instance) = (node.process, node.instance.clone());
        self.note(format!("process {process} reloads"));
        self.load(&instance, file).await;
        self.follow_the_files();
        if self.counts_as(&before) {
            self.spend().await;
        }
        self.bring_into_step(UNTIL_IN_STEP).await;
    }

    /// Returns the file of the instance that it ended.
    async fn end_one(&mut self, ending: Ending) -> Option<usize> {
        let node = self.cluster.nodes.remove(self.random.usize(..self.cluster.nodes.len()));
        self.note(format!("process {} ends: {ending:?}", node.process));
        node.instance.end(ending).await;
        node.file
    }

    async fn stop(&mut self) {
        let ending = self.pick(&Ending::BOTH);
        self.end_one(ending).await;
        self.follow_the_files();
        let seconds = if ending == Ending::Crash { UNTIL_MISSED } else { UNTIL_IN_STEP };
        self.bring_into_step(seconds).await;
    }

    async fn restart(&mut self) {
        let ending = self.pick(&Ending::BOTH);
        let file = self.end_one(ending).await;
        self.start(file).await;
    }

    fn follow_the_files(&mut self) {
        self.versions.set_live_files(self.cluster.live_files());
        self.note_a_switch_of_per_child();
    }

    // Time and checks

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

    fn note_a_switch_of_per_child(&mut self) {
        let Some(rule) = self.versions.in_force(Name::Budget(Budget::Members)) else { return };
        if std::mem::replace(&mut self.per_child, rule.per_child) != rule.per_child {
            self.account.clear(Budget::Members);
            self.allow_a_fall(Budget::Members);
        }
    }

    fn allow_a_fall(&mut self, budget: Budget) {
        self.cluster.allow_a_fall(budget);
        self.may_have_fallen = true;
    }

    /// Whether it makes no difference that an instance still goes by these earlier rules.
    fn counts_as(&self, before: &Versions) -> bool {
        let now = &self.versions;
        let is_alike = |(_, spender)| {
            let budgets = |versions| MODELS.map(|model| budgets_of(versions, spender, model));
            budgets(before) == budgets(now)
                && before.stands_alone(spender) == now.stands_alone(spender)
        };
        !self.may_have_fallen
            && Budget::with_spenders().all(is_alike)
            && before.buckets().iter().all(|bucket| now.buckets().contains(bucket))
    }

    async fn bring_into_step(&mut self, seconds: u64) {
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
