//! What happens on a node: the launch, the wrapper and the script. The wrapper follows
//! `wrapper.bash` and each scheduler's `node.bash`, step by step.

use std::sync::Arc;

use onequeue_model::Receipt;
use onequeue_model::gate::{Claim, EXIT_NO_CLAIM, EXIT_NO_FILES, EXIT_REFUSED, Entry};

use super::{
    Actor, Cause, ClusterId, Command, End, NativeJob, NativeKey, OnTerm, Run, Sequel, Status, Stop,
    Submission, Twist, World, Wrapping,
};
use crate::time::{Millis, SECOND, whole_seconds};
use crate::totals::Counter;

pub(super) const KILLED: i32 = 137;
const TERMINATED: i32 = 143;
/// Slurm's `KillWait`: the time from TERM to KILL.
const KILL_WAIT: Millis = 30 * SECOND;
/// A node repeats its report this often until the controller takes it.
const REPORT_EVERY: Millis = 15 * SECOND;
const STOP_LINE: &str = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2027-01-15T08:00:00";

/// Counts the launches of all clusters.
pub(super) type LaunchId = u64;

/// How a launch ended, as the node tells the controller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Exit {
    Code(i32),
    OutOfMemory,
    CouldNotOpenLog,
    /// The node refused the launch, and the controller holds the job.
    Refused,
    /// The node has nothing under this launch.
    Vanished,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    BeforeScript,
    InScript,
    /// The wrapper writes the receipt, and asks the scheduler whether it is final.
    AfterScript,
    /// All processes are gone, and the controller has yet to hear of that.
    Reporting,
}

/// One launch on its node.
#[derive(Clone)]
pub(super) struct Step {
    cluster: ClusterId,
    key: NativeKey,
    submission: Arc<Submission>,
    launched_at: Millis,
    restart: u32,
    phase: Phase,
    /// The place of its claim in the gate.
    claim: Option<usize>,
    got_term: bool,
    ran_out_of_memory: bool,
}

/// What `squeue` tells the wrapper of its job.
#[derive(Clone, Copy)]
enum Listed {
    Running,
    StoppingSince(Millis),
    Otherwise,
}

impl World {
    fn step_in(&self, launch: LaunchId, phase: Phase) -> Option<Step> {
        self.steps.get(&launch).filter(|step| step.phase == phase).cloned()
    }

    fn change_step(&mut self, launch: LaunchId, change: impl FnOnce(&mut Step)) {
        self.steps.get_mut(&launch).map(change);
    }

    fn node_time(&self, step: &Step) -> Millis {
        self.now + self.clusters[step.cluster].setup.clock_skew
    }

    pub(super) fn launch(
        &mut self,
        launch: LaunchId,
        cluster: ClusterId,
        key: NativeKey,
        job: &NativeJob,
    ) {
        let name = &self.clusters[cluster].setup.name;
        let text = format!("{name} starts {key} as launch {launch}, restarts {}", job.restarts);
        self.note(job.submission.script, text);
        let step = Step {
            cluster,
            key,
            submission: Arc::clone(&job.submission),
            launched_at: self.now,
            restart: job.restarts,
            phase: Phase::BeforeScript,
            claim: None,
            got_term: false,
            ran_out_of_memory: false,
        };
        self.steps.insert(launch, step);
        self.after(5..=400, move |world| world.arrive(launch));
    }

    fn fail_launch(&mut self, launch: LaunchId, step: &Step, exit: Exit) {
        self.count(Counter::LaunchFailures);
        self.histories[step.submission.script].launch_failed_at = Some(self.now);
        self.note(step.submission.script, format!("launch {launch} fails: {exit:?}"));
        self.finish_step(launch, exit);
    }

