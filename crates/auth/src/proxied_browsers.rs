//! Tells when a front proxy names another user for the same browser.
//!
//! The proxy signs users in, so the portal never sees that happen. It gives each browser a random
//! mark in a cookie instead, which grants nothing, and watches the name that comes with the mark.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use onequeue_model::SubmissionId;
use parking_lot::Mutex;
use tokio::sync::watch;

/// One user's use of one browser. The user's open requests and streams hold it.
#[derive(Debug)]
pub struct Stay {
    name: String,
    is_over: watch::Sender<bool>,
}

impl Stay {
    pub async fn until_over(&self) {
        let _ = self.is_over.subscribe().wait_for(|is_over| *is_over).await;
    }
}

#[derive(Default)]
pub struct ProxiedBrowsers(Mutex<HashMap<SubmissionId, Weak<Stay>>>);

impl ProxiedBrowsers {
    /// Ends the stay of any other user in the browser that has this mark.
    pub fn enter(&self, mark: SubmissionId, name: &str) -> Arc<Stay> {
        let mut stays = self.0.lock();
        match stays.get(&mark).and_then(Weak::upgrade) {
            Some(stay) if stay.name == name => return stay,
            Some(stay) => drop(stay.is_over.send_replace(true)),
            None => stays.retain(|_, stay| stay.strong_count() > 0),
        }
        let stay = Arc::new(Stay { name: name.to_owned(), is_over: watch::Sender::new(false) });
        stays.insert(mark, Arc::downgrade(&stay));
        stay
    }
}
