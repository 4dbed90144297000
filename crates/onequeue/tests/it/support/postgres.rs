//! PostgreSQL for the tests: a database on the pool's server, or a server for one test.

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};

use tempfile::TempDir;

fn lab(arguments: &[&str], input: &str) -> String {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../lab/postgres-lab"));
    let mut child =
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{arguments:?} {input}");
    String::from_utf8(output.stdout).unwrap().trim_end().to_owned()
}

/// A database on the pool's server, which is removed with this value.
pub struct Database {
    server: String,
    name: String,
}

impl Database {
    pub fn new() -> Self {
        let pool =
            std::env::var("LAB_POOL").expect("this test needs the labs; run scripts/test as root");
        let name = format!("test_{}", onequeue_spool::random_id());
        let server = format!("{pool}/postgres");
        lab(&["sql", &server], &format!("CREATE DATABASE {name} OWNER onequeue"));
        Self { server, name }
    }

    /// Returns the settings that put a ledger here.
    pub fn settings(&self) -> String {
        format!(
            "ledger: {{url: 'postgres:///{}?user=onequeue&host={}', listen: '127.0.0.1:0'}}",
            self.name, self.server
        )
    }

    pub fn sql(&self, statements: &str) -> String {
        lab(&["sql", &self.server, &self.name], statements)
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        lab(&["sql", &self.server], &format!("DROP DATABASE {} (FORCE)", self.name));
    }
}

/// A server that listens on TCP, with TLS and a password. It runs in the namespaces of the thread that
/// starts it.
pub struct Server(TempDir);

impl Server {
    fn made_by(verb: &str, argument: &str) -> Self {
        let server = Self(TempDir::new().unwrap());
        lab(&[verb, server.dir(), argument], "");
        server
    }

    pub fn at(address: &str) -> Self {
        Self::made_by("up", address)
    }

    /// Starts a replica on the next port.
    pub fn replica(&self) -> Self {
        Self::made_by("replica", self.dir())
    }

    pub fn dir(&self) -> &str {
        Path::to_str(self.0.path()).unwrap()
    }

    /// Runs `pg_ctl`.
    pub fn control(&self, arguments: &str) {
        lab(&["ctl", self.dir()].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>(), "");
    }

    pub fn sql(&self, statements: &str) -> String {
        lab(&["sql", self.dir(), "onequeue"], statements)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        lab(&["down", self.dir()], "");
    }
}
