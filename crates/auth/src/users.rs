//! The Unix users of the daemon's host, and their groups.

use std::ffi::CString;
use std::sync::Arc;

use nix::unistd::{Gid, Group, Uid, User, getgrouplist, getgroups};
use onequeue_config::UnixUser;
use onequeue_model::{ErrorKind, Job, Owner, RequestError};
use onequeue_root_launcher::user::ordinary_user;

use crate::lookup_cache::LookupCache;

/// A Unix user of the daemon's host.
#[derive(Debug)]
pub struct LocalUser {
    pub owner: Owner,
    pub gid: u32,
    /// The name of the account's primary group.
    pub group: Option<String>,
    /// `gid` is another group, under which a personal daemon was started.
    pub has_other_gid: bool,
    /// The names of all the user's groups.
    pub groups: Vec<String>,
    gids: Vec<u32>,
    pub home: String,
    /// Present for a user such as root, whom the daemon never acts as in site mode. It says why.
    pub why_not_ordinary: Option<String>,
}

impl LocalUser {
    fn new(uid: Uid, user: Option<User>, gids: Vec<Gid>, why_not_ordinary: Option<String>) -> Self {
        let name_of = |gid: Gid| Some(Group::from_gid(gid).ok()??.name);
        let groups = gids.iter().copied().filter_map(name_of).collect();
        let (name, gid, home) = match user {
            Some(user) => (user.name, user.gid.as_raw(), user.dir.display().to_string()),
            None => (uid.to_string(), uid.as_raw(), String::new()),
        };
        Self {
            owner: Owner { uid: uid.as_raw(), name },
            gid,
            group: name_of(gid.into()),
            has_other_gid: false,
            groups,
            gids: gids.into_iter().map(Gid::as_raw).collect(),
            home,
            why_not_ordinary,
        }
    }

    /// Returns the ids and groups that access rules are checked against.
    pub fn account(&self) -> UnixUser<'_> {
        UnixUser { uid: self.owner.uid, gids: &self.gids, groups: &self.groups }
    }

    /// Returns the user that this process runs as, with the groups that the process has.
    pub fn this_process() -> Self {
        let uid = Uid::effective();
        let gid = Gid::effective();
        let gids = getgroups().unwrap_or_default().into_iter().chain([gid]).collect();
        let home = std::env::home_dir().unwrap_or_default().display().to_string();
        let account = Self::new(uid, User::from_uid(uid).ok().flatten(), gids, None);
        let has_other_gid = account.gid != gid.as_raw() && account.group.is_some();
        Self { gid: gid.as_raw(), has_other_gid, home, ..account }
    }

    /// Returns `None` if the lookup fails. A uid that has no entry gets its number as its name.
    fn look_up(uid: u32) -> Option<Arc<Self>> {
        let user = User::from_uid(uid.into()).ok()?;
        let gids = match &user {
            Some(user) => getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok()?,
            None => Vec::new(),
        };
        let why_not_ordinary = ordinary_user(uid, Uid::effective()).err();
        Some(Arc::new(Self::new(uid.into(), user, gids, why_not_ordinary)))
    }
}

/// Looks up the users of this host, through a cache.
pub struct Users {
    /// The user that the daemon runs as. A personal daemon serves no other.
    pub own: Arc<LocalUser>,
    /// True in site mode, where the daemon serves all the users of a site.
    pub is_multi_user: bool,
    by_uid: LookupCache<u32, Arc<LocalUser>>,
    by_name: LookupCache<String, Owner>,
}

impl Users {
    pub fn new(own: LocalUser, is_multi_user: bool) -> Self {
        Self {
            own: Arc::new(own),
            is_multi_user,
            by_uid: LookupCache::default(),
            by_name: LookupCache::default(),
        }
    }

    /// Returns `None` if the lookup fails.
    pub async fn with_uid(&self, uid: u32) -> Option<Arc<LocalUser>> {
        self.by_uid.get(uid, LocalUser::look_up).await
    }

    /// Returns `None` if the lookup fails. A name that this host does not know gets
    /// [`Owner::NO_UID`].
    pub async fn named(&self, name: &str) -> Option<Owner> {
        let look_up = |name: String| {
            let uid = User::from_name(&name).ok()?.map_or(Owner::NO_UID, |user| user.uid.as_raw());
            Some(Owner { uid, name })
        };
        self.by_name.get(name.to_owned(), look_up).await
    }

    /// Looks up a user, and turns a failure into an error for the caller.
    pub async fn require(&self, uid: u32) -> Result<Arc<LocalUser>, RequestError> {
        if uid == self.own.owner.uid && !self.is_multi_user {
            return Ok(Arc::clone(&self.own));
        }
        self.with_uid(uid).await.ok_or_else(|| {
            let message = format!("the daemon's host cannot look up the user with uid {uid}");
            ErrorKind::Unavailable
                .because(message, "try again; if this lasts, tell the site's admins")
        })
    }

    /// Returns why the daemon cannot act as the job's owner, or `None` if it can. Only an adopted
    /// job can have such an owner, since a submit by root or a system user is refused.
    pub async fn cannot_act_for(&self, job: &Job) -> Option<String> {
        if !self.is_multi_user || !job.is_adopted() {
            return None;
        }
        self.with_uid(job.owner.uid).await?.why_not_ordinary.clone()
    }
}
