//! What the columns of a table mean: those of a spreadsheet, or sacct's.

use onequeue_model::{Resources, TimeLimit};
use onequeue_slurm_syntax::units;

use super::cells::{self, Read};
use super::numbers::{Decimal, Habit};
use super::{Fault, Work};

const SHEET: &str = "the first line names the columns id, submit, partition, cpus and runtime";
const SACCT: &str = "run sacct -aXP -o JobID,User,Partition,Submit,Start,Elapsed,Timelimit,AllocCPUS,NNodes,ReqMem,AllocTRES,QOS";
/// Each needed column's names, in order of preference.
const ID: &[&str] = &["id", "jobid", "jobidraw"];
const SUBMIT: &[&str] = &["submit"];
const PARTITION: &[&str] = &["partition"];
const CPUS: &[&str] = &["cpus", "reqcpus", "ncpus", "alloccpus"];
/// What a job had. That is more than it asked for where it got whole nodes or cores.
const ALLOCATED: &[&str] = &["alloccpus", "ncpus"];
const RUNTIME: &[&str] = &["runtime", "elapsedraw", "elapsed"];

pub(super) struct Columns {
    /// In lower case, with only letters and digits.
    names: Vec<String>,
    pub is_sacct: bool,
    /// One for each name.
    habits: Vec<Habit>,
    /// The first job's line, and whether its submit is a date.
    first_submit: Option<(u64, bool)>,
}

struct Line<'a> {
    columns: &'a Columns,
    number: u64,
    cells: &'a [&'a str],
}

impl Line<'_> {
    /// Nothing for an empty cell.
    fn get<T>(
        &self,
        names: &[&str],
        read: impl Fn(&str, Decimal) -> Read<T>,
    ) -> Result<Option<T>, Fault> {
        let found = self.columns.find(names).and_then(|at| Some((at, *self.cells.get(at)?)));
        let Some((at, text)) = found.filter(|(_, text)| !text.is_empty()) else { return Ok(None) };
        let is_cut = self.columns.is_sacct && text.ends_with('+');
        let value = if is_cut {
            Err("sacct has cut it short; run sacct with -P")
        } else {
            read(text, self.columns.habits[at].decimal())
        };
        let name = &self.columns.names[at];
        value
            .map(Some)
            .map_err(|hint| Fault(self.number, format!("its {name} is '{text:.40}'"), hint))
    }

    fn need<T>(&self, names: &[&str], read: impl Fn(&str, Decimal) -> Read<T>) -> Result<T, Fault> {
        let empty = || {
            Fault(
                self.number,
                format!("its {} is empty", names[0]),
                "fill it in, or remove the line",
            )
        };
        self.get(names, read)?.ok_or_else(empty)
    }

    fn text(&self, names: &[&str]) -> Result<Option<String>, Fault> {
        self.get(names, |text, _| Ok(text.to_owned()))
    }

    fn time_limit(&self) -> Result<Option<TimeLimit>, Fault> {
        let word =
            |text: &str| units::time_limit(text).filter(|it| !matches!(it, TimeLimit::Minutes(_)));
        let read = |text: &str, decimal, unit: i64| match word(text) {
            Some(limit) => Ok(Some(limit)),
            None => cells::seconds(text, decimal).map(|it| cells::limit(it * unit)),
        };
        Ok(match self.get(&["timelimit", "limit"], |it, decimal| read(it, decimal, 1))? {
            None => self.get(&["timelimitraw"], |it, decimal| read(it, decimal, 60))?.flatten(),
            Some(limit) => limit,
        })
    }

    fn cpus(&self) -> Result<u32, Fault> {
        if self.columns.find(&["cpus"]).is_none()
            && let Some(allocated @ 1..) = self.get(ALLOCATED, cells::count)?
        {
            return Ok(allocated);
        }
        self.need(CPUS, |text, decimal| {
            cells::count(text, decimal)
                .and_then(|it| (it > 0).then_some(it).ok_or("give at least 1"))
        })
    }

    fn resources(&self, cpus: u32) -> Result<Resources, Fault> {
        let nodes = self
            .get(&["nodes", "nnodes", "reqnodes", "allocnodes"], cells::count)?
            .filter(|it| *it > 0);
        let in_tres = |list: &str, _| {
            let count = list.split(',').find_map(|it| it.strip_prefix("gres/gpu="));
            count.map_or(Ok(0), |it| cells::count(it, None))
        };
        let allocated = self.get(&["alloctres"], in_tres)?.filter(|it| *it > 0);
        let gpus =
            self.get(&["gpus"], cells::count)?.or(allocated).or(self.get(&["reqtres"], in_tres)?);
        let mut resources = Resources {
            partition: self.text(PARTITION)?,
            tasks: Some(cpus),
            min_nodes: nodes,
            max_nodes: nodes,
            memory_mb: self.get(&["memory", "mem"], cells::megabytes)?.filter(|it| *it > 0),
            gpus: gpus.filter(|it| *it > 0).and_then(|it| units::gres(&format!("gpu:{it}")).pop()),
            time_limit: self.time_limit()?,
            ..Resources::default()
        };
        // sacct gives the job's total, or before 21.08 what it had for each node or CPU.
        let memory = |text: &str, decimal| {
            let size = text.trim_end_matches(['n', 'c', '?']);
            Ok((cells::megabytes(size, decimal)?, text.chars().last()))
        };
        match self.get(&["reqmem"], memory)?.filter(|(size, _)| *size > 0) {
            Some((size, Some('n'))) => resources.memory_mb = Some(size),
            Some((size, Some('c'))) => resources.memory_per_cpu_mb = Some(size),
            Some((size, _)) => resources.memory_per_cpu_mb = Some(size / u64::from(cpus)),
            None => {}
        }
        Ok(resources)
    }

    /// Nothing for a job that never ran.
    fn runtime(&self) -> Result<Option<i64>, Fault> {
        let moment = |text: &str, decimal| match text {
            "None" | "Unknown" => Ok(None),
            text => cells::moment(text, decimal).map(Some),
        };
        let start = if self.columns.is_sacct { self.get(&["start"], moment)? } else { None };
        Ok(match start {
            Some(None) => None,
            Some(Some(start)) if self.columns.find(RUNTIME).is_none() => {
                self.need(&["end"], moment)?.map(|end| (end - start).max(0))
            }
            // Without a start, sacct shows no other difference from a job that was cancelled unrun.
            None if self.columns.is_sacct => {
                Some(self.need(RUNTIME, cells::seconds)?).filter(|it| *it > 0)
            }
            _ => Some(self.need(RUNTIME, cells::seconds)?),
        })
    }
}

