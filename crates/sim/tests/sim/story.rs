//! Writes an episode by hand. The checker judges it like any other.

use onequeue_model::State;
use onequeue_sim::episode::{Played, play};
use onequeue_sim::scenario::{Action, JobNumber, JobPlan, Request, Scenario, Site, Target};
use onequeue_sim::time::{Millis, SECOND};
use onequeue_sim::world::{ClusterId, ClusterSetup, Kind, Script, ScriptId};

const SEEDS: u64 = 24;
pub const DEV: ClusterId = 0;
pub const TEACH: ClusterId = 1;

/// A Slurm cluster that soon forgets an ended job, and soon starts a requeued one.
pub fn slurm() -> ClusterSetup {
    ClusterSetup {
        lists_ended_for: 10 * SECOND,
        requeue_delay: 15 * SECOND,
        ..ClusterSetup::usual("dev", Kind::Slurm)
    }
}

/// Plays a story about one job that runs for `duration` and exits with 0. `write` gets a number that
/// rises from 0 with the seed.
pub fn plays(
    cluster: &ClusterSetup,
    duration: Millis,
    write: impl Fn(&mut Story, Millis),
) -> Vec<Ending> {
    plays_of(|number| {
        let mut story = Story::on(cluster.clone());
        story.submit_plain(duration, 0);
        write(&mut story, number);
        story
    })
}

/// Plays a story with each of several seeds. `write` gets a number that rises from 0 with the seed.
pub fn plays_of(write: impl Fn(Millis) -> Story) -> Vec<Ending> {
    (0..SEEDS).map(|seed| write(seed as Millis).play(seed)).collect()
}

#[track_caller]
pub fn assert_some_play_shows(endings: &[Ending], text: &str) {
    assert!(endings.iter().any(|ending| ending.trace().contains(text)), "no play has: {text}");
}

pub struct Story(pub Scenario);

impl Story {
    pub fn on(cluster: ClusterSetup) -> Self {
        let settings = format!("storage: here\ndefault: {}\n", cluster.name);
        Self(Scenario::without_jobs(Site { clusters: vec![cluster], settings }))
    }

    /// Two Slurm clusters, each of which runs so many jobs at once.
    pub fn on_dev_and_teach(slots: usize) -> Self {
        let mut story = Self::on(ClusterSetup { slots, ..slurm() });
        story.0.site.clusters.push(ClusterSetup { name: "teach".to_owned(), slots, ..slurm() });
        story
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
            has_choice: options
                .iter()
                .any(|option| option.starts_with("--clusters") && option.contains(',')),
            is_race: options.contains(&"--route=race"),
            is_held: options.contains(&"--hold"),
            waits_for_verdict: true,
        });
        self.at(0, Action::Submit(number));
        number
    }

    /// Submits a job whose script exits with 0.
    pub fn submit_at(&mut self, time: Millis, options: &[&str], duration: Millis) -> JobNumber {
        let job = self.submit(options, duration, &[(None, 0)]);
        self.0.actions.last_mut().unwrap().0 = time;
        job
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
        if let Some(violation) = &ending.0.violation {
            panic!("violation: {}: {}\n{}", violation.rule, violation.detail, ending.trace());
        }
        ending
    }
}

pub struct Ending(pub Played);

impl Ending {
    pub fn trace(&self) -> String {
        self.0.world.trace.0.iter().map(|line| format!("{line}\n")).collect()
    }

    pub fn submitted_to(&self, script: ScriptId) -> Vec<ClusterId> {
        self.0.world.histories[script].submits.iter().map(|(_, cluster)| *cluster).collect()
    }

    pub fn started_at(&self, script: ScriptId) -> Millis {
        self.0.world.histories[script].runs[0].started_at
    }

    /// The time of the first line about the script that has this text.
    #[track_caller]
    pub fn time_of(&self, script: ScriptId, text: &str) -> Millis {
        let mut lines = self.0.world.trace.0.iter();
        let line = lines.find(|line| line.script == Some(script) && line.text.contains(text));
        line.unwrap_or_else(|| panic!("no line has: {text}\n{}", self.trace())).at
    }

    /// Checks a script's outcome, and how often it was started.
    #[track_caller]
    pub fn assert(&self, script: ScriptId, state: State, exit_code: Option<i32>, runs: usize) {
        let outcome =
            self.0.dealings[script].report.as_ref().map(|report| (report.state, report.exit_code));
        let found = (outcome, self.0.world.histories[script].runs.len());
        let expected = (Some((state, exit_code)), runs);
        let rule =
            if found.0 == expected.0 && found.1 > runs { "run twice" } else { "wrong outcome" };
        assert!(
            found == expected,
            "violation: {rule}: {found:?}, not {expected:?}\n{}",
            self.trace()
        );
    }
}
