//! Finds jobs on whichever server has them. A job keeps its id when it moves to another server, and
//! leaves its first server's listing just as an ended job does.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use onequeue_model::tasks::{LeftOut, Ranges};
use onequeue_model::{Listing, NativeState, Row};

use super::status::{self, Status};
use super::{PHRASES, Pbs, json};
use crate::error::parse_blocking;
use crate::qsub::error_message;
use crate::{AdapterError, TrackedJob};

/// The most ids for one command.
const IDS_AT_ONCE: usize = 500;
/// How many moves of one job are followed through the servers' histories.
const MAX_MOVES: usize = 4;

/// What became of a job that no listing had.
pub(super) enum Trace {
    Found(Status),
    /// The named server had the job last, and no longer knows it.
    Gone(String),
    /// The job could not be traced. This holds the failure, or `None` if the next poll is likely to
    /// find out.
    Unknown(Option<String>),
}

/// One qstat's answer about some ids.
struct Answer {
    jobs: HashMap<String, Status>,
    stderr: String,
    failure: Option<String>,
}

impl Answer {
    fn says(&self, id: &str, phrase: &str) -> bool {
        let names_it = |line: &str| line.split([' ', '@']).any(|word| word == id);
        self.stderr.lines().any(|line| line.contains(phrase) && names_it(line))
    }
}

/// Groups ids by server, in batches for one command each, since qstat stops at a server that hangs.
fn by_server<'a>(
    ids: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> Vec<(&'a str, Vec<&'a str>)> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    ids.into_iter().for_each(|(id, server)| groups.entry(server).or_default().push(id));
    let parts = groups
        .iter()
        .flat_map(|(server, ids)| ids.chunks(IDS_AT_ONCE).map(|batch| (*server, batch.to_vec())));
    parts.collect()
}

/// Returns the ids that qselect has printed. A site's wrapper may print a banner too.
pub(super) fn ids_in(selected: &str) -> impl Iterator<Item = &str> {
    selected.lines().map(str::trim).filter(|line| {
        line.starts_with(|first: char| first.is_ascii_digit())
            && !line.contains(char::is_whitespace)
    })
}

impl Pbs {
    /// Returns the name of the cluster's own server, and the live jobs of `server` or else of its
    /// own. With a `user`, returns only that user's jobs.
    async fn jobs_at(
        &self,
        server: Option<&str>,
        user: Option<&str>,
    ) -> Result<(String, Vec<Status>), AdapterError> {
        if let Some(user) = user {
            return self.jobs_of(user, server).await;
        }
        let server = server.map(|name| format!("@{name}"));
        let arguments: Vec<_> =
            ["-t", "-f", "-F", "json"].into_iter().chain(server.as_deref()).collect();
        // With the server down it prints an empty listing, and only its exit code differs.
        let output = self.client.query("qstat", &arguments).await?;
        parse_blocking(move || status::parse(&output)).await
    }

    /// qstat takes no `-u` with JSON, so qselect finds the ids.
    async fn jobs_of(
        &self,
        user: &str,
        server: Option<&str>,
    ) -> Result<(String, Vec<Status>), AdapterError> {
        let at = server.map(|name| format!("@{name}"));
        let arguments: Vec<&str> =
            ["-u", user].into_iter().chain(at.iter().flat_map(|at| ["-q", at])).collect();
        let selected = self.client.query("qselect", &arguments).await?;
        let ids: Vec<&str> = ids_in(&selected).collect();
        let mut jobs = Vec::new();
        for (_, ids) in by_server(ids.iter().map(|id| (*id, status::origin(id)))) {
            // A job that has ended since qselect ran is left out, which is no failure.
            let answer = self.query_ids(&["-t", "-E"], &ids).await?;
            if let Some(why) = answer.failure {
                return Err(AdapterError(why));
            }
            jobs.extend(answer.jobs.into_values());
        }
        Ok((self.own_server().await?, jobs))
    }

    /// Returns the server's name as the header of qstat's answers has it. A user without jobs gets
    /// no such header from a listing.
    async fn own_server(&self) -> Result<String, AdapterError> {
        let query = async || {
            let output = self.client.query("qstat", &["-Bf", "-F", "json"]).await?;
            Ok::<_, AdapterError>(json::section(&output, "Server")?.0)
        };
        self.own_server.get_or_try_init(query).await.cloned()
    }

