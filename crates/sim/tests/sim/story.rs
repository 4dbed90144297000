//! Writes an episode by hand. The checker judges it like any other.

use onequeue_model::State;
use onequeue_sim::episode::{Played, play};
use onequeue_sim::scenario::{Action, JobNumber, JobPlan, Request, Scenario, Site, Target};
use onequeue_sim::time::Millis;
use onequeue_sim::world::{ClusterSetup, Script, ScriptId};

pub struct Story(pub Scenario);

impl Story {
    pub fn on(cluster: ClusterSetup) -> Self {
        let settings = format!("storage: here\ndefault: {}\n", cluster.name);
        Self(Scenario::without_jobs(Site { clusters: vec![cluster], settings }))
    }

    pub fn at(&mut self, time: Millis, action: Action) -> &mut Self {
        self.0.actions.push((time, action));
        self
    }

    /// Submits a job at the start, with a script for each index that runs for `duration`.
    pub fn submit(
        &mut self,
        options: &[&str],
        duration: Millis,
        exit_codes: &[(Option<u32>, i32)],
    ) -> JobNumber {
        let number = self.0.jobs.len();
        let name = format!("j{number}");
        let mut scripts = Vec::new();
        for (index, exit_code) in exit_codes {
            scripts.push((*index, self.0.scripts.len()));
            self.0.scripts.push(Script::plain(format!("{name} {index:?}"), duration, *exit_code));
        }
        self.0.jobs.push(JobPlan {
            options: options
                .iter()
                .map(ToString::to_string)
                .chain([format!("--job-name={name}")])
                .collect(),
            name,
            scripts,
            dependency: None,
            has_choice: false,
            is_race: false,
            is_held: options.contains(&"--hold"),
            waits_for_verdict: true,
        });
        self.at(0, Action::Submit(number));
        number
    }

    pub fn submit_plain(&mut self, duration: Millis, exit_code: i32) -> JobNumber {
        self.submit(&[], duration, &[(None, exit_code)])
    }

    pub fn request(&mut self, time: Millis, job: JobNumber, request: Request) -> &mut Self {
        self.at(time, Action::Request(Target { job, index: None }, request))
    }

    /// Panics with the trace if the checker finds a violation.
    pub fn play(self, seed: u64) -> Ending {
        let played = play(self.0, seed).unwrap();
        let ending = Ending(played);
        assert!(ending.0.violation.is_none(), "{:?}\n{}", ending.0.violation, ending.trace());
        ending
    }
}

pub struct Ending(pub Played);

impl Ending {
    pub fn trace(&self) -> String {
        self.0.world.trace.0.iter().map(|line| format!("{line}\n")).collect()
    }

    /// Checks a script's outcome, and how often it was started.
    #[track_caller]
    pub fn assert(&self, script: ScriptId, state: State, exit_code: Option<i32>, runs: usize) {
        let outcome =
            self.0.dealings[script].report.as_ref().map(|report| (report.state, report.exit_code));
        let found = (outcome, self.0.world.histories[script].runs.len());
        assert_eq!(found, (Some((state, exit_code)), runs), "\n{}", self.trace());
    }
}
