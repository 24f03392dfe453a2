//! Within a crate, imports point one way.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use regex_lite::Regex;

/// For each module of a folder, those of its siblings that it names.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn entries(folder: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect()
}

fn name(path: &Path) -> String {
    path.file_stem().unwrap().to_string_lossy().into()
}

/// The first names in the paths that follow `prefix`: `a` and `b` for `prefix::{a::X, b}`.
fn names_after(prefix: &str, code: &str) -> BTreeSet<String> {
    let path = Regex::new(&format!(r"(?:^|[^:\w]){prefix}::(\w+|\{{[^;]*\}})")).unwrap();
    let first_name = Regex::new(r"(?:^\{?|,)\s*(\w+)").unwrap();
    let mut names = BTreeSet::new();
    for path in path.captures_iter(code) {
        names.extend(
            first_name
                .captures_iter(&path[1])
                .map(|name| name[1].to_owned()),
        );
    }
    names
}

/// What a module names in its parent, which all can reach as `parent`, and it also as `up`.
fn imports_of(module: &Path, parent: &str, up: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    if module.is_dir() {
        for child in entries(module) {
            let up = if name(&child) == "mod" {
                up.into()
            } else {
                format!("super::{up}")
            };
            names.extend(imports_of(&child, parent, &up));
        }
    } else if module.extension().is_some_and(|kind| kind == "rs") && name(module) != "tests" {
        let text = std::fs::read_to_string(module).unwrap();
        let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let code: Vec<_> = code
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .collect();
        names.extend(names_after(parent, &code.join("\n")));
        names.extend(names_after(up, &code.join("\n")));
    }
    names
}

/// The modules that are left once all that import nothing more have been taken away.
fn circles(mut imports: Imports) -> Imports {
    loop {
        let before = imports.len();
        let left: BTreeSet<_> = imports.keys().cloned().collect();
        imports.retain(|module, named| {
            named
                .iter()
                .any(|other| other != module && left.contains(other))
        });
        if imports.len() == before {
            return imports;
        }
    }
}

fn check(folder: &Path, path: &str) {
    let mut imports = Imports::new();
    for module in entries(folder) {
        imports.insert(name(&module), imports_of(&module, path, "super"));
        if module.is_dir() {
            check(&module, &format!("{path}::{}", name(&module)));
        }
    }
    assert_eq!(circles(imports), Imports::new(), "in {}", folder.display());
}

#[test]
fn no_modules_import_each_other() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    for part in [
        "agent",
        "common",
        "coordinator",
        "credentials",
        "decide",
        "files",
        "model",
        "report",
        "sim",
        "stats",
        "telemetry",
    ] {
        check(&root.join(part).join("src"), "crate");
    }
    check(&root.join("cli"), "crate");
    check(&root.join("benches"), "crate");
}

#[test]
fn a_circle_is_found() {
    let imports = |a: &str, b: &str| {
        Imports::from([
            ("a".into(), names_after("crate", a)),
            ("b".into(), names_after("crate", b)),
        ])
    };
    assert_eq!(
        circles(imports("use crate::b::X;", "use crate::{c, a::Y};")).len(),
        2
    );
    assert!(circles(imports("use crate::b::X;", "use crate::c::a;")).is_empty());
}

#[test]
fn a_stage_imports_only_those_before_it() {
    let stages = ["fleet", "target", "plan", "execute", "analyze", "output"];
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("coordinator/src");
    for (place, stage) in stages.iter().enumerate() {
        let named = imports_of(&source.join(stage), "crate", "super");
        assert!(named.contains("error") || named.contains("plan"), "{stage}");
        for later in &stages[place + 1..] {
            assert!(!named.contains(*later), "{stage} imports {later}");
        }
    }
}
