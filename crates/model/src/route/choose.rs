//! The choice of one cluster among a job's candidates.

use jiff::Timestamp;

use super::{Closure, News, Outlooks, Route, Routing, Standing, Start};
use crate::text::roughly;

pub(super) enum Choice {
    Cluster {
        name: String,
        start: Start,
        standings: Vec<Standing>,
    },
    /// The loads are too old to choose by, and newer ones are now wanted.
    Later,
    /// Each candidate, and why it takes no copy for now.
    Nowhere(Vec<(String, Closure)>),
}

pub(super) fn closure(outlooks: &Outlooks<'_>, name: &str) -> Option<Closure> {
    outlooks.get(name).map_or(Some(Closure::Removed), |outlook| outlook.closure.clone())
}

fn standing(name: &str, start: &Start) -> Standing {
    let was = match start {
        Start::Now { .. } => "had room to start it at once".to_owned(),
        Start::Later { seconds } => {
            format!("had no room, for {} by the time limits", roughly(*seconds))
        }
        Start::Unknown => "gave no estimate".to_owned(),
        Start::Blocked(why) => why.clone(),
    };
    Standing { cluster: name.to_owned(), was, blocked: matches!(start, Start::Blocked(_)) }
}

impl Route {
    /// The one of these clusters that it takes, by when each would start the job.
    pub fn pick<T>(self, open: &[T], start: impl Fn(&T) -> &Start) -> Option<&T> {
        match self {
            Self::FirstFit => (open.iter().find(|it| matches!(start(it), Start::Now { .. })))
                .or(open.iter().rfind(|it| !matches!(start(it), Start::Blocked(_))))
                .or(open.last()),
            Self::Earliest | Self::Race => open.iter().min_by_key(|it| start(*it)),
        }
    }
}

/// Chooses among `names`, which are candidates of the job's.
pub(super) fn choose(
    routing: &Routing,
    names: &[&String],
    outlooks: &mut Outlooks<'_>,
    now: Timestamp,
) -> Choice {
    let may_open =
        |name: &&&String| matches!(closure(outlooks, name), None | Some(Closure::Unheard));
    let in_question: Vec<&&String> = names.iter().filter(may_open).collect();
    let mut waits = false;
    for name in in_question.iter().filter(|_| in_question.len() > 1) {
        waits |= outlooks.get_mut(name.as_str()).is_some_and(|outlook| outlook.want_news());
    }
    if waits {
        return Choice::Later;
    }

    let (mut open, mut closed, mut standings) = (Vec::new(), Vec::new(), Vec::new());
    for name in names {
        match (closure(outlooks, name), outlooks.get(name.as_str())) {
            (None, Some(outlook)) => {
                let start = outlook.start(routing.resources_on(name), now);
                standings.push(standing(name, &start));
                // The longer ago a cluster let the job down, the sooner it is tried again.
                let shunned = routing.shunned.iter().position(|shunned| shunned == *name);
                open.push((
                    (shunned, outlook.news == News::Overdue && names.len() > 1),
                    *name,
                    start,
                ));
            }
            (closure, _) => {
                let closure = closure.unwrap_or(Closure::Removed);
                standings.push(Standing {
                    cluster: (*name).clone(),
                    was: closure.to_string(),
                    blocked: false,
                });
                closed.push(((*name).clone(), closure));
            }
        }
    }
    let least_doubt = open.iter().map(|(doubt, ..)| *doubt).min();
    open.retain(|(doubt, ..)| Some(*doubt) == least_doubt);
    match routing.route.pick(&open, |(.., start)| start) {
        Some((_, name, start)) => {
            Choice::Cluster { name: (*name).clone(), start: start.clone(), standings }
        }
        None => Choice::Nowhere(closed),
    }
}
