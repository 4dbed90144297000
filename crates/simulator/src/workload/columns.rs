//! What the columns of a table mean: those of a spreadsheet, or sacct's.

use onequeue_model::{Resources, TimeLimit};
use onequeue_slurm_syntax::units;

use super::cells::{self, Parsed};
use super::numbers::{Decimal, DecimalMarks};
use super::{LineError, TraceJob};

const SHEET: &str = "the first line names the columns id, submit, partition, cpus and runtime";
const SACCT: &str = "run sacct -aXP -o JobID,User,Partition,Submit,Start,Elapsed,Timelimit,AllocCPUS,NNodes,ReqMem,AllocTRES,QOS";
/// The accepted names of each required column, in order of preference.
const ID: &[&str] = &["id", "jobid", "jobidraw"];
const SUBMIT: &[&str] = &["submit"];
const PARTITION: &[&str] = &["partition"];
const CPUS: &[&str] = &["cpus", "reqcpus", "ncpus", "alloccpus"];
/// The CPUs that a job was given. That is more than it requested if it got whole nodes or cores.
const ALLOCATED: &[&str] = &["alloccpus", "ncpus"];
const RUNTIME: &[&str] = &["runtime", "elapsedraw", "elapsed"];

pub(super) struct Columns {
    /// The columns' names in lower case, with only letters and digits.
    names: Vec<String>,
    pub is_sacct: bool,
    /// The decimal marks seen in each column.
    decimal_marks: Vec<DecimalMarks>,
    /// The first job's line number, and whether its submit time is a date.
    first_submit: Option<(u64, bool)>,
}

struct Line<'a> {
    columns: &'a Columns,
    number: u64,
    cells: &'a [&'a str],
}

impl Line<'_> {
    /// Parses the cell of the first column that has one of `names`. Returns `None` if the cell is
    /// empty.
    fn get<T>(
        &self,
        names: &[&str],
        read: impl Fn(&str, Decimal) -> Parsed<T>,
    ) -> Result<Option<T>, LineError> {
        let found =
            self.columns.find(names).and_then(|index| Some((index, *self.cells.get(index)?)));
        let Some((index, text)) = found.filter(|(_, text)| !text.is_empty()) else {
            return Ok(None);
        };
        let is_cut = self.columns.is_sacct && text.ends_with('+');
        let value = if is_cut {
            Err("sacct has cut it short; run sacct with -P")
        } else {
            read(text, self.columns.decimal_marks[index].decimal())
        };
        let name = &self.columns.names[index];
        value.map(Some).map_err(|hint| {
            LineError::new(self.number, format!("its {name} is '{text:.40}'"), hint)
        })
    }

    fn need<T>(
        &self,
        names: &[&str],
        read: impl Fn(&str, Decimal) -> Parsed<T>,
    ) -> Result<T, LineError> {
        let empty = || {
            LineError::new(
                self.number,
                format!("its {} is empty", names[0]),
                "fill it in, or remove the line",
            )
        };
        self.get(names, read)?.ok_or_else(empty)
    }

    fn text(&self, names: &[&str]) -> Result<Option<String>, LineError> {
        self.get(names, |text, _| Ok(text.to_owned()))
    }

    fn time_limit(&self) -> Result<Option<TimeLimit>, LineError> {
        let word = |text: &str| {
            units::time_limit(text).filter(|limit| !matches!(limit, TimeLimit::Minutes(_)))
        };
        let read = |text: &str, decimal, unit: i64| match word(text) {
            Some(limit) => Ok(Some(limit)),
            None => cells::seconds(text, decimal).map(|count| cells::limit(count * unit)),
        };
        Ok(match self.get(&["timelimit", "limit"], |text, decimal| read(text, decimal, 1))? {
            None => self.get(&["timelimitraw"], |text, decimal| read(text, decimal, 60))?.flatten(),
            Some(limit) => limit,
        })
    }

    fn cpus(&self) -> Result<u32, LineError> {
        if self.columns.find(&["cpus"]).is_none()
            && let Some(allocated @ 1..) = self.get(ALLOCATED, cells::count)?
        {
            return Ok(allocated);
        }
        self.need(CPUS, |text, decimal| match cells::count(text, decimal)? {
            0 => Err("give at least 1"),
            cpus => Ok(cpus),
        })
    }

    fn resources(&self, cpus: u32) -> Result<Resources, LineError> {
        let nodes = self
            .get(&["nodes", "nnodes", "reqnodes", "allocnodes"], cells::count)?
            .filter(|nodes| *nodes > 0);
        let in_tres = |list: &str, _| {
            let count = list.split(',').find_map(|tres| tres.strip_prefix("gres/gpu="));
            count.map_or(Ok(0), |count| cells::count(count, None))
        };
        let allocated = self.get(&["alloctres"], in_tres)?.filter(|gpus| *gpus > 0);
        let gpus =
            self.get(&["gpus"], cells::count)?.or(allocated).or(self.get(&["reqtres"], in_tres)?);
        let mut resources = Resources {
            partition: self.text(PARTITION)?,
            tasks: Some(cpus),
            min_nodes: nodes,
            max_nodes: nodes,
            memory_mb: self
                .get(&["memory", "mem"], cells::megabytes)?
                .filter(|megabytes| *megabytes > 0),
            gpus: gpus
                .filter(|count| *count > 0)
                .and_then(|count| units::gres(&format!("gpu:{count}")).pop()),
            time_limit: self.time_limit()?,
            ..Resources::default()
        };
        // sacct gives the job's total memory. Before 21.08 it gave the memory per node (`n`) or per
        // CPU (`c`).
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

    /// Returns `None` for a job that never ran.
    fn runtime(&self) -> Result<Option<i64>, LineError> {
        let time = |text: &str, decimal| match text {
            "None" | "Unknown" => Ok(None),
            text => cells::time(text, decimal).map(Some),
        };
        let start = if self.columns.is_sacct { self.get(&["start"], time)? } else { None };
        Ok(match start {
            Some(None) => None,
            Some(Some(start)) if self.columns.find(RUNTIME).is_none() => {
                self.need(&["end"], time)?.map(|end| (end - start).max(0))
            }
            // Without a start column, only a zero run time shows that a job was cancelled before it
            // ran.
            None if self.columns.is_sacct => {
                Some(self.need(RUNTIME, cells::seconds)?).filter(|seconds| *seconds > 0)
            }
            _ => Some(self.need(RUNTIME, cells::seconds)?),
        })
    }
}

