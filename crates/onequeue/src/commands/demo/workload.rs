//! The demo's jobs. They request many resources, but use only a little CPU time and memory.

/// No job is submitted while this many are unfinished.
pub const MAX_UNFINISHED: usize = 24;

/// The jobs to submit at the start. They fill the clusters, so that one job waits, one fails and
/// one is preempted: `train-resnet` needs the GPUs of `fold-proteins`.
pub const FIRST_JOBS: &[&str] = &[
    "fold-proteins",
    "climate-ensemble",
    "assemble-genome",
    "plot-results",
    "mesh-wing",
    "count-kmers",
    "relax-lattice",
    "align-reads",
    "train-resnet",
    "md-equilibrate",
    "climate-ensemble",
    "cfd-turbine",
    "md-equilibrate",
];

/// The jobs to submit after that, in an endless cycle.
pub const REPEATED_JOBS: &[&str] = &[
    "plot-results",
    "cfd-turbine",
    "storm-forecast",
    "count-kmers",
    "md-equilibrate",
    "plot-results",
    "align-reads",
    "assemble-genome",
    "mesh-wing",
    "plot-results",
    "fold-proteins",
    "climate-ensemble",
    "relax-lattice",
    "md-equilibrate",
    "plot-results",
    "cfd-turbine",
    "train-resnet",
];

struct Sample {
    name: &'static str,
    account: &'static str,
    options: &'static str,
    /// The number of steps, each of which takes two seconds.
    steps: u32,
    /// The megabytes that the script holds in the end, as a shell expression. It grows to that in steps.
    megabytes: &'static str,
    /// The line that the script prints at each step.
    line: &'static str,
    /// The script's last command.
    end: &'static str,
}

const SAMPLES: &[Sample] = &[
    Sample {
        name: "align-reads",
        account: "genomics",
        options: "--array=1-8%3 --cpus-per-task=4 --time=5 --mem=2G",
        steps: 5,
        megabytes: "2 + 3 * SLURM_ARRAY_TASK_ID",
        line: "sample $SLURM_ARRAY_TASK_ID: $((step * 250000)) reads aligned",
        end: r#"echo "wrote sample-$SLURM_ARRAY_TASK_ID.bam""#,
    },
    Sample {
        name: "assemble-genome",
        account: "genomics",
        options: "--constraint=bigmem --cpus-per-task=24 --time=10",
        steps: 40,
        megabytes: "40",
        line: "k=$((19 + 2 * step)): $((90000 / step)) contigs",
        end: "echo 'N50 is 4.2 Mb'",
    },
    Sample {
        name: "cfd-turbine",
        account: "engineering",
        options: "--nodes=3 --ntasks-per-node=16 --time=5",
        steps: 20,
        megabytes: "4",
        line: "iteration $((step * 50)): residual $((RANDOM % 9 + 1)).0e-$((step / 4 + 2))",
        end: "echo converged",
    },
    Sample {
        name: "climate-ensemble",
        account: "climate",
        options: "--nodes=4 --ntasks-per-node=16 --time=10",
        steps: 35,
        megabytes: "4",
        line: "year $((2025 + step)): anomaly +1.$((20 + step + RANDOM % 9)) K",
        end: "echo 'wrote ensemble.nc'",
    },
    Sample {
        name: "count-kmers",
        account: "genomics",
        options: "--cpus-per-task=4 --mem=4G --time=60",
        steps: 12,
        megabytes: "60",
        line: "$((step * 8))% of the reads counted",
        end: "echo 'wrote kmers.tsv'",
    },
    Sample {
        name: "fold-proteins",
        account: "genomics",
        options: "--partition=windfall --nodes=2 --gres=gpu:4 --time=30",
        steps: 150,
        megabytes: "4",
        line: "structure $step: pLDDT $((70 + RANDOM % 25))",
        end: "echo 'all folded'",
    },
    Sample {
        name: "md-equilibrate",
        account: "engineering",
        options: "--nodes=2 --ntasks-per-node=16 --time=5",
        steps: 25,
        megabytes: "4",
        line: "step $((step * 5000)): T = $((297 + RANDOM % 6)) K",
        end: "echo equilibrated",
    },
    Sample {
        name: "mesh-wing",
        account: "engineering",
        options: "--cpus-per-task=2 --time=5",
        steps: 2,
        megabytes: "4",
        line: "refining level $step",
        end: "echo 'error: cell 48211 has a negative volume' >&2\nexit 2",
    },
    Sample {
        name: "plot-results",
        account: "climate",
        options: "--time=2",
        steps: 2,
        megabytes: "4",
        line: "drawing figure $step",
        end: "echo 'wrote figures.pdf'",
    },
    Sample {
        name: "relax-lattice",
        account: "engineering",
        options: "--cpus-per-task=8 --time=1",
        steps: 300,
        megabytes: "4",
        line: "cycle $step: largest force 0.$((RANDOM % 80 + 10)) eV/A, not yet converged",
        end: "echo relaxed",
    },
    Sample {
        name: "storm-forecast",
        account: "climate",
        options: "--partition=urgent --clusters=alpha --nodes=4 --ntasks-per-node=16 --time=2",
        steps: 8,
        megabytes: "4",
        line: "+$((step * 6)) h: lowest pressure $((990 - step * 3)) hPa",
        end: "echo 'forecast issued'",
    },
    Sample {
        name: "train-resnet",
        account: "engineering",
        options: "--gres=gpu:2 --cpus-per-task=8 --time=10",
        steps: 30,
        megabytes: "4",
        line: "epoch $step: loss 0.$((100 + 800 / step)), on GPUs $CUDA_VISIBLE_DEVICES",
        end: "echo 'saved model.pt'",
    },
];

impl Sample {
    fn script(&self) -> String {
        let Self { name, account, options, steps, megabytes, line, end } = self;
        let options: String =
            options.split(' ').map(|option| format!("#SBATCH {option}\n")).collect();
        format!(
            r#"#!/bin/bash
#SBATCH --job-name={name}
#SBATCH --account={account}
{options}
megabytes=$(({megabytes}))
for step in {{1..{steps}}}; do
    printf -v "data[step]" '%*s' $((megabytes * 1000000 / {steps})) ''
    echo "{line}"
    sleep 2
done
{end}
"#
        )
    }
}

pub fn file_name(job: &str) -> String {
    format!("{job}.sh")
}

/// Returns each script's file name and text.
pub fn files() -> Vec<(String, String)> {
    SAMPLES.iter().map(|sample| (file_name(sample.name), sample.script())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_job_that_is_submitted_has_a_script() {
        for name in FIRST_JOBS.iter().chain(REPEATED_JOBS) {
            assert!(SAMPLES.iter().any(|sample| sample.name == *name), "{name}");
        }
    }
}
