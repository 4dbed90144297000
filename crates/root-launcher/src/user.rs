//! Decides which users Onequeue acts as, and gives up root.

use std::ffi::CString;
use std::io;

use nix::unistd::{Uid, User, initgroups, setgid, setuid};

use crate::Cgroup;

const NOBODY: u32 = 65534;
const DEFAULT_UID_MIN: u32 = 1000;

/// Looks up a user. Fails with the reason for root, the service user and any other system user.
pub fn ordinary_user(uid: u32, service: Uid) -> Result<User, String> {
    let login_defs = std::fs::read_to_string("/etc/login.defs").unwrap_or_default();
    let uid_min =
        login_defs.lines().find_map(|line| line.strip_prefix("UID_MIN")?.trim().parse().ok());
    let is_system_user = uid < uid_min.unwrap_or(DEFAULT_UID_MIN).max(1)
        || [NOBODY, service.as_raw()].contains(&uid);
    match User::from_uid(uid.into()) {
        Ok(Some(user)) if is_system_user => Err(format!(
            "{} is root or a system account, which Onequeue does not act as",
            user.name
        )),
        Ok(Some(user)) => Ok(user),
        Ok(None) => Err("the user has no account on the daemon's host".to_owned()),
        Err(error) => Err(format!("the user's account cannot be looked up: {error}")),
    }
}

/// Gives up root for good.
pub fn become_user(user: &User) -> io::Result<()> {
    initgroups(&CString::new(user.name.as_str())?, user.gid)?;
    setgid(user.gid)?;
    Ok(setuid(user.uid)?)
}

/// Everything that an agent does as root: it makes the cgroup of a local job if there is a memory
/// limit, and then becomes the user. After an error the process may still be root, so it must only
/// report the error and exit.
pub fn enter_agent(
    uid: u32,
    service: u32,
    memory_mb: Option<u64>,
) -> Result<(User, Option<Cgroup>), String> {
    let user = ordinary_user(uid, service.into())?;
    let name = Cgroup::name_for_agent(std::process::id());
    let cgroup = memory_mb.and_then(|limit| Cgroup::make(&name, limit).ok());
    become_user(&user).map_err(|error| error.to_string())?;
    Ok((user, cgroup))
}