    async fn query_ids(&self, options: &[&str], ids: &[&str]) -> Result<Answer, AdapterError> {
        let output =
            self.client.run("qstat", &[options, &["-f", "-F", "json"], ids].concat()).await?;
        // These are the codes for a job that has ended, and for one that is not known.
        let has_answered = matches!(output.code, Some(0 | 35 | 153));
        let communication_failure =
            PHRASES.communication_failure.iter().any(|phrase| output.stderr.contains(phrase));
        let failure =
            (communication_failure || !has_answered).then(|| error_message("qstat", &output));
        parse_blocking(move || {
            let jobs = match (status::parse(&String::from_utf8_lossy(&output.stdout)), &failure) {
                (Err(failure), None) if output.stdout.contains(&b'{') => return Err(failure),
                (jobs, _) => jobs.unwrap_or_default().1,
            };
            let jobs = jobs.into_iter().map(|job| (job.id.clone(), job)).collect();
            Ok(Answer { jobs, stderr: output.stderr, failure })
        })
        .await
    }

    /// Each job's last entry in the histories of the servers that have had it.
    pub(super) async fn history(&self, ids: &[&str]) -> HashMap<String, Trace> {
        let mut traces = HashMap::new();
        let mut next: Vec<_> =
            ids.iter().map(|id| ((*id).to_owned(), status::origin(id).to_owned())).collect();
        for _ in 0..=MAX_MOVES {
            let asking = std::mem::take(&mut next);
            for (server, ids) in
                by_server(asking.iter().map(|(id, server)| (id.as_str(), server.as_str())))
            {
                let address = |id: &&str| match status::origin(id) == server {
                    true => (*id).to_owned(),
                    false => format!("{id}@{server}"),
                };
                let addresses: Vec<String> = ids.iter().map(address).collect();
                let addresses: Vec<&str> = addresses.iter().map(String::as_str).collect();
                // Without -E, some versions print only the first job.
                let options: &[&str] = if ids.len() > 1 { &["-x", "-E"] } else { &["-x"] };
                let mut answer = self.query_ids(options, &addresses).await;
                for id in ids {
                    let trace = match answer
                        .as_mut()
                        .map(|answer| (answer.jobs.remove(id), &answer.failure))
                    {
                        Ok((Some(ref job), _)) if let Some(server) = job.moved_to() => {
                            next.push((id.to_owned(), server.to_owned()));
                            Trace::Unknown(Some(format!("it has moved to {server}")))
                        }
                        Ok((Some(job), _)) => Trace::Found(job),
                        Ok((None, None)) => Trace::Gone(server.to_owned()),
                        Ok((None, Some(why))) => Trace::Unknown(Some(format!("{server}: {why}"))),
                        Err(AdapterError(why)) => Trace::Unknown(Some(format!("{server}: {why}"))),
                    };
                    traces.insert(id.to_owned(), trace);
                }
            }
        }
        traces
    }

    /// Finds jobs that no listing had. Given an id, a server forwards the query to wherever the job
    /// went, even if it keeps no history.
    async fn trace(&self, ids: &[&str]) -> HashMap<String, Trace> {
        let mut traces = HashMap::new();
        let mut left = Vec::new();
        for (_, ids) in by_server(ids.iter().map(|id| (*id, status::origin(id)))) {
            let mut answer = self.query_ids(&[], &ids).await;
            for id in ids {
                let trace = match answer.as_mut().map(|answer| (answer.jobs.remove(id), &*answer)) {
                    Ok((Some(job), _)) if job.moved_to().is_none() => Trace::Found(job),
                    Ok((None, answer)) if answer.failure.is_some() => {
                        Trace::Unknown(answer.failure.clone())
                    }
                    Ok((None, answer))
                        if !answer.says(id, "Unknown Job") && !answer.says(id, "has finished") =>
                    {
                        Trace::Unknown(None)
                    }
                    Ok(_) => {
                        left.push(id);
                        continue;
                    }
                    Err(AdapterError(why)) => Trace::Unknown(Some(why.clone())),
                };
                traces.insert(id.to_owned(), trace);
            }
        }
        traces.extend(self.history(&left).await);
        traces
    }

