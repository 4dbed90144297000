//! Edits of a real cluster's `slurm.conf`.

use super::lab::Lab;
use super::until;

/// The teach cluster, whose conf is put back at the end.
pub struct Teach(pub Lab);

impl Teach {
    pub fn new() -> Self {
        let teach = Self(Lab::owning(&["teach"]));
        teach.as_root("cp $SLURM_CONF original");
        teach
    }

    pub fn as_root(&self, line: &str) -> String {
        self.0.slurm_as("root", "teach", line)
    }

    /// Replaces the conf with the original, edited by sed.
    pub fn edit(&self, edit: &str) {
        self.as_root(&format!(
            "sed '{edit}' original >$SLURM_CONF.new && mv $SLURM_CONF.new $SLURM_CONF"
        ));
    }

    /// Slurm 22.05 says that it cannot apply a change of nodes, but applies it anyway.
    pub fn reconfigure(&self) {
        self.as_root("scontrol reconfigure || true");
        until("the nodes have reported", || {
            self.as_root("sinfo -hN -o %T | grep -c unknown || true") == "0"
        });
    }

    pub fn restart(&self) {
        ["stop", "start"].into_iter().for_each(|verb| self.0.control(verb, "teach"));
    }

    pub fn until_resumed(&self) {
        until("the nodes are idle", || {
            self.0.resume_nodes("teach");
            self.as_root("sinfo -hN -o %T | sort -u") == "idle"
        });
    }
}

impl Drop for Teach {
    fn drop(&mut self) {
        self.edit("");
        self.restart();
        self.reconfigure();
        self.until_resumed();
    }
}
