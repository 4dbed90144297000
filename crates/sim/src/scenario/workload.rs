//! The jobs of an episode, and what their users do to them.

use fastrand::Rng;

use super::{
    Action, Condition, JobPlan, Request, SUBMITS_END, Scenario, Target, chance, pick, rate,
};
use crate::time::{MINUTE, Millis, SECOND};
use crate::world::{Command, OnTerm, Script, Twist};

/// The probabilities of this episode, each for one job.
struct Mix {
    arrays: f64,
    children: f64,
    several_clusters: f64,
    races: f64,
    twists: f64,
    cancels: f64,
    holds: f64,
    requeues: f64,
    moves: f64,
    native_cancels: f64,
    native_holds: f64,
    native_requeues: f64,
    direct_jobs: f64,
}

pub(super) fn add(scenario: &mut Scenario, rng: &mut Rng, jobs: usize) {
    let mix = Mix {
        arrays: rate(rng, 0.3),
        children: rate(rng, 0.3),
        several_clusters: rng.f64(),
        races: rate(rng, 1.0),
        twists: rate(rng, 0.3),
        cancels: rate(rng, 0.5),
        holds: rate(rng, 0.3),
        requeues: rate(rng, 0.3),
        moves: rate(rng, 0.4),
        native_cancels: rate(rng, 0.5),
        native_holds: rate(rng, 0.1),
        native_requeues: rate(rng, 0.2),
        direct_jobs: rate(rng, 0.3),
    };
    let mut sizes = Vec::new();
    let mut left = jobs;
    while left > 0 {
        let size = if chance(rng, mix.arrays) { rng.usize(2..=8).min(left) } else { 1 };
        sizes.push(size);
        left -= size;
    }
    let mut times: Vec<Millis> = sizes.iter().map(|_| rng.i64(0..SUBMITS_END)).collect();
    times.sort_unstable();
    for (size, at) in sizes.into_iter().zip(times) {
        add_job(scenario, rng, &mix, size, at);
        add_requests(scenario, rng, &mix, at);
        add_native_commands(scenario, rng, &mix, at);
    }
    if chance(rng, 0.1) {
        let cluster = pick(rng, &scenario.site.configured());
        let at = rng.i64(0..SUBMITS_END);
        scenario.actions.push((at, Action::Drain(cluster, true)));
        scenario.actions.push((at + rng.i64(SECOND..30 * SECOND), Action::Drain(cluster, false)));
    }
}

fn script(rng: &mut Rng, mix: &Mix, label: String) -> Script {
    let duration = match rng.u8(..10) {
        0..3 => rng.i64(1..300),
        3..9 => rng.i64(300..8 * SECOND),
        _ => rng.i64(8 * SECOND..40 * SECOND),
    };
    // 75 and 117 are the wrapper's own codes, and 137 and 143 are those of KILL and TERM.
    let exit_code =
        if chance(rng, 0.7) { 0 } else { pick(rng, &[1, 1, 3, 3, 3, 75, 117, 137, 143]) };
    let traps = OnTerm::ExitsWithZero(pick(rng, &[0, 5, 500, 6 * SECOND]));
    let on_term = pick(rng, &[OnTerm::Dies, OnTerm::Dies, traps, traps, OnTerm::Ignores]);
    let twists = [
        Twist::TimeLimit(duration / 2),
        Twist::RunsOutOfMemory,
        Twist::SignalsItsGroup,
        Twist::RequeuesItself,
    ];
    let twist = chance(rng, mix.twists).then(|| pick(rng, &twists));
    Script { label, duration, exit_code, on_term, twist, is_requeueable: chance(rng, 0.8) }
}