    fn arrive(&mut self, launch: LaunchId) {
        let Some(step) = self.step_in(launch, Phase::BeforeScript) else { return };
        let is_duplicate = |(id, other): &(&LaunchId, &Step)| {
            **id < launch
                && (other.cluster, other.key) == (step.cluster, step.key)
                && other.phase != Phase::Reporting
        };
        // The controller has forgotten the launch that the node still runs under this id.
        if let Some((&earlier, _)) = self.steps.iter().find(is_duplicate) {
            let is_requeued = self.rng.bool();
            self.stop_orphan(earlier, is_requeued);
            return self.fail_launch(
                launch,
                &step,
                if is_requeued { Exit::Refused } else { Exit::Code(1) },
            );
        }
        if self.chance(self.flakiness.launch_failures) {
            let exit = if self.rng.bool() { Exit::Refused } else { Exit::Code(1) };
            return self.fail_launch(launch, &step, exit);
        }
        match &step.submission.wrapping {
            Some(wrapping) => self.pass_gate(launch, &step, wrapping),
            None => self.start_script(launch),
        }
    }

    fn pass_gate(&mut self, launch: LaunchId, step: &Step, wrapping: &Wrapping) {
        let Wrapping { submission_id, directory } = wrapping;
        let is_slurm = self.clusters[step.cluster].is_slurm();
        let has_log = self.files(directory).map(|files| files.logs.contains_key(submission_id));
        if is_slurm && !has_log.is_some_and(|has_log| has_log || self.needs_room().is_ok()) {
            return self.fail_launch(launch, step, Exit::CouldNotOpenLog);
        }
        let Some(files) = self.files(directory).filter(|files| !files.gate.0.is_empty()) else {
            return self.fail_launch(launch, step, Exit::Code(EXIT_NO_FILES));
        };
        let index = files.gate.0.len();
        let mut restart = step.restart;
        // Grid Engine does not count restarts, so the wrapper counts them in the gate.
        if !is_slurm
            && restart > 0
            && let Some((place, last)) = files.gate.last_claim_of(submission_id)
        {
            let was_final = files.receipts.get(&place).is_some_and(Receipt::is_final);
            restart = restart.max(last.restart + u32::from(!was_final));
        }
        let claim = Claim {
            task_id: None,
            submission_id: submission_id.clone(),
            native_id: step.key.to_string(),
            restart,
            at: whole_seconds(self.node_time(step)),
            host: "n1".to_owned(),
        };
        if !files.gate.admits(&claim, files.receipts.get(&(index - 1))) {
            self.count(Counter::GateRefusals);
            self.note(step.submission.script, format!("the gate stops launch {launch}"));
            return self.finish_step(launch, Exit::Code(EXIT_REFUSED));
        }
        if self.needs_room().is_err() {
            return self.fail_launch(launch, step, Exit::Code(EXIT_NO_CLAIM));
        }
        if let Some(files) = self.files_mut(directory) {
            files.gate.0.push(Entry::Claim(claim));
            files.logs.insert(submission_id.clone(), String::new());
        }
        self.note(step.submission.script, format!("launch {launch} claims the gate at {index}"));
        self.histories[step.submission.script].claimed_at = Some(self.now);
        self.change_step(launch, |step| step.claim = Some(index));
        self.after(1..=40, move |world| world.start_script(launch));
    }

    fn start_script(&mut self, launch: LaunchId) {
        let Some(step) = self.step_in(launch, Phase::BeforeScript) else { return };
        let script = step.submission.script;
        self.change_step(launch, |step| step.phase = Phase::InScript);
        self.count(Counter::Starts);
        self.note(script, format!("the script starts in launch {launch}"));
        self.histories[script].runs.push(Run {
            launch,
            cluster: step.cluster,
            launched_at: step.launched_at,
            started_at: self.now,
            ended_at: None,
            exit_code: None,
            was_signalled: false,
            is_final: false,
        });
        self.unchecked.push(script);
        self.at(self.now + self.scripts[script].duration, move |world| world.reach_end(launch));
    }