    /// Lists all jobs of the cluster's own server and of the servers in its cluster file, and the
    /// tracked jobs wherever they are. With a `user`, lists only that user's jobs.
    pub(super) async fn search(
        &self,
        asked_at: Timestamp,
        tracked: &[TrackedJob],
        user: Option<&str>,
    ) -> Result<Listing, AdapterError> {
        let ids: HashSet<&str> =
            tracked.iter().filter_map(|job| job.native_id.as_deref()).collect();
        let tokens: HashSet<_> = tracked.iter().filter_map(|job| job.token.as_ref()).collect();
        let mut places = self.places.lock().clone();
        places.retain(|id, _| ids.contains(id.as_str()));
        // A submit whose answer was lost can be found only by its submission id, on the server that
        // it was sent to.
        let unanswered = tracked.iter().filter(|job| job.native_id.is_none());
        let targets: BTreeSet<&str> = unanswered
            .filter_map(|job| Some(job.partition.as_deref()?.split_once('@')?.1))
            .collect();
        let named = self.keys.servers.iter().chain(places.values()).map(String::as_str);
        let others: BTreeSet<&str> = named.chain(targets.iter().copied()).collect();

        let (home, own_jobs) = self.jobs_at(None, user).await?;
        let mut found = Findings { home, complete: true, ..Findings::default() };
        own_jobs.iter().for_each(|job| found.add(job));
        let mut unreachable = HashMap::new();
        for server in others {
            let whole = self.keys.servers.iter().any(|named| named == server);
            let is_wanted = |job: &&Status| {
                whole
                    || ids.contains(job.id.as_str())
                    || job.token().is_some_and(|token| tokens.contains(&token))
            };
            match self.jobs_at(Some(server), user).await {
                Ok((_, jobs)) => jobs.iter().filter(is_wanted).for_each(|job| found.add(job)),
                Err(AdapterError(why)) => {
                    found.complete &= !targets.contains(server);
                    unreachable
                        .insert(server.to_owned(), format!("{server} is not answering: {why}"));
                }
            }
        }

        let mut doubts = HashMap::new();
        let mut missing = Vec::new();
        for id in ids.iter().filter(|id| !found.rows.contains_key(**id)) {
            match places.get(*id).and_then(|server| unreachable.get(server)) {
                Some(why) => drop(doubts.insert((*id).to_owned(), Some(why.clone()))),
                None => missing.push(*id),
            }
        }
        missing.sort_unstable();
        for (id, trace) in self.trace(&missing).await {
            match trace {
                Trace::Found(job) if !job.is_over() => found.add(&job),
                // A server without history reports nothing even for a live job, so the next poll
                // must list that server.
                Trace::Gone(server)
                    if server != status::origin(&id) && !places.contains_key(&id) =>
                {
                    places.insert(id.clone(), server);
                    doubts.insert(id, None);
                }
                Trace::Found(_) | Trace::Gone(_) => {}
                Trace::Unknown(why) => drop(doubts.insert(id, why)),
            }
        }
        places.extend(found.away.into_iter().filter(|(id, _)| ids.contains(id.as_str())));
        *self.places.lock() = places;
        let (rows, left_out) = limit_waiting_rows(found.rows.into_values().collect(), &ids);
        let mut listing = Listing::new(asked_at, rows, found.complete);
        (listing.doubts, listing.left_out) = (doubts, left_out);
        listing.is_own_only = user.is_some();
        Ok(listing)
    }
}

/// Leaves out the waiting subjobs beyond the first of each array, unless they are `tracked`.
pub(super) fn limit_waiting_rows(
    mut rows: Vec<Row>,
    tracked: &HashSet<&str>,
) -> (Vec<Row>, LeftOut) {
    let waiting = |row: &Row| {
        let waits = matches!(row.state, NativeState::Pending | NativeState::Held);
        let id = &row.native_id;
        if waits { id.array().map(String::from).zip(id.task_index()) } else { None }
    };
    let left_out = LeftOut::among(rows.iter().filter_map(|row| {
        let (array, index) = waiting(row)?;
        Some((array, Ranges::only(index), row.state == NativeState::Held))
    }));
    rows.retain(|row| {
        tracked.contains(row.native_id.as_str())
            || waiting(row).is_none_or(|(array, index)| index <= left_out.last_listed(&array))
    });
    (rows, left_out)
}

#[derive(Default)]
struct Findings {
    /// The cluster's own server.
    home: String,
    rows: BTreeMap<String, Row>,
    /// Each job on another server than the cluster's own, and that server.
    away: HashMap<String, String>,
    complete: bool,
}

impl Findings {
    fn add(&mut self, job: &Status) {
        let is_away = !status::is_same_host(job.server(), &self.home);
        // While a job moves, two servers list it.
        let is_seen = job.is_in_transit() && self.rows.contains_key(&job.id);
        match job.row(is_away) {
            _ if is_seen || job.moved_to().is_some() => {}
            Some(row) => {
                if is_away {
                    self.away.insert(job.id.clone(), job.server().to_owned());
                }
                self.rows.insert(job.id.clone(), row);
            }
            None => self.complete &= job.is_over(),
        }
    }
}
