//! Finds out who a request comes from: the users of this host, API tokens, and the portal's
//! sessions.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod api_tokens;
mod front_proxy;
mod identities;
mod login_checks;
mod lookup_cache;
mod principal;
mod sessions;
mod users;
mod visitor;

use std::sync::Arc;

use onequeue_config::{Config, Settings};
use onequeue_exec::Launcher;
use onequeue_ledger::{Ledger, LedgerError};
use onequeue_model::{ErrorKind, Owner, RequestError};
use sha2::{Digest, Sha256};
use tokio::sync::watch;

pub use self::identities::Claims;
pub use self::principal::Principal;
pub use self::sessions::Secret;
pub use self::users::{LocalUser, Users};
pub use self::visitor::{PortalAddress, Visitor};
use crate::front_proxy::ProxiedBrowsers;
use crate::login_checks::LoginChecks;
use crate::sessions::Sessions;

/// Turns a credential into a [`Principal`]. Each kind of credential has its methods in its own
/// module.
pub struct Auth {
    ledger: Ledger,
    users: Arc<Users>,
    /// Runs the login checks as root. A personal daemon has no launcher.
    launcher: Option<Arc<Launcher>>,
    config: watch::Receiver<Arc<Config>>,
    login_checks: LoginChecks,
    sessions: Sessions,
    proxied_browsers: ProxiedBrowsers,
}

impl Auth {
    /// Loads the sessions that were open when the last daemon stopped.
    pub async fn open(
        ledger: Ledger,
        users: Arc<Users>,
        launcher: Option<Arc<Launcher>>,
        config: watch::Receiver<Arc<Config>>,
    ) -> Result<Self, LedgerError> {
        let sessions = Sessions::new(ledger.read(|records| records.sessions()).await?);
        Ok(Self {
            ledger,
            users,
            launcher,
            config,
            login_checks: LoginChecks::default(),
            sessions,
            proxied_browsers: ProxiedBrowsers::default(),
        })
    }

    fn with_settings<T>(&self, read: impl FnOnce(&Settings) -> T) -> T {
        let config = Arc::clone(&self.config.borrow());
        read(&config.settings)
    }

    /// Returns the user with this uid, which the kernel or MUNGE has vouched for.
    pub async fn principal(&self, uid: u32) -> Result<Principal, RequestError> {
        let user = self.users.require(uid).await?;
        self.with_settings(|settings| Principal::new(user, &self.users, settings))
    }

    /// Returns the user whom an OpenID Connect provider or a front proxy calls `name`. The setting
    /// `portal.users` maps such names to this host's users.
    async fn map_external_name(&self, name: &str) -> Result<Principal, RequestError> {
        let refusal = |why: &str| {
            let hint = "ask the site's admins; 'portal.users' maps names to Unix users";
            ErrorKind::Forbidden.because(format!("you are known as '{name:.100}', {why}"), hint)
        };
        let user_name =
            self.with_settings(|settings| settings.portal.users.account(name).map(str::to_owned));
        let owner = match user_name {
            Some(user_name) => self.users.named(&user_name).await,
            None => None,
        };
        let Some(owner) = owner.filter(|owner| owner.uid != Owner::NO_UID) else {
            return Err(refusal("who has no account here"));
        };
        let caller = self.principal(owner.uid).await?;
        if caller.user.why_not_ordinary.is_some() {
            return Err(refusal("which is a system account"));
        }
        Ok(caller)
    }

    /// Returns the same principal, with the rights that its groups and the settings give it now.
    pub async fn refresh(&self, principal: &Principal) -> Result<Principal, RequestError> {
        let Principal { user, is_admin, sees_all, .. } =
            self.principal(principal.owner().uid).await?;
        Ok(Principal { user, is_admin, sees_all, ..principal.clone() })
    }
}

/// Returns the SHA-256 digest in hexadecimal. Secrets are stored only in this form.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    format!("{:x}", Sha256::digest(bytes))
}
