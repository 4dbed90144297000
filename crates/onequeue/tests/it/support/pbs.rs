//! An installation whose cluster `pbs` is `fake-pbs.bash`, with the servers pbs1 and pbs2.

use std::ops::Deref;

use super::Home;

const COMMANDS: &str = "qsub qstat qselect qdel qhold qrls qrerun qmove pbsnodes expire obit";

pub struct FakePbs(Home);

impl Deref for FakePbs {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.0
    }
}

impl FakePbs {
    pub fn new(history: bool) -> Self {
        let pbs = Self(Home::new());
        let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/../adapters/tests/fixtures/pbs");
        pbs.write("pbs/fake", include_str!("fake-pbs.bash"));
        pbs.ok(&format!("cd pbs && mkdir bin jobs && cp -r '{fixtures}' fixtures"));
        pbs.ok(&format!("for name in {COMMANDS}; do ln -s ../fake pbs/bin/$name; done"));
        pbs.set("history", history);
        pbs.cluster("pbs", &format!("adapter: pbspro, host: pbs1, exec: {}/pbs", pbs.dir()));
        pbs
    }

    /// The switches are `history`, and `down.` with a server's name.
    pub fn set(&self, switch: &str, on: bool) {
        self.ok(&format!("{} pbs/{switch}", if on { "touch" } else { "rm -f" }));
    }

    /// Runs one of PBS's own commands.
    #[track_caller]
    pub fn native(&self, line: &str) -> String {
        self.ok(&format!("PATH=$PWD/pbs/bin:$PATH; {line}"))
    }

    /// Returns the calls so far that begin with this text.
    pub fn calls(&self, args: &str) -> Vec<String> {
        self.read("pbs/calls")
            .lines()
            .filter(|call| call.starts_with(args))
            .map(str::to_owned)
            .collect()
    }

    pub fn native_id(&self, id: &str) -> String {
        let job = self.until_job(id, "accepted", |job| job["native_id"].is_string());
        job["native_id"].as_str().unwrap().to_owned()
    }
}
