//! Options for the linker.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // The tests start a debug build many thousand times, and half of each start would go to relocating it.
    if env::var("PROFILE").is_ok_and(|profile| profile == "debug") {
        println!("cargo::rustc-link-arg-bins=-no-pie");
    }
    // Every host has libpam.so.0, but only PAM's development package has the libpam.so that `-lpam`
    // looks for. This linker script stands in for it, so that the build needs no such package.
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    fs::write(out.join("libpam.so"), "INPUT(libpam.so.0)\n")?;
    println!("cargo::rustc-link-search=native={}", out.display());
    Ok(())
}
