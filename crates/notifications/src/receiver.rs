//! Hands one notification to the site's webhook or command. It goes as JSON, so no text of a user's is
//! ever part of a command line or a header.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use onequeue_api::Notification;
use onequeue_broker::clusters::Clusters;
use onequeue_exec::{Command, RunError, Runner};
use onequeue_model::text::last_words;
use reqwest::header::CONTENT_TYPE;
use url::Url;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receiver {
    Webhook,
    Command,
}

/// A receiver as the settings describe it now.
pub(crate) enum Target {
    Webhook(reqwest::Client, Url),
    Command(Runner, PathBuf),
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum DeliveryError {
    #[error("{}", .0.source().map_or(.0.to_string(), |cause| format!("{}: {cause}", .0)))]
    Http(reqwest::Error),
    #[error("it answered {0}")]
    Status(reqwest::StatusCode),
    #[error(transparent)]
    Run(#[from] RunError),
    #[error("it failed: {0}")]
    Failed(String),
}

impl From<reqwest::Error> for DeliveryError {
    // A webhook's URL is often a secret.
    fn from(error: reqwest::Error) -> Self {
        Self::Http(error.without_url())
    }
}

fn client(timeout: Duration) -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).timeout(timeout).build()
}

impl Receiver {
    pub(crate) const ALL: [Self; 2] = [Self::Webhook, Self::Command];

    pub fn name(self) -> &'static str {
        match self {
            Self::Webhook => "webhook",
            Self::Command => "command",
        }
    }

    /// The ledger's bookmark for the last notice that the receiver has been offered.
    pub(crate) fn bookmark(self) -> String {
        format!("notified/{}", self.name())
    }

    pub(crate) fn is_configured(self, clusters: &Clusters) -> bool {
        clusters.with_settings(|settings| match self {
            Self::Webhook => settings.notify.webhook.is_some(),
            Self::Command => settings.notify.command.is_some(),
        })
    }

    pub(crate) fn target(self, clusters: &Clusters) -> Option<Result<Target, DeliveryError>> {
        let site = clusters.snapshot();
        let notify = &site.config.settings.notify;
        Some(match self {
            Self::Webhook => {
                let url = notify.webhook.clone()?;
                client(site.deadline())
                    .map(|client| Target::Webhook(client, url))
                    .map_err(Into::into)
            }
            Self::Command => {
                let program = site.paths.config.join(notify.command.as_ref()?);
                Ok(Target::Command(clusters.runners.get(None, None, site.deadline()), program))
            }
        })
    }
}

impl Target {
    pub async fn send(&self, notification: &Notification) -> Result<(), DeliveryError> {
        let json = serde_json::to_string(notification).unwrap_or_default() + "\n";
        match self {
            Self::Webhook(client, url) => {
                let request = client.post(url.clone()).header(CONTENT_TYPE, "application/json");
                let status = request.body(json).send().await?.status();
                if status.is_success() { Ok(()) } else { Err(DeliveryError::Status(status)) }
            }
            Self::Command(runner, program) => {
                let command = Command {
                    program: program.clone(),
                    inherited: ["PATH", "HOME", "USER", "LOGNAME"].map(str::to_owned).into(),
                    stdin: json.into(),
                    ..Command::default()
                };
                let output = runner.run(&command).await?;
                if output.code == Some(0) {
                    Ok(())
                } else {
                    Err(DeliveryError::Failed(last_words(&output.stderr)))
                }
            }
        }
    }
}
