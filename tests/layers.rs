//! Checks the direction of imports, by reading the source.

use std::path::{Path, PathBuf};

/// Each top-level module with those that it may name. `error` is below all of them.
const LAYERS: [(&str, &[&str]); 8] = [
    ("api", &["link", "backend", "swallowed", "os"]),
    ("link", &["engine", "backend", "swallowed", "os"]),
    ("engine", &["backend", "swallowed", "os"]),
    ("backend", &["swallowed", "os", "sys"]),
    ("swallowed", &["os"]),
    ("os", &[]),
    ("sys", &[]),
    ("error", &[]),
];

/// The lines of code, without comments and without the tests at the end, of a file or a folder.
fn code(path: &Path) -> Vec<(PathBuf, String)> {
    if path.is_dir() {
        return path.read_dir().unwrap().flat_map(|entry| code(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path.with_extension("rs")).unwrap_or_default();
    let lines = text
        .lines()
        .take_while(|line| *line != "#[cfg(test)]")
        .filter(|line| !line.trim_start().starts_with("//"));
    vec![(path.to_owned(), Vec::from_iter(lines).join("\n"))]
}

/// The names that follow `prefix`, alone or in braces: `a` and `c` for `prefix::{a::b, c}`.
fn named_after<'a>(text: &'a str, prefix: &str) -> Vec<&'a str> {
    let word =
        |text: &'a str| text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
    let names = |rest: &'a str| match rest.strip_prefix('{') {
        Some(list) => list.split(';').next().unwrap().split(',').map(word).collect(),
        None => vec![word(rest)],
    };
    text.split(prefix).skip(1).flat_map(names).collect()
}

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

#[test]
fn each_layer_names_only_those_below_it() {
    let mut modules = Vec::from_iter(source().read_dir().unwrap().map(|entry| entry.unwrap().path()));
    modules.retain(|path| !path.ends_with("lib.rs"));
    assert_eq!(modules.len(), LAYERS.len());
    for (layer, below) in LAYERS {
        for (file, text) in code(&source().join(layer)) {
            let allowed =
                |name: &str| [layer, "error", "stream_api"].contains(&name) || below.contains(&name);
            let wrong =
                Vec::from_iter(named_after(&text, "crate::").into_iter().filter(|name| !allowed(name)));
            assert!(wrong.is_empty(), "{} names {wrong:?}", file.display());
        }
    }
}

#[test]
fn only_os_calls_the_system_and_only_link_knows_of_other_copies() {
    for (owner, words) in [("os", &["libc::", "std::os::"][..]), ("link", &["Seam", "Remote", "::Local"])] {
        for (file, text) in
            code(&source()).into_iter().filter(|(file, _)| !file.starts_with(source().join(owner)))
        {
            let is_generated = file.starts_with(source().join("sys"));
            assert!(
                is_generated || !words.iter().any(|word| text.contains(word)),
                "{} has one of {words:?}",
                file.display()
            );
        }
    }
}

/// The folder's mod.rs lists its files, as "1. `name`: ...", each standing only on those before it.
#[test]
fn each_part_of_the_engine_names_only_those_listed_before_it() {
    for folder in ["engine", "engine/current"] {
        let note = std::fs::read_to_string(source().join(folder).join("mod.rs")).unwrap();
        let listed = note.lines().filter_map(|line| Some(line.split_once(". `")?.1.split_once("`: ")?.0));
        let listed = Vec::from_iter(listed);
        assert_eq!(listed.len() + 1, source().join(folder).read_dir().unwrap().count(), "{folder}");
        for (index, part) in listed.iter().enumerate() {
            for (file, text) in code(&source().join(folder).join(part)) {
                let is_direct = file.parent() == Some(&source().join(folder)) || file.ends_with("mod.rs");
                let mut named = named_after(&text, &format!("crate::{}::", folder.replace('/', "::")));
                named.extend(named_after(&text, "super::").into_iter().filter(|_| is_direct));
                named.retain(|name| listed[index + 1..].contains(name));
                assert!(named.is_empty(), "{} names {named:?}", file.display());
            }
        }
    }
}
