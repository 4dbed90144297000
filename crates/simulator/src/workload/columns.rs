//! What the columns of a table mean: those of a spreadsheet, or sacct's.

use onequeue_model::{Resources, TimeLimit};
use onequeue_slurm_syntax::units;

use super::cells::{self, Read};
use super::{Fault, Work};

const SHEET: &str = "the first line names the columns id, submit, partition, cpus and runtime";
const SACCT: &str = "run sacct -aXP -o JobID,User,Partition,Submit,Start,Elapsed,Timelimit,ReqCPUS,NNodes,ReqMem,ReqTRES,QOS";
/// Each needed column's names, in order of preference.
const ID: &[&str] = &["id", "jobid", "jobidraw"];
const SUBMIT: &[&str] = &["submit"];
const PARTITION: &[&str] = &["partition"];
const CPUS: &[&str] = &["cpus", "reqcpus", "ncpus", "alloccpus"];
const RUNTIME: &[&str] = &["runtime", "elapsedraw", "elapsed"];

pub(super) struct Columns {
    /// In lower case, with only letters and digits.
    names: Vec<String>,
    pub is_sacct: bool,
}

struct Line<'a> {
    columns: &'a Columns,
    number: u64,
    cells: &'a [&'a str],
}

impl Line<'_> {
    /// Nothing for an empty cell.
    fn get<T>(&self, names: &[&str], read: impl Fn(&str) -> Read<T>) -> Result<Option<T>, Fault> {
        let found = self.columns.find(names).and_then(|at| Some((at, *self.cells.get(at)?)));
        let Some((at, text)) = found.filter(|(_, text)| !text.is_empty()) else { return Ok(None) };
        let is_cut = self.columns.is_sacct && text.ends_with('+');
        let value =
            if is_cut { Err("sacct has cut it short; run sacct with -P") } else { read(text) };
        let name = &self.columns.names[at];
        value
            .map(Some)
            .map_err(|hint| Fault(self.number, format!("its {name} is '{text:.40}'"), hint))
    }

    fn need<T>(&self, names: &[&str], read: impl Fn(&str) -> Read<T>) -> Result<T, Fault> {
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
        self.get(names, |text| Ok(text.to_owned()))
    }

    fn time_limit(&self) -> Result<Option<TimeLimit>, Fault> {
        let word =
            |text: &str| units::time_limit(text).filter(|it| !matches!(it, TimeLimit::Minutes(_)));
        let read = |text: &str, unit: i64| match word(text) {
            Some(limit) => Ok(Some(limit)),
            None => cells::seconds(text).map(|it| cells::limit(it * unit)),
        };
        Ok(match self.get(&["timelimit", "limit"], |it| read(it, 1))? {
            None => self.get(&["timelimitraw"], |it| read(it, 60))?.flatten(),
            Some(limit) => limit,
        })
    }

    fn resources(&self, cpus: u32) -> Result<Resources, Fault> {
        let nodes = self
            .get(&["nodes", "nnodes", "reqnodes", "allocnodes"], cells::count)?
            .filter(|it| *it > 0);
        let in_tres = |list: &str| {
            let count = list.split(',').find_map(|it| it.strip_prefix("gres/gpu="));
            count.map_or(Ok(0), cells::count)
        };
        let gpus =
            self.get(&["gpus"], cells::count)?.or(self.get(&["reqtres", "alloctres"], in_tres)?);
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
        let memory = |text: &str| {
            let size = text.trim_end_matches(['n', 'c', '?']);
            Ok((cells::megabytes(size)?, text.chars().last()))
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
        let moment = |text: &str| match text {
            "None" | "Unknown" => Ok(None),
            text => cells::moment(text).map(Some),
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
        let mut columns = Self { names: header.iter().map(plain).collect(), is_sacct: false };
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

    pub fn work(&self, number: u64, cells: &[&str]) -> Result<Option<Work>, Fault> {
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
        let cpus = |text: &str| {
            cells::count(text).and_then(|it| (it > 0).then_some(it).ok_or("give at least 1"))
        };
        Ok(Some(Work {
            id: line.need(ID, |text| Ok(text.to_owned()))?,
            line: number,
            user: line.text(&["user"])?.unwrap_or_default(),
            submit: line.need(SUBMIT, cells::moment)?,
            runtime,
            resources: line.resources(line.need(CPUS, cpus)?)?,
            any_partition: false,
            qos: line.text(&["qos"])?,
            requeue: line.get(&["requeue"], cells::switch)?,
        }))
    }
}
