//! Parses what sacct and sstat say that runs and their steps have used.

use std::collections::BTreeMap;

use onequeue_model::usage::merge::AccountedRun;
use onequeue_model::usage::{Allocation, Period, Reading, Run, Source, Step, Tres, Used};
use onequeue_model::{NativeState, Owner, SubmissionId};

use super::{Delimiters, NoHeader, exit_code, is_by_signal, present, state, time};
use crate::{array, units};

/// The first field is never read: the end of the line before is part of it.
const FIELDS: &str = "ElapsedRaw,JobID,UID,User,JobName,State,ExitCode,Submit,Start,End,Suspended,\
    Partition,Account,QOS,NodeList,NTasks,Timelimit,AllocTRES,ReqTRES";
/// The fields that are kept as they are printed, for a run and for a step.
const RUN_FIELDS: &str = "JobIDRaw,AdminComment,Comment,DerivedExitCode,Eligible,Group,GID,\
    Reservation,SubmitLine,WCKey,WorkDir,TotalCPU,SystemCPU,UserCPU";
const STEP_FIELDS: &str = "AveCPUFreq,ConsumedEnergyRaw,Layout,TRESUsageInAve,TRESUsageInMax,\
    TRESUsageInMaxNode,TRESUsageInMaxTask,TRESUsageInMin,TRESUsageInMinNode,TRESUsageInMinTask,\
    TRESUsageInTot,TRESUsageOutAve,TRESUsageOutMax,TRESUsageOutMaxNode,TRESUsageOutMaxTask,\
    TRESUsageOutMin,TRESUsageOutMinNode,TRESUsageOutMinTask,TRESUsageOutTot";
/// Of tasks that were cancelled together before they started, only this many get a record each.
const MAX_UNSTARTED_TASKS: usize = 1000;

fn names() -> impl Iterator<Item = &'static str> {
    [FIELDS, RUN_FIELDS, STEP_FIELDS].into_iter().flat_map(|list| list.split(','))
}

/// Returns the options that make sacct print what [`parse`] reads: every run, with its steps.
pub fn format(delimiters: &Delimiters) -> [String; 4] {
    let fields = format!("--format={}", names().collect::<Vec<_>>().join(","));
    ["-Dp".into(), "--noconvert".into(), format!("--delimiter={}", delimiters.field), fields]
}

/// Parses `[DAYS-][HOURS:]MINUTES:SECONDS[.FRACTION]`.
pub fn milliseconds(text: &str) -> Option<u64> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let mut parts = whole.rsplit([':', '-']).zip([1000, 60_000, 3_600_000, 86_400_000]);
    parts.try_fold(fraction.parse().ok()?, |sum: u64, (part, unit)| {
        sum.checked_add(part.parse::<u64>().ok()?.checked_mul(unit)?)
    })
}

/// Returns one resource's value in a list such as `cpu=00:00:01,mem=8617984`.
pub fn tres_value<'a>(list: &'a str, name: &str) -> Option<&'a str> {
    list.split(',').find_map(|item| item.strip_prefix(name)?.strip_prefix('='))
}

/// Slurm prints a zero where it has gathered nothing, so a zero is unknown.
fn used_by_step(total: &str, largest_task: &str, tasks_per_node: u64) -> Used {
    let amount = |list, name| tres_value(list, name)?.parse().ok().filter(|amount| *amount > 0);
    let peak_bytes: Option<u64> = amount(total, "mem");
    let on_one_node =
        amount(largest_task, "mem").map(|bytes: u64| bytes.saturating_mul(tasks_per_node));
    Used {
        cpu_ms: tres_value(total, "cpu").and_then(milliseconds).filter(|time| *time > 0),
        system_ms: None,
        peak_bytes,
        limited_bytes: on_one_node.min(peak_bytes),
        gpu_percent: tres_value(total, "gres/gpuutil").and_then(|text| text.parse().ok()),
        gpu_memory_bytes: amount(total, "gres/gpumem"),
    }
}

/// Returns what steps have used together. As in seff, the memory is that of the largest step.
pub fn used_by(steps: impl Iterator<Item = Used>) -> Used {
    let sum =
        |a: Option<u64>, b: Option<u64>| a.zip(b).map(|(a, b)| a.saturating_add(b)).or(a).or(b);
    steps.fold(Used::default(), |all, step| Used {
        cpu_ms: sum(all.cpu_ms, step.cpu_ms),
        system_ms: sum(all.system_ms, step.system_ms),
        peak_bytes: all.peak_bytes.max(step.peak_bytes),
        limited_bytes: all.limited_bytes.max(step.limited_bytes),
        gpu_percent: all.gpu_percent.max(step.gpu_percent),
        gpu_memory_bytes: all.gpu_memory_bytes.max(step.gpu_memory_bytes),
    })
}

