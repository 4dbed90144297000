//! Hands the mails in the ledger's outbox to the mail program, as the owners of their jobs.

use std::sync::Arc;
use std::time::Duration;

use onequeue_exec::Command;
use onequeue_ledger::Letter;
use onequeue_model::text::{last_words, printable};

use super::Maintenance;
use crate::tasks;

/// A job that a scheduler refuses ends a moment before its submitter is told, and gets no mail.
const DELAY: Duration = Duration::from_secs(2);

impl Maintenance {
    pub(crate) async fn send_mail(self: Arc<Self>) {
        let mut commits = self.jobs.ledger.commits();
        loop {
            commits.mark_unchanged();
            let letters =
                self.jobs.ledger.read(|records| records.letters()).await.unwrap_or_default();
            tokio::time::sleep(DELAY).await;
            for letter in &letters {
                self.send(letter).await;
                let id = letter.id;
                let removed =
                    self.jobs.ledger.write(move |transaction| transaction.remove_letter(id));
                // The same mail must not go out again and again while the ledger cannot be written.
                if self.jobs.ok_or_log(removed.await).is_none() {
                    commits.mark_unchanged();
                    let _ = commits.changed().await;
                    break;
                }
            }
            tasks::passed();
            if letters.is_empty() && commits.changed().await.is_err() {
                return;
            }
        }
    }

    /// As in Slurm, the program gets one try.
    async fn send(&self, letter: &Letter) -> Option<()> {
        let job = self.jobs.ledger.job(letter.job).await.ok()?.filter(|job| !job.unlisted)?;
        let to = job.mail.as_ref().map(|mail| mail.to.trim_start_matches('-'))?;
        let variables = [
            ("SLURM_JOB_ID", job.label()),
            ("SLURM_JOB_NAME", job.name.clone()),
            ("SLURM_JOB_USER", job.owner.name.clone()),
            ("SLURM_CLUSTER_NAME", job.cluster.clone()),
        ];
        let command = Command {
            program: self.clusters.snapshot().mail_program(&job).await?,
            arguments: vec!["-s".to_owned(), printable(&letter.subject).into(), to.to_owned()],
            inherited: ["PATH", "HOME", "USER", "LOGNAME"].map(str::to_owned).into(),
            environment: variables.map(|(name, value)| (name.to_owned(), value)).into(),
            ..Command::default()
        };
        let why = match self.clusters.runner(&job.owner, None).run(&command).await {
            Ok(output) if output.code == Some(0) => return Some(()),
            Ok(output) => last_words(&output.stderr),
            Err(error) => error.to_string(),
        };
        tracing::warn!(job = job.label(), why, "its mail was not sent");
        None
    }
}