impl Columns {
    fn find(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.names.iter().position(|own| own == name))
    }

    pub fn new(line: u64, header: &[&str]) -> Result<Self, Fault> {
        let plain = |name: &&str| name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
        let mut columns = Self {
            names: header.iter().map(plain).collect(),
            is_sacct: false,
            habits: vec![Habit::default(); header.len()],
            first_submit: None,
        };
        columns.is_sacct = columns.find(&["id", "runtime"]).is_none() && columns.find(ID).is_some();
        let has_span =
            columns.is_sacct && columns.find(&["start"]).and(columns.find(&["end"])).is_some();
        let hint = if columns.is_sacct { SACCT } else { SHEET };
        for names in [ID, SUBMIT, PARTITION, CPUS, RUNTIME] {
            let Some(at) = columns.find(names) else {
                if names == RUNTIME && has_span {
                    continue;
                }
                return Err(Fault(line, format!("there is no column '{}'", names[0]), hint));
            };
            if columns.names[at + 1..].contains(&columns.names[at]) {
                return Err(Fault(
                    line,
                    format!("there are two columns '{}'", columns.names[at]),
                    "remove one",
                ));
            }
        }
        Ok(columns)
    }

    /// Whether the line is one of sacct's for a part of a job.
    pub fn is_step(&self, cells: &[&str]) -> bool {
        self.is_sacct
            && self.find(ID).and_then(|at| cells.get(at)).is_some_and(|id| id.contains('.'))
    }

    /// Comes for all lines before any is read, since a later one may show how to read a number.
    pub fn learn(&mut self, cells: &[&str]) {
        self.habits.iter_mut().zip(cells).for_each(|(habit, cell)| habit.learn(cell));
    }

    /// Dates and seconds have no start in common.
    fn keep_to_one_clock(&mut self, line: u64, cells: &[&str]) -> Result<(), Fault> {
        let text = self.find(SUBMIT).and_then(|at| cells.get(at)).unwrap_or(&"");
        let (first, was_date) = *self.first_submit.get_or_insert((line, cells::is_date(text)));
        if was_date == cells::is_date(text) {
            return Ok(());
        }
        let kind = if was_date { "a date" } else { "in seconds" };
        let why = format!("its submit is '{text:.40}', and that of line {first} is {kind}");
        Err(Fault(line, why, "give all as dates, or all as seconds"))
    }

    pub fn work(&mut self, number: u64, cells: &[&str]) -> Result<Option<Work>, Fault> {
        if cells.iter().skip(self.names.len()).any(|cell| !cell.is_empty()) {
            let why =
                format!("it has {} fields, and the header has {}", cells.len(), self.names.len());
            return Err(Fault(
                number,
                why,
                "put a value that holds the separator in double quotes",
            ));
        }
        let line = Line { columns: self, number, cells };
        let Some(runtime) = line.runtime()? else { return Ok(None) };
        let work = Work {
            id: line.need(ID, |text, _| Ok(text.to_owned()))?,
            line: number,
            user: line.text(&["user"])?.unwrap_or_default(),
            submit: line.need(SUBMIT, cells::moment)?,
            runtime,
            resources: line.resources(line.cpus()?)?,
            any_partition: false,
            qos: line.text(&["qos"])?,
            requeue: line.get(&["requeue"], |text, _| cells::switch(text))?,
        };
        self.keep_to_one_clock(number, cells).map(|()| Some(work))
    }
}
