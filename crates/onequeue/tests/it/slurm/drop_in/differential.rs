//! The same command lines over the same jobs, given to Slurm's commands and to Onequeue's.

use super::{ood_formats, shimmed, with_shims};
use crate::support::lab::Lab;
use crate::support::{CommandOutput, until};

/// Each job's name, whether Onequeue submits it, its arguments, and the state that it stays in.
/// No two that are listed together have one priority, since the order of ties is not defined.
const JOBS: [(&str, bool, &str, &str); 11] = [
    ("done", true, "--nice=1 --comment='a b' --wrap true", "COMPLETED"),
    ("failed", true, "--nice=2 -c2 -t 20 --wrap 'exit 3'", "FAILED"),
    (
        "running",
        true,
        "--nice=3 -N2 -n4 --mem=1G -t 30 -A research -o %x.out --wrap ./job.sh",
        "RUNNING",
    ),
    (
        "adopted",
        false,
        "--nice=4 -p lab1 -c2 -t 1-2 --comment=native -o native.out job.sh",
        "RUNNING",
    ),
    ("tasks", true, "--nice=5 -p windfall -w teach2 -a 1-2 --wrap ./job.sh", "RUNNING"),
    ("waiting", true, "--nice=6 -p windfall -N2 --exclusive -t 10 --wrap ./job.sh", "PENDING"),
    ("held", true, "-H -x teach2 --mem-per-cpu=1500M --no-requeue --wrap ./job.sh", "PENDING"),
    ("later", false, "--nice=7 --begin=now+1day -t 10 job.sh", "PENDING"),
    ("array", true, "--nice=8 --begin=now+1day -p lab1 -a 1-4 --wrap ./job.sh", "PENDING"),
    ("native_array", false, "-H -p windfall -a 1-3%2 job.sh", "PENDING"),
    ("cancelled", true, "-H --wrap ./job.sh", "CANCELLED"),
];

/// How two answers are compared. All but the first are deliberate differences.
#[derive(Clone, Copy, PartialEq)]
enum Comparison {
    Equal,
    /// The versions differ here, and the drop-in commands follow 24.11.
    EqualOn2411,
    /// A node's record is as old as the last poll, so what it measures of itself is not compared.
    Node,
    /// A job's record lacks what only a controller knows, so each of its fields must also be in
    /// Slurm's record.
    Record,
    /// A refusal names its cause in Onequeue's words, so stderr need only have something, and stdout
    /// has no usage text.
    OtherWording,
    /// Each side makes a job of its own, so no number is compared.
    NewJob,
}

impl Comparison {
    fn named(heading: &str) -> Self {
        match heading {
            "[equal]" => Self::Equal,
            "[equal on 24.11]" => Self::EqualOn2411,
            "[nodes]" => Self::Node,
            "[job records]" => Self::Record,
            "[other wording]" => Self::OtherWording,
            "[new job]" => Self::NewJob,
            other => panic!("{other} is no heading"),
        }
    }

    fn holds(self, ours: &str, slurms: &str) -> bool {
        let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
        let is_steady =
            |word: &&str| !word.starts_with("CPULoad=") && !word.starts_with("FreeMem=");
        // The submitter's session is not known, and Slurm knows only the files of a wrapped job's
        // wrapper. 22.05 has other forms of the keys about resources, and 26.05 leaves the default
        // `StdErr` empty.
        let is_shared = |word: &&str| {
            let is_of_resources = word.contains("TRES=")
                || ["Tres", "NumNodes"].iter().any(|key| word.starts_with(key));
            !(word.starts_with("AllocNode:Sid=")
                || (word.starts_with("Std") && slurms.contains("/oq/spool/"))
                || (word.starts_with("StdErr=") && slurms.contains("StdErr=\n"))
                || (is_of_resources && !slurms.contains("ReqTRES=")))
        };
        let [our_words, slurm_words] = [ours, slurms].map(str::split_whitespace);
        match self {
            Self::Node => our_words.filter(is_steady).eq(slurm_words.filter(is_steady)),
            Self::Record => {
                let all: Vec<&str> = slurm_words.collect();
                ours.contains("WorkDir=")
                    && our_words.filter(is_shared).all(|word| all.contains(&word))
            }
            Self::NewJob => without_digits(ours) == without_digits(slurms),
            Self::OtherWording => ours.is_empty(),
            _ => ours == slurms,
        }
    }
}

/// Replaces the digits of dates and of elapsed times with zeros. Time limits are kept, and are
/// recognized by being whole tens of minutes.
fn without_clocks(text: &str) -> String {
    let is_of_time = |byte: &u8| byte.is_ascii_digit() || b":-T".contains(byte);
    let parts = text.as_bytes().chunk_by(|a, b| is_of_time(a) == is_of_time(b));
    let part = |part: &[u8]| {
        let part = String::from_utf8_lossy(part);
        let seconds = part.rsplit_once(':').map(|(_, seconds)| seconds.len());
        let runs = seconds == Some(2) && (part.contains('T') || !part.ends_with("0:00"));
        if runs { part.replace(|c: char| c.is_ascii_digit(), "0") } else { part.into_owned() }
    };
    parts.map(part).collect()
}

/// Replaces Onequeue's ids with Slurm's, which are shorter. Returns three forms: right-aligned,
/// left-aligned and unpadded.
fn with_native_ids(text: &str, ids: &[(String, String)]) -> [String; 3] {
    let is_of_id = |byte: &u8| byte.is_ascii_digit() || b"_[-,%]".contains(byte);
    [(1, 0), (0, 1), (0, 0)].map(|(left, right)| {
        let part = |part: &[u8]| {
            let part = String::from_utf8_lossy(part);
            let native = ids.iter().fold(part.to_string(), |done, (own, id)| done.replace(own, id));
            let pad = |side: usize| " ".repeat(side * (part.len() - native.len()));
            format!("{}{native}{}", pad(left), pad(right))
        };
        text.as_bytes().chunk_by(|a, b| is_of_id(a) == is_of_id(b)).map(part).collect()
    })
}