    fn reach_end(&mut self, launch: LaunchId) {
        let Some(step) = self.step_in(launch, Phase::InScript) else { return };
        let script = step.submission.script;
        let cluster = &self.clusters[step.cluster];
        match self.scripts[script].twist {
            Some(Twist::RunsOutOfMemory) if cluster.is_slurm() => {
                self.count(Counter::LimitKills);
                self.record_node_stop(launch, &step, Cause::Memory, false);
                self.change_run(launch, &step, |run| run.was_signalled = true);
                self.change_step(launch, |step| step.ran_out_of_memory = true);
                return self.exit_script(launch, KILLED);
            }
            Some(Twist::SignalsItsGroup) => self.change_step(launch, |step| step.got_term = true),
            Some(Twist::RequeuesItself)
                if cluster.is_up() && self.histories[script].runs.len() == 1 =>
            {
                self.control(step.cluster, step.key, &Command::Requeue, Actor::User);
            }
            _ => {}
        }
        self.exit_script(launch, self.scripts[script].exit_code);
    }

    fn change_run(&mut self, launch: LaunchId, step: &Step, change: impl FnOnce(&mut Run)) {
        let runs = &mut self.histories[step.submission.script].runs;
        runs.iter_mut().find(|run| run.launch == launch).map(change);
    }

    fn end_run(&mut self, launch: LaunchId, step: &Step, code: i32) {
        let now = self.now;
        self.change_run(launch, step, |run| {
            run.ended_at = Some(now);
            run.exit_code = Some(code);
        });
        self.note(
            step.submission.script,
            format!("the script of launch {launch} ends with {code}"),
        );
        self.unchecked.push(step.submission.script);
    }

    fn exit_script(&mut self, launch: LaunchId, code: i32) {
        let Some(step) = self.step_in(launch, Phase::InScript) else { return };
        self.end_run(launch, &step, code);
        if step.submission.wrapping.is_none() {
            return self.exit_wrapper(launch, &step, code);
        }
        self.change_step(launch, |step| step.phase = Phase::AfterScript);
        let is_slurm = self.clusters[step.cluster].is_slurm();
        let receipt = Receipt {
            is_by_signal: false,
            exit_code: code,
            ended_at: whole_seconds(self.node_time(&step)),
            signals: if step.got_term { vec!["TERM".to_owned()] } else { Vec::new() },
            error: None,
            cancels_by_term: is_slurm,
            finality: Some(!step.got_term && ![KILLED, TERMINATED].contains(&code)),
        };
        // The receipt comes first, since the scheduler may be slow to answer.
        self.write_receipt(&step, receipt.clone());
        self.after(1..=30, move |world| world.check_end(launch, receipt));
    }

    /// The room for the receipt was kept when the gate was won, so a full spool does not matter.
    fn write_receipt(&mut self, step: &Step, receipt: Receipt) {
        let Some((wrapping, index)) = step.submission.wrapping.as_ref().zip(step.claim) else {
            return;
        };
        let is_claimed = |files: &super::spool::Files| {
            files.gate.last_claim_of(&wrapping.submission_id).is_some()
        };
        if self.files(&wrapping.directory).is_some_and(is_claimed)
            && let Some(files) = self.files_mut(&wrapping.directory)
        {
            files.receipts.insert(index, receipt);
        }
    }

    fn log(&mut self, step: &Step, line: &str) {
        let Some(Wrapping { submission_id, directory }) = &step.submission.wrapping else { return };
        if let Some(log) =
            self.files_mut(directory).and_then(|files| files.logs.get_mut(submission_id))
        {
            log.push_str(line);
            log.push('\n');
        }
    }

    fn is_stop_logged(&self, step: &Step) -> bool {
        let log = |wrapping: &Wrapping| {
            self.files(&wrapping.directory)?.logs.get(&wrapping.submission_id)
        };
        step.submission.wrapping.as_ref().and_then(log).is_some_and(|log| log.contains(STOP_LINE))
    }

