//! `onequeue assets install`, with an npm that makes up the packages. `scripts/test` runs the real
//! one, for the tests in a browser.

use onequeue_config::assets::{LIBRARIES, MANIFEST, are_in};

use crate::support::{Home, assert_has};

fn with_npm() -> Home {
    let home = Home::new();
    let mut npm = "#!/bin/bash\necho \"$*\" >~/npm-words\n".to_owned();
    for library in LIBRARIES {
        for file in library.files.iter().chain(&["README.md"]) {
            let file = format!("node_modules/{}/{}", library.package, file.replace('*', "x"));
            npm += &format!("install -Dm 600 package.json {file}\n");
        }
    }
    home.write("path/npm", npm);
    home
}

fn is_installed(home: &Home, dir: &str) -> bool {
    are_in(format!("{}/{dir}", home.dir()).as_ref())
}

#[test]
fn only_the_needed_files_are_kept_and_all_can_read_them() {
    let home = with_npm();
    let report = home.json("umask 077; onequeue assets install --json");
    assert_eq!(report["directory"], format!("{}/oq/assets", home.dir()));
    assert_eq!(report["in_use"], true);
    assert_has(&home.read("npm-words"), &["ci --ignore-scripts"]);
    let files = home.ok("find oq/assets -type f");
    assert_has(&files, &["uplot/LICENSE", "ace-builds/src-min-noconflict/mode-x.js"]);
    assert!(!files.contains("README"), "{files}");
    assert_eq!(home.ok("find oq/assets ! -perm -444 -o -type d ! -perm -111"), "");
}

#[test]
fn set_of_other_versions_is_not_installed_and_is_replaced_whole() {
    let home = with_npm();
    assert_has(&home.ok("onequeue assets install --to a/b"), &["ONEQUEUE_ASSETS"]);
    home.ok(&format!("sed -i 's/uplot@/uplot@0./' a/b/{MANIFEST} && touch a/b/left-over"));
    assert!(!is_installed(&home, "a/b"));
    assert_has(&home.ok("ONEQUEUE_ASSETS=a/b onequeue assets install"), &["Reload"]);
    assert!(is_installed(&home, "a/b"));
    assert_eq!(home.ok("ls -A a; find a -name left-over"), "b");
}

#[test]
fn failed_download_quotes_npm_and_leaves_the_old_set() {
    let home = with_npm();
    home.ok("onequeue assets install --to a/b");
    home.write("path/npm", "#!/bin/bash\necho 'npm error code ENOTFOUND' >&2; exit 1");
    home.sh("onequeue assets install --to a/b").refused(&["ENOTFOUND", "npm ping", "another host"]);
    assert!(is_installed(&home, "a/b"));
    assert_eq!(home.ok("ls -A a"), "b");
}

#[test]
fn without_npm_it_says_how_else_to_get_them() {
    let line = "program=$(command -v onequeue); PATH=/nowhere $program assets install";
    Home::new().sh(line).refused(&["npm is not on the PATH", "another host"]);
}

#[test]
fn directory_that_holds_something_else_is_not_replaced() {
    let home = with_npm();
    home.write("thesis/draft.tex", "years of work");
    for place in ["thesis", "thesis/draft.tex", "."] {
        home.sh(&format!("onequeue assets install --to {place}")).refused(&["something else"]);
    }
    assert_eq!(home.read("thesis/draft.tex"), "years of work");
}
