//! Authenticates users whom a front proxy names, and notices when a browser changes its user.
//!
//! The proxy signs users in, so the portal never sees a sign-in. The portal instead gives each
//! browser a random id in a cookie, which grants nothing, and watches which name arrives with that
//! id.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use onequeue_model::{RequestError, SubmissionId};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::Auth;
use crate::principal::Principal;
use crate::sessions::Browser;
use crate::visitor::Visitor;

/// The user whom the proxy names for one browser. That user's open requests and streams hold this.
#[derive(Debug)]
pub(crate) struct ProxiedUser {
    name: String,
    is_replaced: watch::Sender<bool>,
}

impl ProxiedUser {
    /// Returns when the proxy has named another user for the browser.
    pub async fn until_replaced(&self) {
        let _ = self.is_replaced.subscribe().wait_for(|is_replaced| *is_replaced).await;
    }
}

/// The current user of each browser, by the browser's id.
#[derive(Default)]
pub(crate) struct ProxiedBrowsers(Mutex<HashMap<SubmissionId, Weak<ProxiedUser>>>);

impl ProxiedBrowsers {
    /// Makes `name` the user of the browser, and replaces any other user.
    fn set_user(&self, browser_id: SubmissionId, name: &str) -> Arc<ProxiedUser> {
        let mut users = self.0.lock();
        match users.get(&browser_id).and_then(Weak::upgrade) {
            Some(user) if user.name == name => return user,
            Some(previous) => drop(previous.is_replaced.send_replace(true)),
            None => users.retain(|_, user| user.strong_count() > 0),
        }
        let is_replaced = watch::Sender::new(false);
        let user = Arc::new(ProxiedUser { name: name.to_owned(), is_replaced });
        users.insert(browser_id, Arc::downgrade(&user));
        user
    }
}

impl Auth {
    /// Returns the user whom a front proxy names. Any other user's session in that browser ends,
    /// even if the named user is refused.
    pub async fn authenticate_proxied(
        &self,
        name: &str,
        visitor: &Visitor,
        browser_id: Option<SubmissionId>,
    ) -> Result<Principal, RequestError> {
        let proxied_user = browser_id.map(|id| self.proxied_browsers.set_user(id, name));
        let caller = self.map_external_name(name).await;
        let uid = caller.as_ref().ok().map(|caller| caller.owner().uid);
        self.end_visitor_sessions(visitor, |session| Some(session.owner.uid) != uid).await?;
        let caller = caller?;
        self.check_login(caller.owner(), visitor.address).await?;
        let browser = self.browser_of(&caller, visitor, self.session_expiry());
        Ok(Principal { browser: Some(Browser { proxied_user, ..browser }), ..caller })
    }
}
