//! Interactive apps for the tests, and a mock app server that echoes each request.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::Value;
use tungstenite::WebSocket;
use tungstenite::handshake::derive_accept_key;
use tungstenite::protocol::{Role, WebSocketConfig};

use super::{Home, until};

/// An app's script. It waits for the file `go`, and exits with the status in that file.
const SCRIPT: &str = "#!/bin/bash\necho running-now\n\
    until [[ -e DIR/go || ! -d DIR ]]; do sleep 0.2; done\nexit \"$(cat DIR/go)\"\n";

/// A form whose versions, limits and help text differ between the clusters `old` and `new`.
pub const FORM_BY_CLUSTER: &str = "
cluster: [old, new]
form: [cluster, version, cores, gpus, note]
attributes:
  cluster:
    options:
      - [Old, old, data-max-cores: 2, data-help-cores: Two at most, data-hide-gpus: true]
      - [New, new, data-max-cores: 8, data-help-cores: Up to eight, data-label-cores: Fast cores]
  version:
    widget: select
    display: true
    options:
      - ['3.9', '3.9', data-option-for-cluster-new: false]
      - ['3.11', '3.11']
      - ['3.13', '3.13', data-option-for-cluster-old: false, data-set-note: newest]
  cores: {widget: number_field, value: 1, min: 1}
  gpus: {widget: number_field, value: 0}
";

pub fn unlimited() -> Option<WebSocketConfig> {
    Some(WebSocketConfig::default().max_frame_size(None).max_message_size(None))
}

/// Echoes the request's head, and then streams its body back. The request's `X-Reply` headers
/// become response headers. A WebSocket is echoed. `X-Hang-Up` closes a connection that was used
/// before.
fn serve(stream: &TcpStream) -> io::Result<()> {
    let mut from = BufReader::new(stream);
    let mut to = stream;
    for earlier in 0.. {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if from.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let values = |name: &str| -> Vec<&str> {
            let pairs = head.lines().filter_map(|line| line.split_once(": "));
            pairs.filter(|pair| pair.0.eq_ignore_ascii_case(name)).map(|pair| pair.1).collect()
        };
        if earlier > 0 && !values("x-hang-up").is_empty() {
            break;
        }
        if let [key] = values("sec-websocket-key")[..] {
            let key = derive_accept_key(key.as_bytes());
            write!(
                to,
                "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: {key}\r\n\r\n"
            )?;
            let mut socket = WebSocket::from_raw_socket(stream, Role::Server, unlimited());
            while socket.read().and_then(|message| socket.send(message)).is_ok() {}
            return Ok(());
        }
        let size: usize =
            values("content-length").first().map_or(0, |length| length.parse().unwrap());
        let more: String = values("x-reply").iter().map(|line| format!("{line}\r\n")).collect();
        write!(to, "HTTP/1.1 200 OK\r\n{more}Content-Length: {}\r\n\r\n{head}", head.len() + size)?;
        io::copy(&mut (&mut from).take(size as u64), &mut to)?;
    }
    Ok(())
}

/// A mock app server, which stops listening when it is dropped.
pub struct Backend {
    pub port: u16,
    is_stopped: Arc<AtomicBool>,
}

impl Backend {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let is_stopped = Arc::<AtomicBool>::default();
        let backend = Self {
            port: listener.local_addr().unwrap().port(),
            is_stopped: Arc::clone(&is_stopped),
        };
        std::thread::spawn(move || {
            for stream in
                listener.incoming().flatten().take_while(|_| !is_stopped.load(Ordering::SeqCst))
            {
                std::thread::spawn(move || serve(&stream));
            }
        });
        backend
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.is_stopped.store(true, Ordering::SeqCst);
        until("the backend has closed", || TcpStream::connect(("127.0.0.1", self.port)).is_err());
    }
}

impl Home {
    /// Writes an app's files, replacing `DIR` with the test's directory. Adds a default script if
    /// `files` has none.
    pub fn app(&self, name: &str, files: &[(&str, &str)]) {
        let has_script = files.iter().any(|(file, _)| file.starts_with("template/script.sh"));
        for (file, text) in
            files.iter().chain((!has_script).then_some(&("template/script.sh", SCRIPT)))
        {
            self.write(&format!("oq/apps/{name}/{file}"), text.replace("DIR", self.dir()));
        }
    }

    /// Writes an app named `echo`, which reports the backend's port as its own.
    pub fn echo_app(&self, form: &str, backend: &Backend) {
        self.app(
            "echo",
            &[("form.yml", form), ("template/before.sh", &format!("port={}", backend.port))],
        );
    }

    /// Launches an app and waits until it is ready. Returns its job's id and the path of its URL.
    #[track_caller]
    pub fn launch(&self, args: &str) -> (String, String) {
        let launch = self.json(&format!("onequeue apps launch --json --wait {args}"));
        let path = launch["url"].as_str().unwrap().splitn(4, '/').nth(3).unwrap();
        (launch["id"].to_string(), format!("/{path}"))
    }

    #[track_caller]
    pub fn until_launch(&self, id: &str, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let ask = format!("curl -sS --unix-socket oq/onequeue.sock http://x/api/v1/launches/{id}");
        let mut launch = Value::Null;
        until(format_args!("launch {id} is {what}"), || {
            launch = self.json(&ask);
            wanted(&launch)
        });
        launch
    }

    /// Returns the path of a file in a launch's directory.
    #[track_caller]
    pub fn launch_file(&self, id: &str, name: &str) -> String {
        format!("{}/{name}", self.show(id)["workdir"].as_str().unwrap())
    }
}
