//! The files of a job's directory. Its layout is a stored format, shared with `wrapper.bash` and
//! `file_op.bash`.
//!
//! ```text
//! script, environment   what the job runs
//! id                    a symbolic link to the job's id, if that was still open at the submit
//! record                the job as of its latest submit, for use without the ledger
//! gate.N                the gate's entries, each the target of a symbolic link
//! receipt.N             the end of the run that made the claim gate.N
//! receipt.N.part        the room that is reserved for that receipt
//! usage.N               what that run has used so far, or in all
//! copy-TOKEN.log        the scheduler's own output for an attempt, by its submission id
//! ```

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File, OpenOptions};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use onequeue_model::gate::{Claim, Entry, Gate};
use onequeue_model::lifecycle::{SpoolContents, SpoolView};
use onequeue_model::usage::Measurement;
use onequeue_model::{Receipt, Request, SubmissionId};

use crate::random_id;

pub const SCRIPT: &str = "script";
pub const ID: &str = "id";
pub const RECORD: &str = "record";
/// With a uid appended, the name of the spool in a job's working directory. It is used when the usual
/// spool is full.
pub const SPARE_SPOOL: &str = ".onequeue-spool-";
pub const ENVIRONMENT: &str = "environment";
/// The line that the wrapper writes to an attempt's log at the start of each run.
const RUN_MARK: &str = "onequeue: run begins\n";
pub const MAX_MESSAGE_BYTES: u64 = 16 * 1024;
/// The most names that are read from a job directory. Restarts make far fewer, but a job's own code
/// could make any number.
const MAX_NAMES: usize = 200_000;
/// How many items [`look`] returns.
pub const ITEMS: usize = 5;
const MISSING: &str = "missing";

/// Returns the job's variables, each as `NAME=VALUE` and a NUL byte.
pub fn environment_file(request: &Request) -> Vec<u8> {
    let entries =
        request.environment.iter().map(|(name, v)| [name.as_bytes(), b"=", v, b"\0"].concat());
    entries.chain([b"ENVIRONMENT=BATCH\0".to_vec()]).flatten().collect()
}

pub fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

/// Opens a file that a job's own code may have replaced, without waiting on a named pipe.
pub fn open_regular(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.custom_flags(nix::libc::O_NONBLOCK).open(path)?;
    if file.metadata()?.is_file() { Ok(file) } else { Err(io::Error::other("not a regular file")) }
}

pub fn make_private_dir(dir: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)
}

pub fn sync_dir(dir: &Path) -> io::Result<()> {
    // Some network file systems cannot sync a directory, and need not.
    let unsupported = |error: &io::Error| error.kind() == ErrorKind::InvalidInput;
    File::open(dir)?
        .sync_all()
        .or_else(|error| if unsupported(&error) { Ok(()) } else { Err(error) })
}

/// Writes a private file that is either complete or absent, even after a crash.
pub fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension("part");
    let mut options = OpenOptions::new();
    let mut file = options.write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
    let written = file.write_all(bytes).and_then(|()| file.sync_data());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Fails if a spare spool, or a component of the path in a world-writable directory, belongs to another
/// user, who could then change the job's script.
fn check_way_to(dir: &Path) -> io::Result<()> {
    for (path, parent) in dir.ancestors().zip(dir.ancestors().skip(1)) {
        let (Ok(entry), Ok(parent)) = (path.symlink_metadata(), parent.metadata()) else {
            continue;
        };
        let is_spare = path
            .file_name()
            .is_some_and(|name| name.as_encoded_bytes().starts_with(SPARE_SPOOL.as_bytes()));
        if (is_spare || parent.mode() & 0o002 != 0)
            && ![0, geteuid().as_raw()].contains(&entry.uid())
        {
            return Err(io::Error::other(format!("{} belongs to another user", path.display())));
        }
    }
    Ok(())
}

/// Creates job directories that have one parent, and returns the text of each gate. They share
/// their files if the file system has hard links.
pub fn stage(dirs: &[PathBuf], script: &[u8], environment: &[u8]) -> io::Result<Vec<String>> {
    let Some(first) = dirs.first() else { return Ok(Vec::new()) };
    for dir in dirs {
        make_private_dir(dir).and_then(|()| check_way_to(dir))?;
        for (name, bytes) in [(SCRIPT, script), (ENVIRONMENT, environment)] {
            if dir == first || fs::hard_link(first.join(name), dir.join(name)).is_err() {
                write_whole(&dir.join(name), bytes)?;
            }
        }
    }
    first.parent().map_or(Ok(()), sync_dir)?;
    dirs.iter().map(|dir| read_gate(dir, &list(dir)?)).collect()
}

/// The names in a job's directory. Only listed names are looked up: a network file system remembers
/// for a while that a name was missing, but checks a directory each time it is opened.
struct Names(HashSet<OsString>);

impl Names {
    fn path(&self, dir: &Path, name: &str) -> Option<PathBuf> {
        self.0.contains(std::ffi::OsStr::new(name)).then(|| dir.join(name))
    }
}

