//! Tests of the ledger on its two stores.
#![cfg(test)]

mod both;
mod leadership;

use std::io::Write;
use std::process::{Command, Stdio};

use onequeue_clock::Lease;
use onequeue_ledger::postgres::{Address, Election};
use onequeue_ledger::{Ledger, LedgerError, Transaction};
use onequeue_model::{Job, JobId};
use rusqlite::Connection;
use tempfile::TempDir;

fn add(transaction: &mut Transaction<'_>) -> Result<JobId, LedgerError> {
    let id = transaction.new_id(1, 0)?;
    transaction.put(Job { id, ..Job::default() }, &[]).map(|()| id)
}

fn server() -> String {
    std::env::var("LAB_POOL").expect("this test needs the labs; run scripts/test as root")
        + "/postgres"
}

fn sql(database: &str, statements: &str) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../lab/postgres-lab"));
    command.args(["sql", &server(), database]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdin.take().unwrap().write_all(statements.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{statements}");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

struct Store {
    dir: TempDir,
    /// The name of a database on the lab's server.
    database: Option<String>,
}

impl Store {
    fn sqlite() -> Self {
        Self { dir: TempDir::new().unwrap(), database: None }
    }

    fn postgres() -> Self {
        let name = format!("test_{}", fastrand::u64(..));
        sql("postgres", &format!("CREATE DATABASE {name} OWNER onequeue"));
        Self { dir: TempDir::new().unwrap(), database: Some(name) }
    }

    fn sql(&self, statements: &str) -> String {
        sql(self.database.as_ref().unwrap(), statements)
    }

    async fn join(&self, daemon: &str) -> Election {
        let url = format!(
            "postgres:///{}?user=onequeue&host={}",
            self.database.as_ref().unwrap(),
            server()
        );
        let address = Address::new(&url, None, self.dir.path()).unwrap();
        let mut election =
            Election::new(address, daemon.to_owned(), String::new(), &self.dir.path().join(daemon));
        election.connect().await.unwrap();
        election
    }

    /// Takes over at once, whoever leads.
    async fn lead(&self, daemon: &str, lease: Lease) -> Ledger {
        let election = self.join(daemon).await;
        let leader = election.heartbeat().await.unwrap().leader;
        Ledger::lead(election.take_over(leader.as_ref(), lease).await.unwrap().unwrap(), 1)
            .await
            .unwrap()
    }

    async fn open(&self) -> Ledger {
        match self.database {
            Some(_) => self.lead("a", Lease::default()).await,
            None => Ledger::open(&self.dir.path().join("db"), 1).await.unwrap(),
        }
    }

    async fn backup_of(&self, ledger: &Ledger) -> Connection {
        let file = self.dir.path().join("backup");
        ledger.back_up(file.clone()).await.unwrap();
        Connection::open(file).unwrap()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.database
            .iter()
            .for_each(|name| drop(sql("postgres", &format!("DROP DATABASE {name} (FORCE)"))));
    }
}
