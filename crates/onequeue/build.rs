//! Options for the linker.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // The tests start a debug build many thousand times, and half of each start would go to relocating it.
    if env::var("PROFILE").is_ok_and(|profile| profile == "debug") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
}
