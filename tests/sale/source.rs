//! What the compiler cannot check about the source: its SQL, its map, and which way imports run.

use std::path::{Path, PathBuf};

use seckill::infra::statement::Statement;
use sqlx::{Executor, SqlSafeStr};

use crate::support::*;

const MAP: &str = include_str!("../../src/lib.rs");

fn root() -> &'static Path {
    env!("CARGO_MANIFEST_DIR").as_ref()
}

fn rust_files(folder: &Path) -> Vec<(PathBuf, String)> {
    let read = |path: PathBuf| match path.extension() {
        None => rust_files(&path),
        Some(kind) if kind == "rs" => vec![(path.clone(), std::fs::read_to_string(path).unwrap())],
        Some(_) => Vec::new(),
    };
    std::fs::read_dir(folder).unwrap().flat_map(|entry| read(entry.unwrap().path())).collect()
}

fn modules() -> Vec<&'static str> {
    let declared = |line: &'static str| {
        line.trim_start_matches("pub ").strip_prefix("mod ")?.strip_suffix(';')
    };
    MAP.lines().filter_map(declared).collect()
}

#[tokio::test]
async fn every_statement_fits_the_schema() {
    let app = TestApp::builder().instances(1).start().await;
    let misfit = async |text: &'static str| {
        let prepared = app.stores.db.prepare(text.into_sql_str()).await;
        prepared.err().map(|error| format!("{error}: {text}"))
    };
    let (mut known, mut misfits) = (0, Vec::new());
    for Statement(text) in inventory::iter::<Statement> {
        misfits.extend(misfit(text).await);
        known += 1;
    }
    assert!(misfits.is_empty(), "{}", misfits.join("\n\n"));
    assert!(misfit("SELECT no_such_column FROM orders").await.is_some());

    let mut written = 0;
    for module in modules().into_iter().filter(|module| *module != "tools") {
        for (path, source) in rust_files(&root().join("src").join(module)) {
            let verbs = ["\"SELECT ", "\"INSERT ", "\"UPDATE ", "\"DELETE ", "\"WITH "];
            for (at, _) in verbs.iter().flat_map(|verb| source.match_indices(verb)) {
                assert!(
                    source[..at].trim_end().ends_with("sql!("),
                    "{path:?} has SQL outside `sql!`"
                );
                written += 1;
            }
        }
    }
    assert_eq!(known, written);
    app.finish().await;
}

#[test]
fn a_module_imports_only_those_after_it() {
    let modules = modules();
    for (place, module) in modules.iter().enumerate() {
        for (path, source) in rust_files(&root().join("src").join(module)) {
            let groups =
                source.split("use crate::{").skip(1).filter_map(|rest| rest.split(';').next());
            let grouped: Vec<_> =
                groups.flat_map(|group| group.split([',', '}', ':'])).map(str::trim).collect();
            for above in &modules[..place] {
                let is_named =
                    source.contains(&format!("crate::{above}")) || grouped.contains(above);
                assert!(!is_named, "{path:?} imports {above}");
            }
            let is_for_tools =
                !["cli", "tools"].contains(module) && source.contains("crate::tools");
            assert!(!is_for_tools, "{path:?} imports tools");
        }
    }
}

#[test]
fn the_map_names_files_that_exist() {
    let paths: Vec<_> = (MAP.split([' ', '`']))
        .filter(|word| word.starts_with("src/") || word.starts_with("lua/"))
        .collect();
    assert!(paths.len() >= 8);
    paths.iter().for_each(|path| assert!(root().join(path).exists(), "{path}"));
}
