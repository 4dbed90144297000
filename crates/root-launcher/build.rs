//! Lets the linker find PAM without PAM's development package.

use std::path::PathBuf;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    // Every host has libpam.so.0, but only the development package has the libpam.so that `-lpam`
    // looks for. This linker script stands in for that file.
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap_or_default());
    fs::write(out.join("libpam.so"), "INPUT(libpam.so.0)\n")?;
    println!("cargo::rustc-link-search=native={}", out.display());
    Ok(())
}
