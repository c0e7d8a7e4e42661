//! The tree of user paths that have rules.

use std::sync::Arc;

use compact_str::CompactString;

use super::{Listed, Map, Match, Matches, RuleHandle};
use crate::text::{TextKey, segment_end};

#[derive(Debug, Default)]
pub(super) struct PathNode {
    rules: Vec<Listed>,
    /// The rules that count each direct child.
    templates: Vec<Listed>,
    children: Map<CompactString, PathNode>,
    /// The child `*`.
    any: Option<Box<PathNode>>,
}

impl PathNode {
    pub fn insert(&mut self, listed: Listed) {
        let rule = Arc::clone(&listed.rule);
        let segments = rule.subject().split_terminator('/').skip(1);
        let node = segments.fold(self, |node, segment| match segment {
            "*" => node.any.get_or_insert_default(),
            name => node.children.entry(name.into()).or_default(),
        });
        if rule.spec().per_child { &mut node.templates } else { &mut node.rules }.push(listed);
    }

    pub fn remove(&mut self, handle: RuleHandle, path: &str) {
        let path = path.trim_start_matches('/');
        match path.split_once('/').unwrap_or((path, "")) {
            ("", _) => {
                self.rules.retain(|listed| listed.handle != handle);
                self.templates.retain(|listed| listed.handle != handle);
            }
            ("*", rest) => {
                self.any.iter_mut().for_each(|child| child.remove(handle, rest));
                self.any.take_if(|child| child.is_empty());
            }
            (name, rest) => {
                let Some(child) = self.children.get_mut(name) else { return };
                child.remove(handle, rest);
                if child.is_empty() {
                    self.children.remove(name);
                }
            }
        }
    }

    /// Shows `visit` every rule whose own path, or whose children's, may overlap these segments.
    pub fn overlapping<'r>(&'r self, segments: &[&str], visit: &mut impl FnMut(&'r Listed)) {
        if segments.len() <= 1 {
            self.templates.iter().for_each(&mut *visit);
        }
        let Some((first, rest)) = segments.split_first() else {
            return self.rules.iter().for_each(visit);
        };
        if *first == "*" {
            self.children.values().for_each(|child| child.overlapping(rest, visit));
        } else if let Some(child) = self.children.get(*first) {
            child.overlapping(rest, visit);
        }
        if let Some(any) = &self.any {
            any.overlapping(rest, visit);
        }
    }

    fn is_empty(&self) -> bool {
        self.rules.is_empty() && self.is_leaf()
    }

    #[inline]
    fn is_leaf(&self) -> bool {
        self.templates.is_empty() && self.children.is_empty() && self.any.is_none()
    }

    #[inline]
    pub fn find<'r, 'a>(&'r self, path: &'a str, found: &mut Matches<'r, 'a>) {
        self.walk(if path == "/" { "" } else { path }, 0, None, found);
    }

    /// This node stands for `path[..end]`. A counter's key runs from the first segment that the
    /// rule leaves open, which keeps most keys short enough to be stored inline.
    fn walk<'r, 'a>(
        &'r self,
        path: &'a str,
        mut end: usize,
        key_start: Option<usize>,
        found: &mut Matches<'r, 'a>,
    ) {
        let mut node = self;
        loop {
            for rule in &node.rules {
                let key = key_start.map_or("", |start| &path[start..end]);
                found.push(Match::new(rule, key));
            }
            if end == path.len() || node.is_leaf() {
                return;
            }
            let start = end + 1;
            let child_end = segment_end(path, start);
            for rule in &node.templates {
                let key = &path[key_start.unwrap_or(start)..child_end];
                found.push(Match::new(rule, key));
            }
            if let Some(any) = &node.any {
                any.walk(path, child_end, key_start.or(Some(start)), found);
            }
            let Some(child) = node.children.get(&TextKey(&path[start..child_end])) else { return };
            node = child;
            end = child_end;
        }
    }
}
