//! The attributes of a job that Slurm's commands show. No decision rests on them.

use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Attribute {
    Account,
    /// The most tasks of the job's native array that may run at once.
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
    /// The default partition of the job's cluster.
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

/// Values in Slurm's own notation. An attribute that has its usual value is left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attributes(Option<Arc<BTreeMap<Attribute, Box<str>>>>);

impl Attributes {
    pub fn get(&self, which: Attribute) -> Option<&str> {
        self.0.as_ref()?.get(&which).map(|text| &**text)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Attribute, &str)> {
        self.0.iter().flat_map(|map| map.iter()).map(|(key, text)| (*key, &**text))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl<T: Into<Box<str>>> Extend<(Attribute, T)> for Attributes {
    fn extend<I: IntoIterator<Item = (Attribute, T)>>(&mut self, more: I) {
        let all = Arc::make_mut(self.0.get_or_insert_default());
        all.extend(more.into_iter().map(|(which, text)| (which, text.into())));
    }
}

impl<T: Into<Box<str>>> FromIterator<(Attribute, T)> for Attributes {
    fn from_iter<I: IntoIterator<Item = (Attribute, T)>>(all: I) -> Self {
        let mut attributes = Self::default();
        attributes.extend(all);
        attributes
    }
}