/// Returns the names in a spool, in order. Hidden names are left out, as a shell leaves them out.
pub fn names_in(dir: &Path) -> io::Result<Vec<String>> {
    let names = list(dir)?.0.into_iter().filter_map(|name| name.into_string().ok());
    let mut names: Vec<String> = names.filter(|name| !name.starts_with('.')).collect();
    names.sort_unstable();
    Ok(names)
}

/// Returns the ledger's id of the job or the array that a directory of this name belongs to.
pub fn id_in_name(name: &str) -> Option<u64> {
    let (id, rest) = name.split_once('-')?;
    let is_directory = rest.bytes().all(|byte| byte.is_ascii_hexdigit() || b"._".contains(&byte));
    id.parse().ok().filter(|_| is_directory)
}

/// Replaces a private file in a directory that exists. The file is not synced.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let draft = path.with_added_extension(format!("{:.8}.part", random_id().to_string()));
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
    let written = file.write_all(bytes).and_then(|()| fs::rename(&draft, path));
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}

fn list(dir: &Path) -> io::Result<Names> {
    let entries = fs::read_dir(dir)?.take(MAX_NAMES + 1);
    let names: HashSet<_> =
        entries.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
    if names.len() > MAX_NAMES {
        Err(io::Error::other("it holds too many files"))
    } else {
        Ok(Names(names))
    }
}

/// Returns the gate's text, with a line for each entry.
fn read_gate(dir: &Path, names: &Names) -> io::Result<String> {
    let links = (0..).map_while(|index: usize| names.path(dir, &format!("gate.{index}")));
    links.map(|link| Ok(fs::read_link(link)?.to_string_lossy().replace('\n', " ") + "\n")).collect()
}

fn read_receipt(dir: &Path, names: &Names, index: usize) -> String {
    let path = names.path(dir, &format!("receipt.{index}"));
    path.map(|path| tail(&path, Receipt::MAX_BYTES)).unwrap_or_default()
}

pub fn gate(text: &str) -> Gate {
    Gate(text.split_terminator('\n').map(Entry::from_text).collect())
}

/// Tries to make a gate entry, and returns the text that the entry then has. NFS can report a
/// failure for a link that it made, so only reading the link back decides.
pub fn link(dir: &Path, index: usize, text: &str) -> io::Result<String> {
    Ok(link_each(&[(gate_entry(dir, index), text.to_owned())])?.concat())
}

pub fn gate_entry(dir: &Path, index: usize) -> PathBuf {
    dir.join(format!("gate.{index}"))
}

/// Like [`link`], for any links. All are made before the first is synced, which then syncs most.
pub fn link_each(links: &[(PathBuf, String)]) -> io::Result<Vec<String>> {
    let make = |(link, text): &(PathBuf, String)| {
        let made = std::os::unix::fs::symlink(text, link);
        let found = fs::read_link(link).map_err(|unread| made.err().unwrap_or(unread))?;
        Ok(found.display().to_string())
    };
    let found = links.iter().map(make).collect::<io::Result<_>>()?;
    links.iter().filter_map(|(link, _)| link.parent()).try_for_each(sync_dir).map(|()| found)
}

/// Adds a gate entry. Returns false if that index was already taken.
pub fn append(dir: &Path, index: usize, entry: &Entry) -> io::Result<bool> {
    let text = entry.to_text(&random_id());
    Ok(link(dir, index, &text)? == text)
}

/// Closes the gate because the job of this attempt is cancelled. Returns false if that index was
/// already taken.
pub fn close_for_cancel(dir: &Path, index: usize, attempt: &SubmissionId) -> io::Result<bool> {
    let text = Entry::cancel_text(attempt, &random_id());
    Ok(link(dir, index, &text)? == text)
}

/// Tries to win the gate, and returns the claim's index on success. Fails with `NotFound` if the
/// job's files are missing.
pub fn claim(dir: &Path, claim: &Claim) -> io::Result<Option<usize>> {
    loop {
        let names = list(dir)?;
        if ["gate.0", SCRIPT, ENVIRONMENT].iter().any(|name| names.path(dir, name).is_none()) {
            return Err(ErrorKind::NotFound.into());
        }
        let gate = gate(&read_gate(dir, &names)?);
        let receipt = Receipt::parse(&read_receipt(dir, &names, gate.0.len().saturating_sub(1)));
        if !gate.admits(claim, receipt.as_ref()) {
            return Ok(None);
        }
        if append(dir, gate.0.len(), &Entry::Claim(claim.clone()))? {
            return Ok(Some(gate.0.len()));
        }
    }
}

pub fn write_receipt(dir: &Path, index: usize, receipt: &Receipt) -> io::Result<()> {
    write_whole(&dir.join(format!("receipt.{index}")), receipt.to_text().as_bytes())?;
    sync_dir(dir)
}

