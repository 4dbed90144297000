//! Downloads the pinned packages with the user's own npm, so that the user's registry and proxy
//! apply.

use std::process::Stdio;
use std::{fs, io};

use onequeue_model::Problem;
use tempfile::TempDir;
use tokio::process::Command;

const PACKAGE: &str = include_str!("../../../assets/package.json");
const LOCK: &str = include_str!("../../../assets/package-lock.json");
const OFFLINE_HINT: &str = "or run 'onequeue assets install --to DIR' on another host, copy DIR here, \
                         and name it in ONEQUEUE_ASSETS";
const LINES_QUOTED: usize = 8;

fn project() -> io::Result<TempDir> {
    let dir = TempDir::with_prefix("onequeue-npm.")?;
    fs::write(dir.path().join("package.json"), PACKAGE)?;
    fs::write(dir.path().join("package-lock.json"), LOCK)?;
    Ok(dir)
}

/// Returns a directory that contains `node_modules`. npm has checked each package against its hash.
pub async fn fetch() -> Result<TempDir, Problem> {
    let dir = project().map_err(|error| {
        let message = format!("there is no room for the download: {error}");
        Problem::new(message, "set TMPDIR to a directory with 100 MB free")
    })?;
    let mut npm = Command::new("npm");
    npm.args(["ci", "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"]);
    // By default npm is silent for over a minute before it says that there is no network.
    npm.args(["--fetch-retry-mintimeout=1000", "--fetch-retry-maxtimeout=3000"]);
    npm.current_dir(dir.path()).stdin(Stdio::null()).kill_on_drop(true);
    let output = npm.output().await.map_err(|error| {
        let message = match error.kind() {
            io::ErrorKind::NotFound => "npm is not on the PATH, and it gets the libraries".into(),
            _ => format!("npm cannot be run: {error}"),
        };
        Problem::new(message, format!("install Node.js with npm; {OFFLINE_HINT}"))
    })?;
    match output.status.success() {
        true => Ok(dir),
        false => Err(failure(&String::from_utf8_lossy(&output.stderr))),
    }
}

fn failure(stderr: &str) -> Problem {
    let (message, next_step) = if stderr.contains("EINTEGRITY") {
        ("a package is not the one that is pinned", "ask whoever runs your npm registry")
    } else {
        ("npm could not get the libraries", "check the network with 'npm ping'")
    };
    let lines = stderr.lines().filter(|line| !line.trim().is_empty()).take(LINES_QUOTED);
    let problem = Problem::new(
        format!("{message}, so nothing was changed"),
        format!("{next_step}; {OFFLINE_HINT}"),
    );
    Problem { details: lines.map(str::to_owned).collect(), ..problem }
}

#[cfg(test)]
mod tests {
    use onequeue_config::assets::LIBRARIES;
    use serde_json::Value;

    use super::*;

    #[test]
    fn lock_file_pins_each_library_by_hash_and_names_no_registry() {
        let [package, lock] =
            [PACKAGE, LOCK].map(|text| serde_json::from_str::<Value>(text).unwrap());
        assert_eq!(package["dependencies"].as_object().unwrap().len(), LIBRARIES.len());
        for library in LIBRARIES {
            let locked = &lock["packages"][format!("node_modules/{}", library.package)];
            assert_eq!(package["dependencies"][library.package], library.version);
            assert_eq!(locked["version"], library.version);
            assert!(locked["integrity"].as_str().unwrap().starts_with("sha512-"));
        }
        assert!(!LOCK.contains("\"resolved\""));
    }
}
