//! Steps that start and stop instances, and reload their files.

use tokenweir::Policy;

use super::run::{Run, UNTIL_IN_STEP};
use crate::world::{Ending, Instance};

/// How many seconds it may take until all instances have acted on a crash.
const UNTIL_MISSED: u64 = 10;

impl Run {
    pub async fn start_another(&mut self) {
        let file = (self.random.u8(..4) > 0).then(|| self.some_file());
        self.start(file).await;
    }

    pub async fn start(&mut self, file: Option<usize>) {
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

    pub async fn reload(&mut self) {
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

    pub async fn stop(&mut self) {
        let ending = self.pick(&Ending::BOTH);
        self.end_one(ending).await;
        self.wait_until_missed(ending).await;
    }

    pub async fn restart(&mut self) {
        let ending = self.pick(&Ending::BOTH);
        let file = self.end_one(ending).await;
        // What such a raise keeps would depend on whether the others notice the gap.
        if self.versions.raises_left_alone_by(&self.cluster.live_files()).is_empty() {
            self.start(file).await;
        } else {
            self.wait_until_missed(ending).await;
        }
    }

    async fn wait_until_missed(&mut self, ending: Ending) {
        self.follow_the_files();
        let seconds = if ending == Ending::Crash { UNTIL_MISSED } else { UNTIL_IN_STEP };
        self.bring_into_step(seconds).await;
    }

    fn follow_the_files(&mut self) {
        self.versions.set_live_files(self.cluster.live_files());
        self.note_a_switch_of_per_child();
    }
}
