//! What differs between a ledger in SQLite and one in PostgreSQL.

use std::path::PathBuf;

use crate::Result;
use crate::restore::EarlierCopy;
use crate::sql::Sql;

pub(crate) type Done = Box<dyn FnOnce(Result<()>) + Send>;

pub(crate) trait Store {
    fn sql(&self) -> &dyn Sql;

    fn begin(&self) -> Result<()>;

    fn commit(&self, has_changed_jobs: bool) -> Result<()>;

    fn roll_back(&self);

    /// Says whether the database lacks commits that it once had, and makes it forget that with the
    /// open transaction.
    fn take_earlier_copy(&self) -> Result<Option<EarlierCopy>>;

    /// Writes a backup to a new SQLite file. A store that needs the ledger's thread for that calls
    /// `between` to let other work go on.
    fn back_up(&self, to: PathBuf, between: &dyn Fn(), done: Done);

    /// Changes one of SQLite's settings, with which a simulation makes writes fail.
    fn set_pragma(&self, _name: &str, _value: i32) -> Result<()> {
        Ok(())
    }
}
