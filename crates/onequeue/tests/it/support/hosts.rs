//! Hosts with their own names and networks, which share this machine's files.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use nix::sched::{CloneFlags, setns};

/// The address of the switch, which is also the host for servers that all others use.
pub const SWITCH: &str = "10.99.0.254";

/// A process that keeps a host's namespaces until the test ends.
pub struct Host {
    pub name: String,
    pub address: String,
    keeper: Child,
}

fn run(line: &str) {
    let output = Command::new("bash").args(["-c", line]).output().unwrap();
    assert!(output.status.success(), "{line}: {output:?}");
}

impl Host {
    fn new(name: &str, address: &str) -> Self {
        let start = format!(
            "echo {name} >/proc/sys/kernel/hostname && ip link set lo up && echo && exec cat"
        );
        let mut command = Command::new("unshare");
        command.args(["--net", "--uts", "bash", "-c", &start]);
        let mut keeper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        assert_eq!(
            BufReader::new(keeper.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap(),
            1
        );
        Self { name: name.to_owned(), address: address.to_owned(), keeper }
    }

    /// Returns the words with which root runs a command on the host.
    pub fn enter(&self) -> String {
        format!("nsenter --target {} --net --uts", self.keeper.id())
    }

    /// Calls `work` on a thread whose sockets and child processes are the host's.
    pub fn on<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let enter = || {
            for (kind, flag) in
                [("net", CloneFlags::CLONE_NEWNET), ("uts", CloneFlags::CLONE_NEWUTS)]
            {
                setns(File::open(format!("/proc/{}/ns/{kind}", self.keeper.id())).unwrap(), flag)
                    .unwrap();
            }
            work()
        };
        std::thread::scope(|scope| scope.spawn(enter).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    /// Lets the host reach a port of this machine's loopback on its own, even while it is unplugged.
    pub fn relay(&self, port: u16) {
        let listener = self.on(|| TcpListener::bind(("127.0.0.1", port)).unwrap());
        let copy = |from: &TcpStream, to: &TcpStream| {
            let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            std::thread::spawn(move || {
                let _ = std::io::copy(&mut from, &mut to);
                let _ = to.shutdown(Shutdown::Write);
            });
        };
        std::thread::spawn(move || {
            for inside in listener.incoming().flatten() {
                if let Ok(outside) = TcpStream::connect(("127.0.0.1", port)) {
                    copy(&inside, &outside);
                    copy(&outside, &inside);
                }
            }
        });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        drop(self.keeper.stdin.take());
        self.keeper.wait().unwrap();
    }
}

pub struct Network {
    pub switch: Host,
    pub hosts: Vec<Host>,
}

impl Network {
    pub fn of(names: &[&str]) -> Self {
        let switch = Host::new("switch", SWITCH);
        let at_switch = format!("{} ip", switch.enter());
        run(&format!(
            "{at_switch} link add br0 up type bridge && {at_switch} address add {SWITCH}/24 dev br0"
        ));
        let connect = |(index, name): (usize, &&str)| {
            let host = Host::new(name, &format!("10.99.0.{}", index + 1));
            let (at_host, pid) = (format!("{} ip", host.enter()), host.keeper.id());
            run(&format!(
                "{at_switch} link add to-{name} master br0 up type veth peer name eth0 netns {pid} && \
                 {at_host} address add {}/24 dev eth0 && {at_host} link set eth0 up",
                host.address
            ));
            host
        };
        let hosts = names.iter().enumerate().map(connect).collect();
        Self { switch, hosts }
    }

    /// While a host is unplugged, its packets vanish, and it gets no error for them.
    pub fn plug(&self, host: &Host, is_plugged: bool) {
        let master = if is_plugged { "master br0" } else { "nomaster" };
        run(&format!("{} ip link set to-{} {master}", self.switch.enter(), host.name));
    }
}
