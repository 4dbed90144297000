//! The test's Grid Engine lab: the cell `ood` has 2 slots, and `scc` has 4.
//! The tests run as root, and Onequeue as `labuser1`.

use std::ops::Deref;
use std::process::Command;
use std::sync::LazyLock;

use nix::unistd::User;
use tempfile::TempDir;

use super::{Home, pool, until};

const PROGRAMS: &str = "/usr/lib/gridengine";

static DIR: LazyLock<String> = LazyLock::new(|| pool::lab_directory("sge"));

/// A user's installation, with a file for each of the cells that the test uses.
pub struct Cells {
    home: Home,
    owned: Vec<&'static str>,
}

impl Deref for Cells {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.home
    }
}

/// A change to a cell, which lasts until this is dropped.
pub struct Change<'a>(&'a Cells, &'a str, &'a str);

impl Drop for Change<'_> {
    fn drop(&mut self) {
        self.0.as_root(self.1, self.2);
    }
}

fn lab(verb: &str, cell: &str) -> String {
    let script = include_str!("../../../../../lab/sge-lab");
    let output = Command::new("bash").args(["-c", script, "sge-lab", verb, &DIR, cell]).output();
    let output = output.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

impl Cells {
    /// For a test that leaves `scc` working, and has one job at a time that waits for the test.
    pub fn sharing() -> Self {
        Self::new(&[], &["scc"])
    }

    /// For a test that fills, stops or reconfigures the cells. It belongs in `mod exclusive`.
    pub fn owning(cells: &[&'static str]) -> Self {
        pool::assert_exclusive();
        Self::new(cells, &[])
    }

    fn new(owned: &[&'static str], shared: &[&str]) -> Self {
        let user = User::from_name("labuser1").unwrap();
        let home = Home::at(TempDir::new().unwrap(), &pool::binary_directory(), user);
        let cells = Self { home, owned: owned.to_owned() };
        for cell in owned {
            cells.empty(cell);
        }
        owned.iter().chain(shared).for_each(|cell| cells.cluster_file(cell, "", ""));
        cells
    }

    fn empty(&self, cell: &str) {
        until(format_args!("{cell} is empty"), || {
            self.as_root(cell, "qdel -u '*' >/dev/null; qstat -u '*'").is_empty()
        });
    }

    /// Writes a cell's cluster file. `job` is added to the file's `job` section, and `own` to
    /// Onequeue's own keys.
    pub fn cluster_file(&self, cell: &str, job: &str, own: &str) {
        let port = std::fs::read_to_string(format!("{}/{cell}/port", *DIR)).unwrap();
        self.cluster(cell, &format!("adapter: sge, bin: {PROGRAMS}, sge_root: {}, {job}", *DIR));
        let env = format!("SGE_CELL: {cell}, SGE_QMASTER_PORT: '{}'", port.trim());
        self.add_onequeue_keys(cell, &format!("env: {{{env}}}, {own}"));
    }

    /// Replaces some of the cell's commands with a wrapper script, as a site might. The script runs
    /// in the test's directory, with the real command as `$real`.
    pub fn wrap_commands(&self, cell: &str, programs: &[&str], script: &str) {
        let entry = |program: &&str| {
            let head = format!("#!/bin/bash\ncd {}; real={PROGRAMS}/{program}", self.dir());
            self.write(&format!("site/{program}"), format!("{head}\n{script}\n"));
            format!("{program}: {}/site/{program}", self.dir())
        };
        let entries: Vec<String> = programs.iter().map(entry).collect();
        self.cluster_file(cell, &format!("bin_overrides: {{{}}}", entries.join(", ")), "");
    }

    /// Runs Grid Engine's own commands as the user.
    #[track_caller]
    pub fn native(&self, cell: &str, line: &str) -> String {
        self.ok(&format!("{}{line}", lab("env", cell)))
    }

    #[track_caller]
    pub fn as_root(&self, cell: &str, line: &str) -> String {
        let mut bash = Command::new("bash");
        let output = bash.arg("-c").arg(lab("env", cell) + line).current_dir(self.dir()).output();
        let output = output.unwrap();
        assert!(output.status.success() || std::thread::panicking(), "{line}: {output:?}");
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    #[must_use]
    pub fn change<'a>(&'a self, cell: &'a str, line: &str, undo: &'a str) -> Change<'a> {
        self.as_root(cell, line);
        Change(self, cell, undo)
    }

    /// Submits a held job straight to the cell, and waits until Onequeue has adopted it. Returns
    /// its native id and its Onequeue id.
    #[track_caller]
    pub fn adopted(&self, cell: &str, options: &str, script: &str) -> (String, String) {
        self.write("native.sh", format!("#!/bin/bash\n{script}\n"));
        let native_id = self.native(cell, &format!("qsub -terse -h -cwd -j y {options} native.sh"));
        let job =
            self.until_job(&format!("{cell}:{native_id}"), "adopted", |job| job["state"] == "held");
        (native_id, job["id"].to_string())
    }

    pub fn native_id(&self, id: &str) -> String {
        let job = self.until_job(id, "accepted", |job| job["native_id"].is_string());
        job["native_id"].as_str().unwrap().to_owned()
    }

    pub fn stop(&self, cell: &str) {
        lab("stop", cell);
    }

    pub fn start(&self, cell: &str) {
        lab("start", cell);
    }

    /// Restarts the cell so that its next job has the last id before they wrap.
    pub fn wind_to_last_id(&self, cell: &str) {
        self.stop(cell);
        std::fs::write(format!("{}/{cell}/qmaster/jobseqnum", *DIR), "9999998\n").unwrap();
        self.start(cell);
    }

    /// Uses up job ids until `id` is reached, and returns the last one used.
    pub fn use_ids_up_to(&self, cell: &str, id: u32) -> u32 {
        let next = "id=$(qsub -terse -h -b y true) && qdel $id >/dev/null";
        self.native(cell, &format!("while {next} && ((id < {id})); do :; done; echo $id"))
            .parse()
            .unwrap()
    }
}

impl Drop for Cells {
    fn drop(&mut self) {
        for cell in &self.owned {
            self.start(cell);
            self.empty(cell);
        }
    }
}
