//! What Slurm's commands show of a job, and no decision rests on.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// The ledger stores these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Particular {
    Account,
    /// The most tasks of its native array that may run at once.
    ArrayLimit,
    BatchHost,
    Command,
    Contiguous,
    CoreSpec,
    Cores,
    CpusPerTask,
    Dependency,
    Eligible,
    ExcludedNodes,
    Features,
    Group,
    GroupId,
    Input,
    Licenses,
    /// In megabytes, for each node or CPU.
    Memory,
    MinCpus,
    Nice,
    Nodes,
    Oversubscribe,
    /// The default partition of its cluster.
    Partition,
    Qos,
    Requeue,
    RequiredNodes,
    Reservation,
    Sockets,
    SubmitHost,
    Tasks,
    TasksPerNode,
    Threads,
    TmpDisk,
    Tres,
    TresPerJob,
    TresPerNode,
    TresPerTask,
    Wckey,
}

/// In Slurm's own notation. Those that have their usual value are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Particulars(Option<Arc<BTreeMap<Particular, Box<str>>>>);

impl Particulars {
    pub fn get(&self, which: Particular) -> Option<&str> {
        self.0.as_ref()?.get(&which).map(|text| &**text)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Particular, &str)> {
        self.0.iter().flat_map(|map| map.iter()).map(|(key, text)| (*key, &**text))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl<T: Into<Box<str>>> Extend<(Particular, T)> for Particulars {
    fn extend<I: IntoIterator<Item = (Particular, T)>>(&mut self, more: I) {
        let all = Arc::make_mut(self.0.get_or_insert_default());
        all.extend(more.into_iter().map(|(which, text)| (which, text.into())));
    }
}

impl<T: Into<Box<str>>> FromIterator<(Particular, T)> for Particulars {
    fn from_iter<I: IntoIterator<Item = (Particular, T)>>(all: I) -> Self {
        let mut particulars = Self::default();
        particulars.extend(all);
        particulars
    }
}
