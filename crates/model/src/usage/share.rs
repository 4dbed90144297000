//! A user's standing in a scheduler's fair share.

/// Each figure is from 0 to 1, and is `None` if the scheduler does not give it.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub user: String,
    pub account: Option<String>,
    /// The part of the account, or of the cluster, that the user is entitled to.
    pub share: Option<f64>,
    /// The user's part of the recent usage.
    pub usage: Option<f64>,
    /// What the scheduler makes of the two. A higher factor gives a higher priority.
    pub factor: Option<f64>,
}