struct Line<'a>(BTreeMap<&'static str, &'a str>);

impl Line<'_> {
    fn text(&self, name: &str) -> &str {
        self.0.get(name).copied().unwrap_or_default()
    }

    fn owned(&self, name: &str) -> Option<String> {
        present(self.text(name)).filter(|text| *text != "None assigned").map(str::to_owned)
    }

    fn kept(&self, names: &str) -> BTreeMap<String, String> {
        names.split(',').filter_map(|name| Some((name.to_owned(), self.owned(name)?))).collect()
    }

    fn state_word(&self) -> &str {
        self.text("State").split(' ').next().unwrap_or_default()
    }

    /// The end is 1970 if there is none yet.
    fn period(&self) -> Period {
        Period {
            started_at: time(self.text("Start")).filter(|_| self.owned("NodeList").is_some()),
            ended_at: time(self.text("End")).unwrap_or_default(),
            suspended_seconds: milliseconds(self.text("Suspended")).unwrap_or(0) / 1000,
        }
    }

    fn step(&self, id: &str) -> Step {
        let given = Tres::parse(self.text("AllocTRES"));
        let tasks = self.text("NTasks").parse::<u64>().ok();
        let per_node = tasks.unwrap_or(1).div_ceil(given.get(Tres::NODES).unwrap_or(1));
        let sampled =
            used_by_step(self.text("TRESUsageInTot"), self.text("TRESUsageInMax"), per_node);
        let cpu_ms = milliseconds(self.text("TotalCPU")).filter(|time| *time > 0);
        Step {
            id: id.to_owned(),
            name: self.text("JobName").to_owned(),
            state: self.state_word().to_owned(),
            exit_code: exit_code(self.text("ExitCode")),
            is_by_signal: is_by_signal(self.text("ExitCode")),
            period: self.period(),
            nodes: self.owned("NodeList"),
            tasks,
            given,
            used: Used {
                cpu_ms,
                system_ms: cpu_ms.and(milliseconds(self.text("SystemCPU"))),
                ..sampled
            },
            fields: self.kept(STEP_FIELDS).into_iter().chain(self.kept("UserCPU")).collect(),
        }
    }

    fn run(&self) -> Option<AccountedRun> {
        let submission_id = SubmissionId::find_in(self.text("SubmitLine"));
        let mut fields = self.kept(RUN_FIELDS);
        // Such a line is Onequeue's call of sbatch, and not the user's.
        fields.retain(|name, _| name != "SubmitLine" || submission_id.is_none());
        let outcome = match state(self.state_word()) {
            NativeState::Elsewhere => return None,
            NativeState::Ended(ending) => Some(ending.into()),
            _ => None,
        };
        let run = Run {
            owner: Owner {
                uid: self.text("UID").parse().ok()?,
                name: self.text("User").to_owned(),
            },
            name: self.text("JobName").to_owned(),
            state: outcome,
            exit_code: exit_code(self.text("ExitCode")),
            is_by_signal: is_by_signal(self.text("ExitCode")),
            submitted_at: time(self.text("Submit"))?,
            period: self.period(),
            allocation: Allocation {
                partition: self.owned("Partition"),
                account: self.owned("Account"),
                qos: self.owned("QOS"),
                nodes: self.owned("NodeList"),
                time_limit: units::time_limit(self.text("Timelimit")),
                given: Tres::parse(self.text("AllocTRES")),
                requested: Tres::parse(self.text("ReqTRES")),
            },
            fields,
            ..Run::default()
        };
        Some(AccountedRun { run, steps: Vec::new(), submission_id })
    }
}

/// Slurm's `TotalCPU` leaves out the processes that a step did not wait for, as after a kill. Its
/// samples have them.
fn used_with_samples(step: &Step) -> Used {
    let total = step.fields.get("TRESUsageInTot").map_or("", String::as_str);
    Used { cpu_ms: step.used.cpu_ms.max(used_by_step(total, "", 1).cpu_ms), ..step.used }
}

