//! The broker's components use each other in one direction only.

use std::path::Path;

use regex_lite::Regex;
use walkdir::WalkDir;

/// Each module may use only those before it.
const LAYERS: &str = "crash tasks keyed_lock per_user_limit env spool_key jobs clusters numbering access adoption \
                      routing dispatch reconcile query admission control maintenance lib";

#[test]
fn no_component_uses_one_above_it() {
    let layer_of = |module: &str| LAYERS.split_whitespace().position(|layer| layer == module);
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let path_in_crate = Regex::new(r"\bcrate::(\w+|\{[^}]*\})").unwrap();
    let mut checked = 0;
    for file in WalkDir::new(&source).into_iter().map(Result::unwrap) {
        if !file.file_type().is_file() {
            continue;
        }
        let path = file.path().strip_prefix(&source).unwrap();
        let module = Path::new(path.iter().next().unwrap()).file_stem().unwrap().to_str().unwrap();
        let own = layer_of(module).unwrap_or_else(|| panic!("add {module} to LAYERS"));
        let text = std::fs::read_to_string(file.path()).unwrap();
        for found in path_in_crate.captures_iter(&text) {
            for used in found[1].trim_matches(['{', '}']).split(',').map(str::trim) {
                // A name that is no layer is an item of lib.rs, which is above all of them.
                let is_below = layer_of(used).is_some_and(|layer| layer <= own);
                assert!(is_below, "{} uses crate::{used}", path.display());
                checked += 1;
            }
        }
    }
    assert!(checked > 0);
}