struct Sides {
    lab: Lab,
    /// Pairs of a Onequeue id and a Slurm id, starting with one for each job in `JOBS`.
    ids: Vec<(String, String)>,
    since: String,
}

impl Sides {
    fn new() -> Self {
        let lab = with_shims(Lab::owning(&["teach"]));
        let mut ids = Vec::new();
        // Accounting has other tests' jobs, up to this second.
        let before = lab.ok("date +%FT%T");
        until("a new second begins", || lab.ok("date +%FT%T") != before);
        let since = lab.ok("date +%FT%T");
        for (name, is_own, args, state) in JOBS {
            let line = format!("sbatch --parsable -J {name} {args}");
            let own = is_own.then(|| lab.ok(&shimmed(&line)));
            if !is_own {
                lab.slurm("teach", &line);
            }
            let newest = format!("squeue -h -t all -n {name} -o %F | sort -n | tail -n 1");
            let mut native = String::new();
            until(format_args!("Slurm has {name}"), || {
                native = lab.slurm("teach", &newest);
                let dir = format!("squeue -h -t all -o %Z -j {native},0{native} | uniq");
                !native.is_empty() && lab.slurm("teach", &dir) == lab.dir()
            });
            if state == "CANCELLED" {
                lab.ok(&shimmed(&format!("scancel {native}")));
            }
            let states = format!("squeue -h -t all -o %T -j {native} | uniq");
            until(format_args!("{name} is {state}"), || {
                lab.slurm("teach", &states) == state
                    && lab.sh(&shimmed(&states)).stdout.trim() == state
            });
            ids.push((own.unwrap_or_else(|| lab.ok(&shimmed(&newest))), native));
        }
        let (own, native) = &ids[4];
        let first = |id| format!("squeue -h -o %A -j {id}_1");
        ids.push((lab.ok(&shimmed(&first(own))), lab.slurm("teach", &first(native))));
        Self { lab, ids, since }
    }

    fn run(&self, line: &str, is_ours: bool) -> CommandOutput {
        let ids = self.ids.iter().map(|(own, native)| if is_ours { own } else { native });
        let named: Vec<_> = JOBS.iter().zip(ids).map(|(job, id)| (job.0, id.as_str())).collect();
        let all: Vec<&str> = named.iter().map(|(_, id)| *id).collect();
        let each: String = named.iter().map(|(name, id)| format!("{name}={id} ")).collect();
        let (letters, names) = ood_formats();
        let since = &self.since;
        let line = format!(
            "{each} all={} ended=$done,$failed since={since} ood_letters='{letters}' \
             ood_names='{names}'; {line}",
            all.join(",")
        );
        self.lab.sh(&match is_ours {
            true => shimmed(&line),
            false => format!("export SLURM_CONF={}; {line}", self.lab.conf("teach")),
        })
    }

    /// Both answers, if they differ.
    fn difference(&self, line: &str, comparison: Comparison) -> Option<String> {
        let ours = self.run(line, true);
        let slurms = self.run(line, false);
        let agree = |ours: &str, slurms: &str, comparison: Comparison| {
            let forms = with_native_ids(ours, &self.ids);
            forms
                .iter()
                .any(|form| comparison.holds(&without_clocks(form), &without_clocks(slurms)))
        };
        let stderr_agrees = match comparison {
            Comparison::OtherWording => !ours.stderr.is_empty() && !slurms.stderr.is_empty(),
            // 26.05 has no space after "error:" in one message.
            _ => {
                let bare = slurms.stderr.replace("suspend error: ", "suspend error:");
                agree(
                    &ours.stderr,
                    &bare.replace("suspend error:", "suspend error: "),
                    Comparison::Equal,
                )
            }
        };
        let show =
            |side: &CommandOutput| format!("exit {}\n{}{}", side.code, side.stdout, side.stderr);
        (ours.code != slurms.code
            || !stderr_agrees
            || !agree(&ours.stdout, &slurms.stdout, comparison))
        .then(|| format!("$ {line}\nOnequeue: {}Slurm: {}", show(&ours), show(&slurms)))
    }
}

mod exclusive {
    use super::*;

    #[test]
    #[ignore = "needs the lab"]
    fn command_lines_get_the_answers_that_slurm_gives() {
        let sides = Sides::new();
        let is_2411 = sides.lab.slurm("teach", "sinfo --version").contains(" 24.11.");
        // Slurm gives reasons and writes its accounting records a little later than it starts jobs.
        for line in ["squeue -o '%j %r'", "sacct -XP -j $ended,$running,$adopted,$tasks", "sinfo"] {
            until(format_args!("{line} agrees"), || {
                sides.difference(line, Comparison::Equal).is_none()
            });
        }
        let mut comparison = Comparison::Equal;
        let mut compared = 0;
        let mut differences = Vec::new();
        for line in include_str!("lines.txt")
            .lines()
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
        {
            if line.starts_with('[') {
                comparison = Comparison::named(line);
            } else if is_2411 || comparison != Comparison::EqualOn2411 {
                compared += 1;
                // A scheduling pass or a minute may come between the two answers.
                let tries = (0..3).map(|_| sides.difference(line, comparison));
                differences.extend(tries.collect::<Option<Vec<_>>>().and_then(|mut all| all.pop()));
            }
        }
        assert!(
            differences.is_empty(),
            "{} differ:\n{}",
            differences.len(),
            differences.join("\n")
        );
        assert!(compared >= 150);
    }
}
