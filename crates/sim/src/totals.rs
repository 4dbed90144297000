//! Counts what really happened. A fault that never fires is a check that cannot fail.

use std::fmt;

macro_rules! counters {
    ($($group:literal { $($name:ident $label:literal,)* })*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $($($name,)*)*
        }

        const COUNTERS: usize = [$($(Counter::$name,)*)*].len();
        const GROUPS: &[(&str, &[(Counter, &str)])] =
            &[$(($group, &[$((Counter::$name, $label),)*]),)*];
    };
}

counters! {
    "workload" {
        Jobs "jobs",
        Tasks "tasks of arrays",
        Children "jobs with a dependency",
        Races "races",
        DirectJobs "submitted with sbatch or qsub",
        RepeatedSubmits "submits repeated with their key",
        Starts "script starts",
        Commits "ledger turns",
    }
    "requests" {
        Cancels "cancels",
        FilteredCancels "cancels with a state filter",
        ClusterCancels "cancels on one cluster",
        Holds "holds",
        Releases "releases",
        Requeues "requeues",
        Moves "moves",
        Drains "drains",
        Backups "backups",
        Restores "restores",
        NativeCancels "native cancels",
        NativeHolds "native holds",
        NativeRequeues "native requeues",
    }
    "faults" {
        DaemonKills "daemon kills",
        KillsAfterCommit "of those between a commit and its reply",
        ControllerCrashes "controller crashes",
        Failovers "failovers",
        Freezes "freezes",
        AccountingOutages "accounting outages",
        SshFailures "commands lost to SSH",
        FullLedger "ledger turns on a full disk",
        FullSpool "writes to a full spool",
        PurgedDirectories "purged directories",
        StaleReads "stale reads",
        ClockSteps "clock steps",
    }
    "takeovers" {
        Stalls "stalled leaders",
        LateSubmits "late submits",
        LateCancels "late cancels",
        LateOtherCommands "other late commands",
        LateGateEntries "late gate entries",
        LateStagings "late stagings",
        LateCleanUps "late clean-ups",
        UnheardCommits "commits that the leader never heard of",
    }
    "schedulers" {
        ForgottenSubmits "forgotten submits",
        ForgottenLaunches "forgotten launches",
        ForgottenEnds "forgotten ends",
        ReissuedIds "reissued ids",
        LateCommands "commands that landed after their timeout",
        ErrorsAfterAccepting "errors after accepting",
        Refusals "refusals",
        PartialListings "partial listings",
        LaunchFailures "launch failures",
        GateRefusals "launches stopped by the gate",
        Preemptions "preemptions",
        NodeFailures "node failures",
        LimitKills "kills for time or memory",
        SchedulerRequeues "requeues",
        UnrecordedCancels "cancels with no record",
        SiblingStarts "starts on a sibling",
        StrayCopies "jobs that outlived a cancel on a sibling",
    }
    "outcomes" {
        Completed "completed",
        Failed "failed",
        Cancelled "cancelled",
        Stopped "stopped by the scheduler",
        Lost "lost",
        Refused "refused at submit",
    }
    "accepted for want of evidence" {
        UnrecordedCancel "cancel with no record",
        ForgottenByController "forgotten by the controller",
        UnrecordedStop "stop with no record",
        DirectoryPurged "directory purged",
        ReceiptHidden "receipt hidden by a stale read",
        IdNeverSeen "native id never seen",
        LeftOnSibling "left on a sibling",
        LedgerRestored "ledger restored",
        ForgottenStop "ran again after a forgotten stop",
        OwnSignal "own signal with no controller to ask",
        IdReissued "id reissued",
        ClockJumped "wait cut short by the clock",
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Totals([u64; COUNTERS]);

impl Default for Totals {
    fn default() -> Self {
        Self([0; COUNTERS])
    }
}

impl Totals {
    pub fn count(&mut self, counter: Counter) {
        self.0[counter as usize] += 1;
    }

    pub fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize]
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (group, counters) in GROUPS {
            let text =
                |(counter, label): &(Counter, &str)| format!("{label} {}", self.get(*counter));
            writeln!(f, "{group}: {}", counters.iter().map(text).collect::<Vec<_>>().join(", "))?;
        }
        Ok(())
    }
}
