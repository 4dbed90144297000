//! Starts a site's daemon through the root launcher, and says what to do about each failure.

use nix::errno::Errno;
use nix::unistd::{getgid, getuid, setegid, seteuid};
use onequeue_config::Paths;
use onequeue_model::Problem;
use onequeue_root_launcher::parent::{self, Inherited, SitePaths, StartError};
use onequeue_root_launcher::user::become_user;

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

/// Makes the site's directories, and gives up root for the user that the daemon runs as.
pub fn become_service_user(paths: &Paths, name: &str) -> Result<(), Problem> {
    let switch = || {
        let user = parent::service_user(name)?;
        parent::make_directories(&site_paths(paths), &user).map_err(StartError::Directories)?;
        become_user(&user).map_err(|error| StartError::DropRoot(name.to_owned(), error))
    };
    switch().map_err(|error| explain(&error, paths))
}

/// Runs `work` with the daemon's user as the effective one, by which PostgreSQL knows who connects
/// to its socket.
pub fn as_service_user<T>(
    paths: &Paths,
    name: &str,
    work: impl FnOnce() -> T,
) -> Result<T, Problem> {
    let switch = || {
        let user = parent::service_user(name)?;
        let failed = |error: Errno| StartError::DropRoot(name.to_owned(), error.into());
        setegid(user.gid).and_then(|()| seteuid(user.uid)).map_err(failed)?;
        let result = work();
        seteuid(getuid()).and_then(|()| setegid(getgid())).map_err(failed).map(|()| result)
    };
    switch().map_err(|error| explain(&error, paths))
}

/// Runs as the daemon's root parent, and returns the daemon's exit code.
pub async fn run_parent(paths: &Paths, service_user: &str) -> Result<u8, Problem> {
    parent::run(&site_paths(paths), service_user).await.map_err(|error| explain(&error, paths))
}

/// The daemon's first step: it becomes the service user.
pub fn drop_root(paths: &Paths, service_user: &str) -> Result<Inherited, Problem> {
    parent::drop_root(service_user).map_err(|error| explain(&error, paths))
}
