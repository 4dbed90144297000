//! The portal in Chromium.

mod apps;
mod demo;
mod oidc;
mod personal;
mod slurm;
mod usage;

use crate::support::Home;
use crate::support::browser::{Browser, assets};

/// Starts the user's daemon with the browser libraries, and follows its link.
fn signed_in(home: &Home) -> Browser {
    let browser = Browser::start();
    browser.open(&home.ok(&format!("ONEQUEUE_ASSETS={} onequeue portal", assets())));
    browser.until_text("h1", "Home");
    browser
}
