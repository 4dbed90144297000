//! Measures what one run uses, and writes that to the job's directory as the wrapper would.

use std::convert::Infallible;
use std::path::Path;
use std::time::Duration;

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use onequeue_model::usage::{Measurement, Reading, Sample, Source, Used};
use onequeue_spool::directory;
use procfs::process::Process;
use tokio::time::{Instant, sleep};

use crate::process_tree;

pub(crate) struct Meter<'a> {
    dir: &'a Path,
    /// The index of the run's claim in the gate.
    index: usize,
    began: Instant,
    measurement: Measurement,
}

/// What the processes that this one has waited for have used.
fn used_by_ended() -> Used {
    let Ok(usage) = getrusage(UsageWho::RUSAGE_CHILDREN) else { return Used::default() };
    let [user, system] =
        [usage.user_time(), usage.system_time()].map(|time| time.num_milliseconds());
    Used {
        cpu_ms: (user + system).try_into().ok(),
        system_ms: system.try_into().ok(),
        peak_bytes: (usage.max_rss() * 1024).try_into().ok(),
        ..Used::default()
    }
}

impl<'a> Meter<'a> {
    pub fn new(dir: &'a Path, index: usize, restarts: u32, memory_mb: Option<u64>) -> Self {
        let now = onequeue_clock::wall();
        let reading = Reading { is_partial: true, ..Reading::new(Source::Local, Used::default()) };
        let measurement = Measurement {
            restarts,
            started_at: now,
            measured_at: now,
            reading,
            memory_mb,
            samples: Vec::new(),
        };
        Self { dir, index, began: Instant::now(), measurement }
    }

    fn sample(&mut self) -> Sample {
        let ended = used_by_ended();
        let (mut ticks, mut kilobytes, mut largest) = (0, 0, 0);
        for process in process_tree::descendants().into_iter().flat_map(Process::new) {
            let (Ok(stat), Ok(status)) = (process.stat(), process.status()) else { continue };
            ticks += stat.utime + stat.stime + (stat.cutime + stat.cstime).unsigned_abs();
            kilobytes += status.vmrss.unwrap_or(0);
            largest = largest.max(status.vmhwm.unwrap_or(0));
        }
        let cpu_ms = ticks * 1000 / procfs::ticks_per_second() + ended.cpu_ms.unwrap_or(0);
        let used = &mut self.measurement.reading.used;
        used.cpu_ms = used.cpu_ms.max(Some(cpu_ms));
        used.peak_bytes =
            used.peak_bytes.max(Some(kilobytes.max(largest) << 10)).max(ended.peak_bytes);
        Sample(self.began.elapsed().as_secs(), used.cpu_ms.unwrap_or(0), kilobytes)
    }

    /// Usage is no part of the outcome, so a failure only leaves it unknown.
    fn write(&mut self) {
        self.measurement.measured_at = onequeue_clock::wall();
        let _ = directory::write_measurement(self.dir, self.index, &self.measurement);
    }

    /// Takes samples, less often as the run gets longer.
    pub async fn keep_sampling(&mut self) -> Infallible {
        let mut spacing = 1;
        loop {
            let pause = self.began.elapsed() / 20;
            sleep(pause.clamp(Duration::from_secs(1), Duration::from_secs(30))).await;
            let sample = self.sample();
            let samples = &mut self.measurement.samples;
            if samples.last().is_none_or(|last| sample.0 >= last.0 + spacing) {
                samples.push(sample);
            }
            if samples.len() > Measurement::MAX_SAMPLES {
                *samples = samples.iter().step_by(2).copied().collect();
                spacing *= 2;
            }
            self.write();
        }
    }

    /// Writes the final figures. All of the run's processes must have ended.
    pub fn finish(mut self) {
        // The kernel counts a process only once it has been waited for.
        while waitpid(None, Some(WaitPidFlag::WNOHANG))
            .is_ok_and(|end| end != WaitStatus::StillAlive)
        {}
        let ended = used_by_ended();
        let Reading { used, is_partial, has_steps, .. } = &mut self.measurement.reading;
        let (cpu_ms, peak_bytes) =
            (used.cpu_ms.max(ended.cpu_ms), used.peak_bytes.max(ended.peak_bytes));
        *used = Used { cpu_ms, peak_bytes, ..ended };
        *is_partial = false;
        *has_steps = onequeue_spool::steps::has_run_step(self.dir);
        self.write();
    }
}