/// Returns a record for each run. One that has not ended has the start of 1970 as its end.
pub fn parse(output: &str, delimiters: &Delimiters) -> Result<Vec<AccountedRun>, NoHeader> {
    let header: String = names().map(|name| format!("{name}{}", delimiters.field)).collect();
    let fields: Vec<&str> =
        output.split_once(&header).ok_or(NoHeader)?.1.split(&delimiters.field).collect();
    let mut jobs: Vec<(String, Option<AccountedRun>)> = Vec::new();
    for values in fields.chunks_exact(names().count()) {
        let line = Line(names().zip(values.iter().copied()).collect());
        match (line.text("JobID").split_once('.'), jobs.last_mut()) {
            (None, _) => jobs.push((line.text("JobID").to_owned(), line.run())),
            (Some((_, id)), Some((_, Some(record)))) => record.steps.push(line.step(id)),
            (Some(_), _) => {}
        }
    }
    let mut records = Vec::new();
    for (ids, record) in jobs {
        let Some(mut record) = record else { continue };
        let mut used = used_by(record.steps.iter().map(used_with_samples));
        used.limited_bytes.take_if(|_| record.run.allocation.node_count() == 1);
        record.run.accounted = Some(Reading::new(Source::Sacct, used));
        let tasks = match array::tasks(&ids) {
            Some((array, indices)) => {
                let indices = indices.up_to(u32::MAX).take(MAX_UNSTARTED_TASKS);
                indices.map(|index| format!("{array}_{index}")).collect()
            }
            None => vec![ids],
        };
        for (id, mut record) in tasks.iter().zip(std::iter::repeat_n(record, tasks.len())) {
            record.run.label.clone_from(id);
            record.run.native_id = Some(id.clone());
            records.push(record);
        }
    }
    Ok(records)
}

/// The options that make sstat print what [`running_steps`] reads.
pub const SSTAT: [&str; 3] = ["-anP", "--noconvert", "--format=JobID,TRESUsageInTot"];

/// Returns what each running step has used so far.
pub fn running_steps(output: &str) -> impl Iterator<Item = Used> {
    output.lines().filter_map(|line| Some(used_by_step(line.split_once('|')?.1, "", 1)))
}

/// Returns the option that makes `squeue --steps` print what [`listed_steps`] reads.
pub fn steps_format(Delimiters { field, record }: &Delimiters) -> String {
    let fields = ["JobID", "StepID", "StepName", "StartTime", "Nodes", "NumTasks", "NumCPUs"];
    format!("--Format={}StepState:{record}", fields.map(|name| format!("{name}:{field},")).concat())
}

/// Returns each running step, with the id of its job.
pub fn listed_steps<'a>(
    output: &'a str,
    delimiters: &'a Delimiters,
) -> impl Iterator<Item = (String, Step)> + 'a {
    output.split(&delimiters.record).filter_map(|record| {
        let fields: Vec<&str> = record.split(&delimiters.field).collect();
        let &[_, ids, name, start, nodes, tasks, cpus, state] = &fields[..] else { return None };
        let (job, id) = ids.split_once('.')?;
        let node_count = crate::hostlist::expand(nodes).ok().map(|all| all.len() as u64);
        let step = Step {
            id: id.to_owned(),
            name: name.to_owned(),
            state: state.to_owned(),
            period: Period { started_at: time(start), ..Period::default() },
            nodes: present(nodes).map(str::to_owned),
            tasks: tasks.parse().ok().filter(|count| *count > 0),
            given: [(Tres::CPUS, cpus.parse().ok()), (Tres::NODES, node_count)]
                .into_iter()
                .collect(),
            ..Step::default()
        };
        Some((job.to_owned(), step))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_times_are_read_in_each_of_saccts_forms() {
        let times = ["00:03.081", "00:00:07", "01:02:03", "2-00:00:01", "", "INVALID"];
        let expected = [Some(3081), Some(7000), Some(3_723_000), Some(172_801_000), None, None];
        assert_eq!(times.map(milliseconds), expected);
    }

    #[test]
    fn figure_that_slurm_did_not_gather_is_unknown_and_idle_gpus_are_not() {
        assert_eq!(used_by_step("energy=0", "", 1), Used::default());
        let total = "cpu=00:00:00,gres/gpumem=1048576,gres/gpuutil=0,mem=6000";
        let used = used_by_step(total, "mem=2000", 2);
        assert_eq!(
            (used.cpu_ms, used.peak_bytes, used.limited_bytes),
            (None, Some(6000), Some(4000))
        );
        assert_eq!((used.gpu_percent, used.gpu_memory_bytes), (Some(0), Some(1 << 20)));
    }
}
