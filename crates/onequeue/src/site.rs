//! Starts a site's daemon through the root launcher, and says what to do about each failure.

use std::io;

use onequeue_config::Paths;
use onequeue_model::Problem;
use onequeue_root_launcher::parent::{self, Inherited, SitePaths, StartError};

fn site_paths(paths: &Paths) -> SitePaths {
    SitePaths {
        state: paths.state.clone(),
        ledger: paths.ledger(),
        run: paths.run.clone(),
        socket: paths.socket(),
        public: paths.public(),
    }
}

fn explain(error: &StartError, paths: &Paths) -> Problem {
    let problem = |hint: &str| Problem::new(error, hint);
    match error {
        StartError::NotRoot => problem(
            "start it as root; for a daemon of your own, set ONEQUEUE_HOME to a directory of yours",
        )
        .at(paths.config.display()),
        StartError::ServiceUserIsRoot => problem("give 'service_user' an account of its own"),
        StartError::NoServiceUser(name) | StartError::Lookup(name, _) => problem(&format!(
            "create one with 'useradd --system {name}', or set 'service_user' in onequeue.yml"
        )),
        StartError::AlreadyRunning => problem("end it first with 'onequeue stop'"),
        StartError::Directories(_) => {
            problem("check their owner and space").at(paths.state.display())
        }
        StartError::Spawn(_) => problem("check the host's limits"),
        StartError::DropRoot(..) => problem("start it as root, with 'onequeue serve'"),
    }
}

/// Makes the site's directories. The outer error is about the service user.
pub fn make_directories(paths: &Paths, service_user: &str) -> Result<io::Result<()>, Problem> {
    let user = parent::service_user(service_user).map_err(|error| explain(&error, paths))?;
    Ok(parent::make_directories(&site_paths(paths), &user))
}

/// Runs as the daemon's root parent, and returns the daemon's exit code.
pub async fn run_parent(paths: &Paths, service_user: &str) -> Result<u8, Problem> {
    parent::run(&site_paths(paths), service_user).await.map_err(|error| explain(&error, paths))
}

/// The daemon's first step: it becomes the service user.
pub fn drop_root(paths: &Paths, service_user: &str) -> Result<Inherited, Problem> {
    parent::drop_root(service_user).map_err(|error| explain(&error, paths))
}