fn add_job(scenario: &mut Scenario, rng: &mut Rng, mix: &Mix, size: usize, at: Millis) {
    let number = scenario.jobs.len();
    let name = format!("j{number}");
    let mut clusters = scenario.site.configured();
    rng.shuffle(&mut clusters);
    let count = if chance(rng, mix.several_clusters) { rng.usize(1..=clusters.len()) } else { 1 };
    let names: Vec<&str> =
        clusters[..count].iter().map(|id| &*scenario.site.clusters[*id].name).collect();
    let is_race = count > 1 && chance(rng, mix.races);
    let route = if is_race { "race" } else { pick(rng, &["earliest", "first-fit"]) };
    let mut options = vec![
        format!("--job-name={name}"),
        format!("--clusters={}", names.join(",")),
        format!("--route={route}"),
    ];
    let mut indices = vec![None];
    if size > 1 {
        let first = rng.u32(0..=1);
        let last = first + size as u32 - 1;
        let limit = if chance(rng, 0.2) { "%2" } else { "" };
        options.push(format!("--array={first}-{last}{limit}"));
        indices = (first..=last).map(Some).collect();
    }
    let is_held = chance(rng, mix.holds / 3.0);
    if is_held {
        options.push("--hold".to_owned());
    }
    let mut scripts = Vec::new();
    for index in indices {
        let label = index.map_or(name.clone(), |index| format!("{name}_{index}"));
        scripts.push((index, scenario.scripts.len()));
        scenario.scripts.push(script(rng, mix, label));
    }
    let conditions =
        [Condition::AfterOk, Condition::AfterOk, Condition::AfterNotOk, Condition::AfterAny];
    let is_child = number > 0 && chance(rng, mix.children);
    let dependency = is_child.then(|| (pick(rng, &conditions), rng.usize(..number)));
    let waits_for_verdict = chance(rng, 0.7);
    scenario.jobs.push(JobPlan {
        name,
        options,
        scripts,
        dependency,
        has_choice: count > 1,
        is_race,
        is_held,
        waits_for_verdict,
    });
    scenario.actions.push((at, Action::Submit(number)));
    if chance(rng, 0.03) {
        scenario.actions.push((at + rng.i64(0..SECOND), Action::Submit(number)));
    }
    if chance(rng, 0.05) {
        scenario.actions.push((at + 4 * SECOND, Action::Wait(number)));
    }
}

/// A time at which the job may be waiting, running or over.
fn some_time_after(rng: &mut Rng, submit: Millis) -> Millis {
    let longest = pick(rng, &[2, 6, 20]) * SECOND;
    submit + rng.i64(100..longest)
}

/// Adds the user's requests for the job that was added last.
fn add_requests(scenario: &mut Scenario, rng: &mut Rng, mix: &Mix, submit: Millis) {
    let job = scenario.jobs.len() - 1;
    let (index, script) = pick(rng, &scenario.jobs[job].scripts);
    let target = Target { job, index: if rng.bool() { index } else { None } };
    let cluster = pick(rng, &scenario.site.configured());
    let mut requests = Vec::new();
    if chance(rng, mix.cancels) {
        let on_one = Request::CancelOn(scenario.site.random_cluster(rng));
        let filtered = pick(rng, &[Request::CancelIfPending, Request::CancelIfRunning, on_one]);
        let request = if rng.bool() { Request::Cancel } else { filtered };
        if request == Request::Cancel && chance(rng, 0.3) {
            // Only a script that would run for long shows whether a cancel is carried out.
            scenario.scripts[script].duration = 3 * MINUTE;
        }
        requests.push((some_time_after(rng, submit), request));
    }
    if chance(rng, mix.holds) {
        let at = some_time_after(rng, submit);
        requests.extend([(at, Request::Hold), (some_time_after(rng, at), Request::Release)]);
    }
    if chance(rng, mix.requeues) {
        requests.push((some_time_after(rng, submit), Request::Requeue));
    }
    if chance(rng, mix.moves) {
        requests.push((some_time_after(rng, submit), Request::MoveTo(cluster)));
    }
    let actions = requests.into_iter().map(|(at, request)| (at, Action::Request(target, request)));
    scenario.actions.extend(actions);
}

/// Adds what the user does behind Onequeue's back.
fn add_native_commands(scenario: &mut Scenario, rng: &mut Rng, mix: &Mix, submit: Millis) {
    let commands = [
        (mix.native_cancels, Command::Cancel),
        (mix.native_holds, Command::Hold),
        (mix.native_holds, Command::Release),
        (mix.native_requeues, Command::Requeue),
    ];
    for (_, script) in scenario.jobs.last().map(|job| job.scripts.clone()).unwrap_or_default() {
        for (probability, command) in &commands {
            if chance(rng, *probability) {
                let action = Action::ActDirectly(script, command.clone());
                scenario.actions.push((some_time_after(rng, submit), action));
            }
        }
    }
    if chance(rng, mix.direct_jobs) {
        let id = scenario.scripts.len();
        let action = Action::SubmitDirectly(scenario.site.random_cluster(rng), id);
        scenario.scripts.push(script(rng, mix, format!("direct{id}")));
        scenario.actions.push((some_time_after(rng, submit), action));
    }
}
