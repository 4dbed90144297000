//! The file-name patterns of `--output`, `--error`, `--input`, `--copy-in` and `--copy-out`.

use crate::{FileName, Job, Piece};

/// What `%a` gives outside an array.
const NO_INDEX: u64 = 4_294_967_294;
const MAX_WIDTH: usize = 10;

pub struct Facts<'a> {
    /// The task's index, in an array.
    pub index: Option<u32>,
    pub name: &'a str,
    pub user: &'a str,
    pub workdir: &'a str,
}

/// A job's files as its options name them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Patterns {
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub copy_in: Vec<String>,
    pub copy_out: Vec<String>,
}

impl Patterns {
    pub fn copies_files(&self) -> bool {
        !self.copy_in.is_empty() || !self.copy_out.is_empty()
    }

    pub fn all(&self) -> impl Iterator<Item = &String> {
        let streams = [&self.stdin, &self.stdout, &self.stderr].into_iter().flatten();
        streams.chain(&self.copy_in).chain(&self.copy_out)
    }

    pub fn name_files(&self, job: &mut Job) {
        let name = &job.name;
        let user = &job.owner.name;
        let workdir = &job.workdir;
        let facts = Facts { index: job.array_index(), name, user, workdir };
        let file =
            |pattern: &Option<String>| pattern.as_ref().map(|pattern| expand(pattern, &facts));
        let stdout = file(&self.stdout).unwrap_or_else(|| expand(facts.default_output(), &facts));
        let [copy_in, copy_out] = [&self.copy_in, &self.copy_out]
            .map(|patterns| patterns.iter().map(|pattern| expand(pattern, &facts)).collect());
        job.copy_in = copy_in;
        job.copy_out = copy_out;
        job.stdin = file(&self.stdin);
        job.stderr = file(&self.stderr).filter(|stderr| *stderr != stdout);
        job.stdout = Some(stdout);
    }

    /// Replaces those of the job's standard streams that have a pattern here.
    pub(crate) fn rename_streams(&self, job: &mut Job) {
        if let Some(Self { stdin, stdout, stderr, .. }) =
            job.array_mut().map(|array| &mut array.patterns)
        {
            for (old, new) in [(stdin, &self.stdin), (stdout, &self.stdout), (stderr, &self.stderr)]
            {
                *old = new.clone().or(old.take());
            }
            return;
        }
        let Job { name, owner, workdir, .. } = &*job;
        let facts = Facts { index: job.array_index(), name, user: &owner.name, workdir };
        let [stdin, stdout, stderr] = [&self.stdin, &self.stdout, &self.stderr]
            .map(|pattern| Some(expand(pattern.as_ref()?, &facts)));
        job.stdin = stdin.or(job.stdin.take());
        job.stdout = stdout.or(job.stdout.take());
        job.stderr = stderr.or(job.stderr.take());
    }
}

impl Facts<'_> {
    pub fn default_output(&self) -> &'static str {
        if self.index.is_some() { "slurm-%A_%a.out" } else { "slurm-%j.out" }
    }
}

/// The absolute path that a pattern names. The ids and the first host are left open.
pub fn expand(pattern: &str, facts: &Facts<'_>) -> FileName {
    let mut path = String::new();
    if !pattern.starts_with('/') {
        path = format!("{}/", facts.workdir.trim_end_matches('/'));
    }
    // A backslash anywhere switches patterns off.
    if pattern.contains('\\') {
        let parts: Vec<String> = pattern.split("\\\\").map(|part| part.replace('\\', "")).collect();
        return FileName::plain(path + &parts.join("\\"));
    }
    let index = facts.index.map_or(NO_INDEX, u64::from);
    let mut pieces = Vec::new();
    let mut rest = pattern;
    while let Some((before, after)) = rest.split_once('%') {
        path.push_str(before);
        let spec = after.trim_start_matches(|c: char| c.is_ascii_digit());
        let digits = after.strip_suffix(spec).unwrap_or_default();
        let width = if digits.is_empty() { 0 } else { digits.parse().unwrap_or(MAX_WIDTH) };
        let width = width.min(MAX_WIDTH);
        let padded = |number: u64| format!("{number:0width$}");
        let mut leave_open = |piece| pieces.extend([Piece::Text(std::mem::take(&mut path)), piece]);
        let mut chars = spec.chars();
        match chars.next() {
            Some('j' | 'J' | 'S') => leave_open(Piece::Id(width)),
            Some('A') => leave_open(Piece::ArrayId(width)),
            Some('a') => path += &padded(index),
            Some('b') => path += &padded(index % 10),
            Some('n' | 't') => path += &padded(0),
            Some('s') => path += "batch",
            Some('u') => path += facts.user,
            Some('x') => path += facts.name,
            Some('%') => path.push('%'),
            Some('N') => leave_open(Piece::Host),
            other => path.extend(['%'].into_iter().chain(digits.chars()).chain(other)),
        }
        rest = chars.as_str();
    }
    pieces.into_iter().chain([Piece::Text(path + rest)]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_n1(pattern: &str) -> String {
        let facts = Facts { index: None, name: "nm", user: "ann", workdir: "/w%j" };
        expand(pattern, &facts).path(14, 14, "n1")
    }

    #[test]
    fn patterns_give_the_names_that_slurm_gives() {
        assert_eq!(
            on_n1("/p_%j_%J_%A_%a_%s_%t_%n_%N_%u_%x_%%_%5j_%15j_%3t_%3x_%z_%b_%"),
            "/p_14_14_14_4294967294_batch_0_0_n1_ann_nm_%_00014_0000000014_000_nm_%z_4_%"
        );
        assert_eq!(on_n1("/%S"), "/14");
        assert_eq!(on_n1(r"/q_\%j_%j"), "/q_%j_%j");
    }

    #[test]
    fn relative_name_lies_in_the_working_directory_which_is_no_pattern() {
        assert_eq!(on_n1("slurm-%j.out"), "/w%j/slurm-14.out");
    }
}
