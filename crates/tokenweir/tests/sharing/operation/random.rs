//! Random rules, edits and files.

use tokenweir::{RuleSpec, Window};

use super::budgets::{Budget, MODELS, Name};
use super::run::Run;
use super::versions::{Edit, File};

const ZONES: [&str; 3] = ["UTC", "Asia/Tokyo", "America/New_York"];

impl Run {
    pub fn some_name(&mut self) -> Name {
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

    pub fn some_window(&mut self) -> Edit {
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
    pub fn some_edit(&mut self, name: Name) -> Edit {
        match (self.random.u8(..4), name) {
            (0, _) => self.some_cap(),
            (1, Name::Budget(_)) => self.some_filter(),
            _ => self.some_window(),
        }
    }

    pub fn some_rule(&mut self, name: Name) -> RuleSpec {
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
    pub fn some_file(&mut self) -> usize {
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
}
