//! The accounts of this host. A lookup can be a trip to a directory server, so each is kept briefly.

use std::collections::HashMap;
use std::ffi::CString;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{Gid, Group, Uid, User, getgrouplist, getgroups};
use onequeue_config::Account;
use onequeue_model::{ErrorKind, Job, Owner, RequestError};
use onequeue_root_launcher::user::ordinary_user;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

const KEPT_FOR: Duration = Duration::from_secs(10);
/// More than a site has users. A filter can name any number of people who are none.
const MOST_KEPT: usize = 100_000;
const LOOKUP_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct LocalUser {
    pub owner: Owner,
    pub gid: u32,
    /// The name of that one, and of all.
    pub group: Option<String>,
    pub groups: Vec<String>,
    gids: Vec<u32>,
    pub home: String,
    /// Why a site's daemon does not act as this account.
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
            groups,
            gids: gids.into_iter().map(Gid::as_raw).collect(),
            home,
            why_not_ordinary,
        }
    }

    pub fn account(&self) -> Account<'_> {
        Account { uid: self.owner.uid, gids: &self.gids, groups: &self.groups }
    }

    pub fn this_process() -> Self {
        let (uid, gid) = (Uid::effective(), Gid::effective());
        let gids = getgroups().unwrap_or_default().into_iter().chain([gid]).collect();
        let home = std::env::home_dir().unwrap_or_default().display().to_string();
        Self {
            gid: gid.as_raw(),
            home,
            ..Self::new(uid, User::from_uid(uid).ok().flatten(), gids, None)
        }
    }

    pub fn look_up(uid: u32) -> Option<Arc<Self>> {
        let user = User::from_uid(uid.into()).ok()?;
        let gids = match &user {
            Some(user) => getgrouplist(&CString::new(user.name.as_str()).ok()?, user.gid).ok()?,
            None => Vec::new(),
        };
        let why_not_ordinary = ordinary_user(uid, Uid::effective()).err();
        Some(Arc::new(Self::new(uid.into(), user, gids, why_not_ordinary)))
    }
}

struct Cache<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Clone + Eq + Hash + Send + 'static, V: Clone + Send + 'static> Cache<K, V> {
    /// While lookups fail, the last answer stands.
    async fn get(&self, key: K, look_up: fn(K) -> Option<V>) -> Option<V> {
        let known = self.0.lock().get(&key).cloned();
        if let Some((value, _)) = known.as_ref().filter(|(_, at)| at.elapsed() < KEPT_FOR) {
            return Some(value.clone());
        }
        let asked = key.clone();
        let found = timeout(LOOKUP_WAIT, tokio::task::spawn_blocking(move || look_up(asked))).await;
        let value = found.ok().and_then(Result::ok).flatten().or(known.map(|(value, _)| value))?;
        let mut kept = self.0.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(key, (value.clone(), Instant::now()));
        Some(value)
    }
}

/// The users of this host. A lookup returns `None` if it fails.
pub struct Users {
    /// The user that the daemon runs as. A personal daemon serves no other.
    pub own: Arc<LocalUser>,
    /// The daemon serves all the users of a site.
    pub is_multi_user: bool,
    by_uid: Cache<u32, Arc<LocalUser>>,
    by_name: Cache<String, Owner>,
}

impl Users {
    pub fn new(own: LocalUser, is_multi_user: bool) -> Self {
        Self {
            own: Arc::new(own),
            is_multi_user,
            by_uid: Cache::default(),
            by_name: Cache::default(),
        }
    }

    pub async fn with_uid(&self, uid: u32) -> Option<Arc<LocalUser>> {
        self.by_uid.get(uid, LocalUser::look_up).await
    }

    /// One that has no account here has no uid.
    pub async fn named(&self, name: &str) -> Option<Owner> {
        let look_up = |name: String| {
            let uid = User::from_name(&name).ok()?.map_or(Owner::NO_UID, |user| user.uid.as_raw());
            Some(Owner { uid, name })
        };
        self.by_name.get(name.to_owned(), look_up).await
    }

    /// Looks up a user, and explains a failure.
    pub async fn require(&self, uid: u32) -> Result<Arc<LocalUser>, RequestError> {
        if uid == self.own.owner.uid && !self.is_multi_user {
            return Ok(Arc::clone(&self.own));
        }
        self.with_uid(uid).await.ok_or_else(|| {
            let message = format!("the daemon's host cannot look up the account of uid {uid}");
            ErrorKind::Unavailable
                .because(message, "try again; if this lasts, tell the site's admins")
        })
    }

    /// Why nothing can be done as the job's owner, if that is so.
    pub async fn cannot_act_for(&self, job: &Job) -> Option<String> {
        let adopted = Some(job).filter(|job| self.is_multi_user && job.is_adopted())?;
        self.with_uid(adopted.owner.uid).await?.why_not_ordinary.clone()
    }
}
