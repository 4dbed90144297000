//! Finds out who a request comes from: the users of this host, API tokens, and the portal's sessions.
//!
//! This crate is internal to Onequeue: only the `onequeue` binary is a public interface.

mod api_tokens;
mod identities;
mod login_checks;
mod principal;
mod proxied_browsers;
mod sessions;
mod users;

use std::sync::Arc;

use onequeue_config::{Config, Settings};
use onequeue_exec::Launcher;
use onequeue_ledger::{Ledger, LedgerError};
use onequeue_model::RequestError;
use sha2::{Digest, Sha256};
use tokio::sync::watch;

pub use self::identities::Claims;
pub use self::principal::Principal;
pub use self::sessions::{PortalAddress, Secret, Visitor};
pub use self::users::{LocalUser, Users};
use crate::login_checks::AccountChecks;
use crate::sessions::SignIns;

pub struct Auth {
    ledger: Ledger,
    users: Arc<Users>,
    /// Runs PAM's account checks as root. A personal daemon has none.
    launcher: Option<Arc<Launcher>>,
    config: watch::Receiver<Arc<Config>>,
    login_checks: AccountChecks,
    sessions: SignIns,
}

impl Auth {
    /// Loads the sessions that were open when the last daemon stopped.
    pub async fn open(
        ledger: Ledger,
        users: Arc<Users>,
        launcher: Option<Arc<Launcher>>,
        config: watch::Receiver<Arc<Config>>,
    ) -> Result<Self, LedgerError> {
        let sessions = SignIns::new(ledger.read(|records| records.sign_ins()).await?);
        Ok(Self {
            ledger,
            users,
            launcher,
            config,
            login_checks: AccountChecks::default(),
            sessions,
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
