//! Takes the state directory, and says what to do if that fails.

use std::time::Duration;

use onequeue_config::Paths;
use onequeue_failover::shared_home;
use onequeue_ledger::{Owned, OwnerError, Ownership};
use onequeue_model::Problem;
use tokio::time::sleep;

use crate::autostart;

/// Returns `None` if another daemon runs on this host, or a personal one on any host.
pub async fn own(paths: &Paths, is_site: bool) -> Result<Option<Ownership>, Problem> {
    autostart::make_state_directory(paths)?;
    let (lock, ledger) = (paths.lock(), paths.ledger());
    let host = onequeue_exec::host_name();
    // A command that only looks at the lock holds it for a moment.
    for _ in 0..5 {
        let taken = match is_site {
            true => Ownership::take(&lock, &host),
            false if shared_home::ask_owner(paths).await?.is_some() => return Ok(None),
            false => Ownership::take_shared(
                &Owned { lock: &lock, ledger: &ledger, socket: &paths.socket() },
                &host,
            ),
        };
        let error = match taken {
            Ok(ownership) => return Ok(Some(ownership)),
            Err(error) => error,
        };
        let hint = match &error {
            OwnerError::Running => {
                sleep(Duration::from_millis(10)).await;
                continue;
            }
            OwnerError::OtherHost(_) if shared_home::other_owner(paths).is_some() => {
                return Ok(None);
            }
            OwnerError::OtherHost(host) => format!(
                "work on {host}, or run 'onequeue stop' there; if no daemon runs there, remove this file"
            ),
            OwnerError::Io(_) => "check its space and permissions, or set ONEQUEUE_HOME".to_owned(),
        };
        return Err(Problem::new(error, hint).at(lock.display()));
    }
    Ok(None)
}