    /// `_oq_check_end`: corrects the receipt's word on whether the run was the job's end.
    fn check_end(&mut self, launch: LaunchId, receipt: Receipt) {
        let Some(step) = self.step_in(launch, Phase::AfterScript) else { return };
        let is_slurm = self.clusters[step.cluster].is_slurm();
        if is_slurm && self.is_stop_logged(&step) {
            return self.close_receipt(launch, receipt, false);
        }
        let asked_at = self.now;
        let Step { cluster, key, restart, .. } = step;
        // The id may have gone to another job, which the wrapper cannot tell.
        let list = move |world: &mut Self| match world.job(cluster, key) {
            Some(job) if job.status == Status::HeldAfterFailedLaunch => Listed::Otherwise,
            // qstat is asked only whether the job is back among the waiting ones.
            Some(job)
                if !is_slurm && !matches!(job.status, Status::Completing(Sequel::Requeue(_))) =>
            {
                Listed::Otherwise
            }
            Some(job) if job.restarts > restart || matches!(job.status, Status::Completing(_)) => {
                Listed::StoppingSince(job.ended_at.unwrap_or(job.submitted_at))
            }
            Some(job) if job.status == Status::Running => Listed::Running,
            _ => Listed::Otherwise,
        };
        self.call_controller(cluster, asked_at, list, move |world, answer| {
            let is_after_exit = |time: Millis| time / SECOND > asked_at / SECOND + 1;
            let is_final = match answer {
                Ok(Listed::StoppingSince(_)) if !is_slurm => false,
                _ if !is_slurm => receipt.is_final(),
                Ok(Listed::Running) => true,
                Ok(Listed::StoppingSince(time)) => is_after_exit(time),
                Ok(Listed::Otherwise) => receipt.is_final(),
                Err(_) => receipt.is_final() && !world.is_stop_logged(&step),
            };
            world.close_receipt(launch, receipt, is_final);
        });
    }

    fn close_receipt(&mut self, launch: LaunchId, receipt: Receipt, is_final: bool) {
        let Some(step) = self.step_in(launch, Phase::AfterScript) else { return };
        let code = receipt.exit_code;
        self.note(step.submission.script, format!("its receipt is final: {is_final}"));
        self.change_run(launch, &step, |run| run.is_final = is_final);
        self.write_receipt(&step, Receipt { finality: Some(is_final), ..receipt });
        // The scheduler does not get a code that would be taken for missing files.
        self.exit_wrapper(launch, &step, if code == EXIT_NO_FILES { 1 } else { code });
    }

    fn exit_wrapper(&mut self, launch: LaunchId, step: &Step, code: i32) {
        if step.ran_out_of_memory {
            self.log(step, "slurmstepd: error: Detected 1 oom-kill event(s) in StepId=1.batch.");
            return self.finish_step(launch, Exit::OutOfMemory);
        }
        self.finish_step(launch, Exit::Code(code));
    }

    fn finish_step(&mut self, launch: LaunchId, exit: Exit) {
        self.change_step(launch, |step| step.phase = Phase::Reporting);
        self.after(2..=200, move |world| world.report(launch, exit));
    }

    fn report(&mut self, launch: LaunchId, exit: Exit) {
        let Some(step) = self.step_in(launch, Phase::Reporting) else { return };
        if self.clusters[step.cluster].is_up() {
            self.steps.remove(&launch);
            self.take_exit(step.cluster, step.key, launch, exit);
        } else {
            self.at(self.now + REPORT_EVERY, move |world| world.report(launch, exit));
        }
    }

    /// The node gets the controller's command to stop a launch.
    pub(super) fn signal_stop(&mut self, launch: LaunchId, sequel: Sequel) {
        let Some(step) = self.steps.get(&launch).cloned() else { return };
        if !self.clusters[step.cluster].is_slurm() {
            return self.kill(launch);
        }
        if step.phase == Phase::Reporting || self.is_stop_logged(&step) {
            return;
        }
        let reason = match sequel {
            Sequel::End(End::Cancelled) => "",
            Sequel::End(End::Timeout) => " DUE TO TIME LIMIT",
            Sequel::End(End::Preempted) | Sequel::Requeue(Some(End::Preempted)) => {
                " DUE TO PREEMPTION"
            }
            Sequel::Requeue(None) => " DUE TO JOB REQUEUE",
            _ => " DUE TO NODE FAILURE",
        };
        self.log(&step, &format!("{STOP_LINE}{reason} ***"));
        self.at(self.now + KILL_WAIT, move |world| world.kill(launch));
        match step.phase {
            Phase::BeforeScript => self.finish_step(launch, Exit::Code(TERMINATED)),
            Phase::InScript => self.terminate_script(launch, &step),
            Phase::AfterScript | Phase::Reporting => {}
        }
    }