impl Columns {
    fn find(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.names.iter().position(|column| column == name))
    }

    pub fn new(line: u64, header: &[&str]) -> Result<Self, LineError> {
        let plain = |name: &&str| {
            name.to_lowercase().replace(|character: char| !character.is_alphanumeric(), "")
        };
        let mut columns = Self {
            names: header.iter().map(plain).collect(),
            is_sacct: false,
            decimal_marks: vec![DecimalMarks::default(); header.len()],
            first_submit: None,
        };
        columns.is_sacct = columns.find(&["id", "runtime"]).is_none() && columns.find(ID).is_some();
        let has_span =
            columns.is_sacct && columns.find(&["start"]).and(columns.find(&["end"])).is_some();
        let hint = if columns.is_sacct { SACCT } else { SHEET };
        for names in [ID, SUBMIT, PARTITION, CPUS, RUNTIME] {
            let Some(index) = columns.find(names) else {
                if names == RUNTIME && has_span {
                    continue;
                }
                return Err(LineError::new(
                    line,
                    format!("there is no column '{}'", names[0]),
                    hint,
                ));
            };
            if columns.names[index + 1..].contains(&columns.names[index]) {
                return Err(LineError::new(
                    line,
                    format!("there are two columns '{}'", columns.names[index]),
                    "remove one",
                ));
            }
        }
        Ok(columns)
    }

    /// Whether the line is sacct's record of a job step.
    pub fn is_step(&self, cells: &[&str]) -> bool {
        self.is_sacct
            && self.find(ID).and_then(|index| cells.get(index)).is_some_and(|id| id.contains('.'))
    }

    /// Notes the decimal marks in a line. Call this for all lines before parsing any, since a later
    /// line may show how to read an earlier number.
    pub fn observe(&mut self, cells: &[&str]) {
        self.decimal_marks.iter_mut().zip(cells).for_each(|(marks, cell)| marks.observe(cell));
    }

    /// Refuses a mix of dates and seconds in the submit column, since the two have no common
    /// origin.
    fn check_submit_kind(&mut self, line: u64, cells: &[&str]) -> Result<(), LineError> {
        let text = self.find(SUBMIT).and_then(|index| cells.get(index)).unwrap_or(&"");
        let (first, was_date) = *self.first_submit.get_or_insert((line, cells::is_date(text)));
        if was_date == cells::is_date(text) {
            return Ok(());
        }
        let kind = if was_date { "a date" } else { "in seconds" };
        let why = format!("its submit is '{text:.40}', and that of line {first} is {kind}");
        Err(LineError::new(line, why, "give all as dates, or all as seconds"))
    }

    pub fn parse_job(
        &mut self,
        number: u64,
        cells: &[&str],
    ) -> Result<Option<TraceJob>, LineError> {
        if cells.iter().skip(self.names.len()).any(|cell| !cell.is_empty()) {
            let why =
                format!("it has {} fields, and the header has {}", cells.len(), self.names.len());
            return Err(LineError::new(
                number,
                why,
                "put a value that holds the separator in double quotes",
            ));
        }
        let line = Line { columns: self, number, cells };
        let Some(runtime) = line.runtime()? else { return Ok(None) };
        let job = TraceJob {
            id: line.need(ID, |text, _| Ok(text.to_owned()))?,
            line: number,
            user: line.text(&["user"])?.unwrap_or_default(),
            submit: line.need(SUBMIT, cells::time)?,
            runtime,
            resources: line.resources(line.cpus()?)?,
            any_partition: false,
            qos: line.text(&["qos"])?,
            requeue: line.get(&["requeue"], |text, _| cells::switch(text))?,
        };
        self.check_submit_kind(number, cells).map(|()| Some(job))
    }
}
