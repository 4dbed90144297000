//! Lists a cluster's jobs with `squeue`.

use onequeue_model::Listing;
use onequeue_slurm_syntax::replies::squeue::{self, Rows};
use onequeue_slurm_syntax::replies::{Delimiters, messages};
use onequeue_spool::random_id;

use super::client::Client;
use crate::AdapterError;
use crate::error::parse_blocking;

/// The most ids for one `squeue -j`, which stays below the limit on an argument's length.
const IDS_AT_ONCE: usize = 5000;

/// Which jobs a listing is of.
#[derive(Clone, Copy)]
pub(super) enum Filter<'a> {
    All,
    /// The jobs of the user who runs `squeue`. The controller then sends no others.
    Mine,
    /// One job, or one whole array.
    Id(&'a str),
}

impl<'a> Filter<'a> {
    fn arguments(self) -> Vec<&'a str> {
        match self {
            Self::All => Vec::new(),
            Self::Mine => vec!["--me"],
            Self::Id(id) => vec!["-j", id],
        }
    }
}

/// Lists the cluster's own jobs, without those of other members of its federation.
pub(super) async fn own_jobs(client: &Client, filter: Filter<'_>) -> Result<Listing, AdapterError> {
    let listing = Squeue { client, scope: "--local", member: None }.list(filter).await;
    match (listing, &client.settings.cluster) {
        // -M needs the accounting database, but a federation's merged view does not. That view
        // omits an unreachable member without an error, so only a member with rows counts as
        // having answered.
        (Err(failure), Some(name)) if messages::lacked_database(&failure.0) => {
            let client = &client.for_cluster(None);
            let listing =
                Squeue { client, scope: "--sibling", member: Some(name) }.list(Filter::All).await;
            listing.ok().filter(|listing| !listing.rows().is_empty()).ok_or(failure)
        }
        (listing, _) => listing,
    }
}

struct Squeue<'a> {
    client: &'a Client,
    /// The option that says which members of a federation are asked.
    scope: &'a str,
    /// The one member whose rows are wanted, if the scope has several.
    member: Option<&'a str>,
}

impl Squeue<'_> {
    /// squeue prints all waiting tasks of an array as one row, which hides that one of them is held
    /// or was requeued. Only `-r` prevents that, and with all fields its output would be huge. So
    /// `-r` is asked for ids alone, and the tasks that have a record of their own are listed again.
    async fn list(&self, filter: Filter<'_>) -> Result<Listing, AdapterError> {
        // A filter by user makes the controller's answer smaller, but one by id would clash.
        let by_user = if let Filter::Mine = filter { filter.arguments() } else { Vec::new() };
        let (filter, by_user) = (&filter.arguments()[..], &by_user[..]);
        let asked_at = onequeue_clock::now();
        let mut rows = self.rows(filter).await?;
        if rows.has_waiting_task() {
            let ids =
                self.query(&[filter, &["-r", "-h", "-o", squeue::IDS_FORMAT]].concat()).await?;
            for ids in rows.tasks_with_own_record(&ids).chunks(IDS_AT_ONCE) {
                rows.replace_tasks(self.rows(&[by_user, &["-j", &ids.join(",")]].concat()).await?);
            }
        }
        let mut listing = Listing::new(asked_at, rows.rows, rows.complete);
        listing.left_out = rows.left_out;
        Ok(listing)
    }

    async fn rows(&self, filter: &[&str]) -> Result<Rows, AdapterError> {
        let marks = Delimiters::new(&random_id());
        let format = squeue::format(&marks);
        let output = self.query(&[filter, &["--noconvert", "-O", &format]].concat()).await?;
        let member = self.member.map(str::to_owned);
        let parse = move || {
            squeue::parse(&output, &marks, member.as_deref())
                .map_err(|error| AdapterError(format!("squeue: {error}")))
        };
        parse_blocking(parse).await
    }

    async fn query(&self, arguments: &[&str]) -> Result<Vec<u8>, AdapterError> {
        self.client.query("squeue", &[&[self.scope, "-a", "-t", "all"], arguments].concat()).await
    }
}