    fn terminate_script(&mut self, launch: LaunchId, step: &Step) {
        self.change_run(launch, step, |run| run.was_signalled = true);
        // The script can exit before the wrapper gets the signal.
        self.after(0..=20, move |world| world.change_step(launch, |step| step.got_term = true));
        match self.scripts[step.submission.script].on_term {
            OnTerm::Dies => self.after(0..=40, move |world| world.exit_script(launch, TERMINATED)),
            OnTerm::ExitsWithZero(delay) => {
                self.at(self.now + delay, move |world| world.exit_script(launch, 0))
            }
            OnTerm::Ignores => {}
        }
    }

    /// KILL takes the wrapper too, so it writes no receipt.
    fn kill(&mut self, launch: LaunchId) {
        let Some(step) =
            self.steps.get(&launch).filter(|step| step.phase != Phase::Reporting).cloned()
        else {
            return;
        };
        if step.phase == Phase::InScript {
            self.change_run(launch, &step, |run| run.was_signalled = true);
            self.end_run(launch, &step, KILLED);
        }
        self.finish_step(launch, Exit::Code(KILLED));
    }

    fn record_node_stop(&mut self, launch: LaunchId, step: &Step, cause: Cause, requeues: bool) {
        let stop =
            Stop { at: self.now, cluster: step.cluster, cause, launch: Some(launch), requeues };
        self.record_stop(step.submission.script, stop);
    }

    fn stop_orphan(&mut self, launch: LaunchId, is_requeued: bool) {
        let is_running = |step: &&Step| matches!(step.phase, Phase::BeforeScript | Phase::InScript);
        let Some(step) = self.steps.get(&launch).filter(is_running).cloned() else { return };
        self.record_node_stop(launch, &step, Cause::ForgottenLaunch, is_requeued);
        if is_requeued {
            self.signal_stop(launch, Sequel::Requeue(None))
        } else {
            self.kill(launch)
        }
    }

    /// The nodes register with a restarted controller, and kill what it does not know.
    pub(super) fn kill_orphans(&mut self, cluster: ClusterId) {
        let is_orphan = |(launch, step): &(&LaunchId, &Step)| {
            step.cluster == cluster
                && self.job(cluster, step.key).is_none_or(|job| job.launch != Some(**launch))
        };
        let orphans: Vec<LaunchId> =
            self.steps.iter().filter(is_orphan).map(|(launch, _)| *launch).collect();
        orphans.into_iter().for_each(|launch| self.stop_orphan(launch, false));
    }

    /// A node dies with one running script, and tells nobody.
    pub(super) fn fail_node(&mut self, cluster: ClusterId) {
        let is_running = |(_, step): &(&LaunchId, &Step)| {
            step.cluster == cluster && step.phase == Phase::InScript
        };
        let running: Vec<LaunchId> =
            self.steps.iter().filter(is_running).map(|(launch, _)| *launch).collect();
        let Some(launch) = self.rng.choice(running) else { return };
        let Some(step) = self.step_in(launch, Phase::InScript) else { return };
        self.count(Counter::NodeFailures);
        let requeues = self.scripts[step.submission.script].is_requeueable;
        self.record_node_stop(launch, &step, Cause::NodeFailure, requeues);
        self.kill(launch);
        self.steps.remove(&launch);
    }

    /// Whether any node still has a launch.
    pub fn has_launches(&self) -> bool {
        !self.steps.is_empty()
    }
}
