//! The server's imports run one way.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// For each part, the others that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

/// The part that a module belongs to: its top module, or one of the fronts.
fn part_of(module: &[&str]) -> String {
    let depth = if module.first() == Some(&"fronts") { 2 } else { 1 };
    module[..depth.min(module.len())].join("::")
}

/// The paths that a text starts with, such as `a::b` and `c` of `{a::b, c};`, and the text after.
fn paths(text: &str) -> (Vec<Vec<&str>>, &str) {
    let text = text.trim_start();
    if let Some(mut rest) = text.strip_prefix('{') {
        let mut all = Vec::new();
        while !rest.starts_with('}') {
            let (more, after) = paths(rest);
            all.extend(more);
            rest = after[after.find([',', '}']).unwrap()..].trim_start_matches(',').trim_start();
        }
        return (all, &rest[1..]);
    }
    let end = text.find(|letter: char| !letter.is_alphanumeric() && letter != '_').unwrap();
    let (name, rest) = text.split_at(end);
    let Some(rest) = rest.strip_prefix("::") else { return (vec![vec![name]], rest) };
    let (tails, rest) = paths(rest);
    (tails.into_iter().map(|tail| [vec![name], tail].concat()).collect(), rest)
}

/// The parts that a module's source names through `crate::` and `super::`.
fn parts_named(module: &[&str], source: &str) -> BTreeSet<String> {
    // In a module of unit tests, `super` is the file itself.
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let from_root = code.split("crate::").skip(1).map(|rest| (&module[..0], rest));
    let parent = &module[..module.len() - 1];
    let from_parent = code.split("use super::").skip(1).map(|rest| (parent, rest));
    let mut parts = BTreeSet::new();
    for (start, rest) in from_root.chain(from_parent) {
        for path in paths(rest).0 {
            let ups = path.iter().take_while(|name| **name == "super").count();
            parts.insert(part_of(&[&start[..start.len() - ups], &path[ups..]].concat()));
        }
    }
    parts.remove(&part_of(module));
    parts
}

fn read_imports(folder: &Path, parent: &[&str], imports: &mut Imports) {
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        let module = if name == "mod" { parent.to_vec() } else { [parent, &[name]].concat() };
        if path.is_dir() {
            read_imports(&path, &module, imports);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let named = parts_named(&module, &fs::read_to_string(&path).unwrap());
            imports.entry(part_of(&module)).or_default().extend(named);
        }
    }
}

/// What is left once each part that imports none of the others has been taken away, over and over.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let left = imports.clone();
        imports.retain(|_, named| named.iter().any(|part| left.contains_key(part)));
        if imports.len() == left.len() {
            return imports;
        }
    }
}

#[test]
fn no_parts_of_the_server_import_each_other() {
    let mut imports = Imports::new();
    read_imports(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut imports);
    assert!(imports["server"].contains("fronts::proxy"), "{imports:#?}");
    assert_eq!(circles(imports.clone()), Imports::new());

    let backwards = parts_named(&["fronts", "proxy", "call"], "use crate::{app::App, number};");
    imports.get_mut("fronts::proxy").unwrap().extend(backwards);
    assert!(circles(imports).contains_key("app"));
}
