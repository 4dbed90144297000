//! Interactive apps. Their files are read, and their code is run, only by a process of the user's.

mod cards;
mod forms;
mod launch;
mod reach;
mod stage;
mod watch;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

pub use cards::{Card, Extras};
pub use forms::Opened;
pub(crate) use onequeue_apps::Launch;
use onequeue_apps::{Task, WORK, World};
use onequeue_config::Account;
use onequeue_model::{JobId, Owner, Problem};
use parking_lot::Mutex;
pub use reach::{Passage, Wire};
use serde::de::DeserializeOwned;

use crate::seats::Seats;
use crate::site::Site;
use crate::{Broker, BrokerError, Caller, ErrorKind};

/// For each user.
const TASKS_AT_ONCE: usize = 8;
/// Beside the time that a task's ERB may take.
const TASK_TIME: Duration = Duration::from_secs(15);

pub(crate) struct Apps {
    tasks: Seats,
    forms: Mutex<HashMap<(u32, String), forms::Kept>>,
    /// The launches whose jobs are open.
    watched: Mutex<BTreeMap<JobId, Arc<watch::Watched>>>,
    extras: Mutex<HashMap<JobId, cards::Kept>>,
    /// Changes when a card has, though its job has not.
    news: tokio::sync::watch::Sender<()>,
}

impl Default for Apps {
    fn default() -> Self {
        let (forms, watched, extras, news) = Default::default();
        Self { tasks: Seats::new(TASKS_AT_ONCE), forms, watched, extras, news }
    }
}

impl Broker {
    fn world(&self, site: &Site, caller: &Caller) -> Result<World, BrokerError> {
        self.must_act_as(caller)?;
        let person = &caller.person;
        let mut groups = person.groups.clone();
        groups.sort_by_key(|it| (Some(it) != person.group.as_ref(), it.clone()));
        groups.dedup();
        let account = Account { groups: &groups, ..person.account() };
        let user = (person.owner.name.as_str(), person.home.as_str());
        Ok(World::new((&site.config, &self.paths), user, &account, self.is_site))
    }

    async fn perform<T: DeserializeOwned>(
        &self,
        user: &Owner,
        world: &World,
        task: Task,
    ) -> Result<T, BrokerError> {
        let failed = |why: &dyn std::fmt::Display| {
            let message = format!("the work on the app's files broke off: {why}");
            ErrorKind::Unavailable
                .because(message, "try again; 'onequeue apps check' may tell more")
        };
        let deadline =
            TASK_TIME + Duration::from_secs(3 * u64::from(world.settings.render_seconds.get()));
        let question = serde_json::to_vec(&(world, task)).map_err(|it| failed(&it))?;
        let seat = tokio::time::timeout(deadline, self.apps.tasks.wait_for(user.uid)).await;
        let _seat = seat.map_err(|_| failed(&"your other apps are still being rendered"))?;
        let answer = self.runner(user, None).run_own(WORK, question, deadline).await;
        let answer =
            serde_json::from_slice::<Result<T, Problem>>(&answer.map_err(|it| failed(&it))?);
        answer.map_err(|it| failed(&it))?.map_err(|problem| ErrorKind::Refused.of(problem))
    }

    pub fn app_news(&self) -> tokio::sync::watch::Receiver<()> {
        self.apps.news.subscribe()
    }
}
