//! The portal's browser libraries: which they are, and where an installation finds them.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::Paths;

/// If this variable is set, it names the only directory to look in.
pub const VARIABLE: &str = "ONEQUEUE_ASSETS";
/// The file that says what a directory of libraries holds.
pub const MANIFEST: &str = "onequeue-assets.txt";
/// Where a site's libraries go. They are not in its state directory, which belongs to the service
/// user, because root installs them.
const SYSTEM_WIDE: &str = "/usr/local/share/onequeue/assets";
const PACKAGED: &str = "/usr/share/onequeue/assets";

/// An npm package. `crates/onequeue/assets` pins the same versions, with their hashes.
pub struct Library {
    pub package: &'static str,
    pub version: &'static str,
    /// The files that are kept from the package. A name may contain one `*`.
    pub files: &'static [&'static str],
}

pub const LIBRARIES: &[Library] = &[
    Library {
        package: "@novnc/novnc",
        version: "1.7.0",
        files: &[
            "AUTHORS",
            "LICENSE.txt",
            "core/*.js",
            "core/crypto/*.js",
            "core/decoders/*.js",
            "core/input/*.js",
            "core/util/*.js",
            "docs/LICENSE*",
            "vendor/pako/LICENSE",
            "vendor/pako/lib/utils/*.js",
            "vendor/pako/lib/zlib/*.js",
        ],
    },
    Library {
        package: "@xterm/addon-fit",
        version: "0.11.0",
        files: &["LICENSE", "lib/addon-fit.js", "lib/addon-fit.mjs"],
    },
    Library {
        package: "@xterm/xterm",
        version: "6.0.0",
        files: &["LICENSE", "css/xterm.css", "lib/xterm.js", "lib/xterm.mjs"],
    },
    Library {
        package: "ace-builds",
        version: "1.45.2",
        files: &[
            "LICENSE",
            "css/ace.css",
            "css/chrome-*",
            "css/main-*",
            "css/one_dark-*",
            "css/textmate-*",
            "css/theme/chrome.css",
            "css/theme/one_dark.css",
            "css/theme/textmate.css",
            "css/theme/tomorrow_night.css",
            "css/tomorrow_night-*",
            "src-min-noconflict/ace.js",
            "src-min-noconflict/ext-modelist.js",
            "src-min-noconflict/ext-searchbox.js",
            "src-min-noconflict/mode-*.js",
            "src-min-noconflict/theme-chrome.js",
            "src-min-noconflict/theme-one_dark.js",
            "src-min-noconflict/theme-textmate.js",
            "src-min-noconflict/theme-tomorrow_night.js",
        ],
    },
    Library { package: "jquery", version: "3.7.1", files: &["LICENSE.txt", "dist/jquery.min.js"] },
    Library {
        package: "uplot",
        version: "1.6.32",
        files: &["LICENSE", "dist/uPlot.esm.js", "dist/uPlot.iife.min.js", "dist/uPlot.min.css"],
    },
];

/// Returns the text of [`MANIFEST`] for this binary.
pub fn manifest() -> &'static str {
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        let line = |library: &Library| {
            format!("{}@{} {}\n", library.package, library.version, library.files.join(" "))
        };
        LIBRARIES.iter().map(line).collect()
    });
    &TEXT
}

/// Whether a directory holds exactly the libraries that this binary's pages are written for.
pub fn are_in(dir: &Path) -> bool {
    let wanted = manifest();
    let mut found = String::new();
    let read = |file: File| file.take(wanted.len() as u64 + 1).read_to_string(&mut found);
    File::open(dir.join(MANIFEST)).and_then(read).is_ok() && found == wanted
}

fn from_variable() -> Option<PathBuf> {
    std::env::var_os(VARIABLE).and_then(|dir| std::path::absolute(dir).ok())
}

/// Returns where the libraries are if `program` was unpacked from the tarball.
fn beside(program: &Path) -> Option<PathBuf> {
    let bin = program.parent()?;
    let share = bin.parent()?.join("share");
    // For a program in /tmp/mine, anybody could make /tmp/share and put scripts into the portal.
    let owner = |dir: &Path| dir.symlink_metadata().ok().map(|metadata| metadata.uid());
    (owner(bin)? == owner(&share)?).then(|| share.join("onequeue/assets"))
}

impl Paths {
    /// Returns the directory of the browser libraries, if they are installed. The result is not
    /// cached.
    pub fn assets(&self) -> Option<PathBuf> {
        let places = match from_variable() {
            Some(dir) => vec![dir],
            None => {
                let unpacked = std::env::current_exe().ok().and_then(|program| beside(&program));
                let shared = [SYSTEM_WIDE.into(), PACKAGED.into()];
                [self.assets_target()].into_iter().chain(unpacked).chain(shared).collect()
            }
        };
        places.into_iter().find(|dir| are_in(dir))
    }

    /// Returns where `onequeue assets install` puts the libraries.
    pub fn assets_target(&self) -> PathBuf {
        let is_systems = self.run != self.state;
        from_variable().unwrap_or_else(|| {
            if is_systems { SYSTEM_WIDE.into() } else { self.state.join("assets") }
        })
    }
}