/// Writes over the run's earlier measurement in place, which a reader never finds empty.
pub fn write_measurement(dir: &Path, index: usize, measurement: &Measurement) -> io::Result<()> {
    let mut options = OpenOptions::new();
    let path = dir.join(format!("usage.{index}"));
    let mut file = open_regular(options.write(true).create(true).mode(0o600), &path)?;
    file.write_all(measurement.to_text().as_bytes())
}

/// Returns the text of the latest runs' measurements, the newest first.
fn read_measurements(dir: &Path, names: &Names, gate: &Gate) -> String {
    let paths =
        (0..gate.0.len()).rev().filter_map(|index| names.path(dir, &format!("usage.{index}")));
    paths.take(Measurement::MAX_RUNS).map(|path| tail(&path, Measurement::MAX_BYTES)).collect()
}

/// The last `limit` bytes of a file, or nothing if it cannot be read.
fn tail(path: &Path, limit: u64) -> String {
    let read = || -> io::Result<Vec<u8>> {
        let mut file = open_regular(OpenOptions::new().read(true), path)?;
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
        let mut bytes = Vec::new();
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    String::from_utf8_lossy(&read().unwrap_or_default()).into_owned()
}

/// Reads a job directory. The items are: why it cannot be read (or empty), its gate, the
/// attempt's receipt and log, and the runs' measurements.
pub fn look(dir: &Path, token: &SubmissionId) -> [String; ITEMS] {
    let unread = |why: String| [why, String::new(), String::new(), String::new(), String::new()];
    // The directory is checked again at the end, so that one that was just removed does not show as
    // an empty gate.
    let read = || {
        let names = list(dir)?;
        let text = read_gate(dir, &names)?;
        dir.metadata().map(|_| (names, text))
    };
    let (names, text) = match read() {
        Ok(found) => found,
        Err(error) if error.kind() == ErrorKind::NotFound => return unread(MISSING.to_owned()),
        Err(error) => return unread(error.to_string()),
    };
    let gate = gate(&text);
    let receipt = gate.last_claim_of(token).map(|(index, _)| read_receipt(dir, &names, index));
    let usage = read_measurements(dir, &names, &gate);
    let log = names.path(dir, &token.log_name()).map(|log| tail(&log, MAX_MESSAGE_BYTES));
    [String::new(), text, receipt.unwrap_or_default(), log.unwrap_or_default(), usage]
}

/// Parses the items that [`look`] returns.
pub fn view([fault, entries, receipt, log, usage]: &[String; ITEMS]) -> SpoolView {
    let latest_run = log.rsplit(RUN_MARK).next().unwrap_or_default();
    match fault.as_str() {
        "" => SpoolView::Read(SpoolContents {
            gate: gate(entries),
            cancelled: entries.lines().next_back().and_then(Entry::cancelled_in),
            receipt: Receipt::parse(receipt),
            messages: latest_run.to_owned(),
            remote_workdir: remote_workdir_in(latest_run).map(Box::from),
            measurements: Measurement::parse_all(usage).into(),
            ..SpoolContents::default()
        }),
        MISSING => SpoolView::Missing,
        _ => SpoolView::Unreadable(fault.clone()),
    }
}

/// Returns the directory that the wrapper says it uses, on a node that lacks the job's working
/// directory. Wrappers that are already queued write this line, so its words must not change.
fn remote_workdir_in(log: &str) -> Option<&str> {
    let mut from_wrapper = log.lines().filter(|line| line.starts_with("onequeue: "));
    from_wrapper.find_map(|line| Some(line.rsplit_once(", so the job runs in ")?.1))
}

pub fn deliver(dir: &Path, run: &str, text: &[u8], to: &Path) -> io::Result<()> {
    match File::create_new(dir.join(format!("delivered.{run}"))) {
        Ok(_) => open_regular(OpenOptions::new().append(true), to)?.write_all(text),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error),
    }
}

/// Removes a job directory. The rename comes first, since a wrapper must never find a gate with
/// only some of its entries removed.
pub fn clean_up(dir: &Path) -> io::Result<()> {
    let away = dir.with_added_extension("gone");
    unless_gone(fs::remove_dir_all(&away))?;
    unless_gone(fs::rename(dir, &away))?;
    unless_gone(fs::remove_dir_all(&away))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remote_workdir_comes_from_the_wrappers_line_in_the_latest_run() {
        let workdir = |log: String| match view(&[
            String::new(),
            String::new(),
            String::new(),
            log,
            String::new(),
        ]) {
            SpoolView::Read(contents) => contents.remote_workdir,
            other => panic!("{other:?}"),
        };
        let line = "onequeue: n1 has no /work, so the job runs in /home/ann/run\n";
        assert_eq!(workdir(format!("{RUN_MARK}{line}")).as_deref(), Some("/home/ann/run"));
        assert_eq!(workdir(format!("{line}{RUN_MARK}")), None);
        assert_eq!(workdir(line.replace("onequeue: ", "prolog: ")), None);
    }
}
