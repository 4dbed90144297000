//! An HTTP client that uses the portal as a browser tab would.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::time::Instant;

use tungstenite::client::IntoClientRequest;
use tungstenite::{Message, WebSocket};

use super::{Home, TIMEOUT};

const LARGE_BYTES: u64 = 1 << 30;

/// Reads the rest of a download from [`Tab::begin_large_download`], which must end early.
#[track_caller]
pub fn assert_cut_short(mut download: BufReader<TcpStream>) {
    let bytes = std::io::copy(&mut download, &mut std::io::sink()).unwrap();
    assert!(bytes < LARGE_BYTES / 8, "{bytes} bytes came");
}

pub struct Tab<'a> {
    home: &'a Home,
    pub host: String,
    pub cookie: String,
}

impl<'a> Tab<'a> {
    pub fn of(home: &'a Home) -> Self {
        Self::signing_in(home, "")
    }

    /// Signs in with a new link. `args` are passed to curl.
    pub fn signing_in(home: &'a Home, args: &str) -> Self {
        let link = home.ok("onequeue portal");
        let cookie =
            home.ok(&format!("curl -sS -o /dev/null -w '%header{{set-cookie}}' {args} '{link}'"));
        let host = link.split('/').nth(2).unwrap();
        let cookie = cookie.split(';').next().unwrap();
        Self { home, host: host.to_owned(), cookie: cookie.to_owned() }
    }

    pub fn port(&self) -> u16 {
        self.host.rsplit(':').next().unwrap().parse().unwrap()
    }

    /// Connects by IP address, since the C library may know no names under `.localhost`.
    pub fn connect(&self) -> TcpStream {
        let stream = TcpStream::connect(("127.0.0.1", self.port())).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        stream
    }

    /// Starts to download a file of [`LARGE_BYTES`], and reads only the start of the answer.
    pub fn begin_large_download(&self) -> BufReader<TcpStream> {
        self.home.ok(&format!("truncate -s {LARGE_BYTES} large"));
        let target = format!("/files/download?path={}/large", self.home.dir());
        let mut download = self.begin("GET", &target, "");
        let mut status = String::new();
        download.read_line(&mut status).unwrap();
        assert!(status.contains(" 200 "), "{status}");
        download
    }

    /// Returns the curl command line for a request. `args` are passed to curl.
    pub fn curl(&self, path: &str, args: &str) -> String {
        let Self { host, cookie, .. } = self;
        format!("curl -sS -b '{cookie}' -H 'Origin: http://{host}' {args} 'http://{host}{path}'")
    }

    /// Sends a request, and returns the status and the body.
    pub fn send(&self, path: &str, args: &str) -> (u16, String) {
        let reply = self.home.ok(&self.curl(path, &format!("-w '%{{http_code}}' {args}")));
        let (body, status) = reply.split_at(reply.len() - 3);
        (status.parse().unwrap(), body.to_owned())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        self.send(path, "")
    }

    /// Returns a tab on the same portal that is not signed in.
    pub fn visitor(&self) -> Self {
        Self { home: self.home, host: self.host.clone(), cookie: "none=1".to_owned() }
    }

    /// Sends a request, and returns the unread response. A `body` in braces is JSON, any other a
    /// form.
    pub fn begin(&self, method: &str, target: &str, body: &str) -> BufReader<TcpStream> {
        let Self { host, cookie, .. } = self;
        let size = body.len();
        let kind = if body.starts_with('{') { "json" } else { "x-www-form-urlencoded" };
        let request = format!(
            "{method} {target} HTTP/1.0\r\nHost: {host}\r\nOrigin: http://{host}\r\nCookie: {cookie}\r\n\
             Content-Type: application/{kind}\r\nContent-Length: {size}\r\n\r\n{body}"
        );
        let mut stream = self.connect();
        stream.write_all(request.as_bytes()).unwrap();
        BufReader::new(stream)
    }

    /// Returns the status and the whole response. An event stream is read up to its first event.
    pub fn ask(&self, method: &str, target: &str, body: &str) -> (u16, String) {
        let mut answer = String::new();
        for line in self.begin(method, target, body).split(b'\n').map_while(Result::ok) {
            answer += &(String::from_utf8_lossy(&line) + "\n");
            if line.starts_with(b"data:") {
                break;
            }
        }
        (answer[9..12].parse().unwrap(), answer)
    }

    pub fn try_terminal(&self, query: &str) -> Result<Terminal, u16> {
        let socket = self.socket(&format!("/shell/socket?{query}&rows=30&columns=200"))?;
        Ok(Terminal { socket, screen: String::new() })
    }

    /// Opens a WebSocket. The error is the HTTP status of a refusal.
    pub fn socket(&self, target: &str) -> Result<WebSocket<TcpStream>, u16> {
        let url = format!("ws://{}{target}", self.host);
        let mut request = url.into_client_request().unwrap();
        request.headers_mut().insert("cookie", self.cookie.parse().unwrap());
        request.headers_mut().insert("origin", format!("http://{}", self.host).parse().unwrap());
        let stream = self.connect();
        match tungstenite::client::client_with_config(request, stream, super::app::unlimited()) {
            Ok((socket, _)) => Ok(socket),
            Err(tungstenite::HandshakeError::Failure(tungstenite::Error::Http(refusal))) => {
                Err(refusal.status().as_u16())
            }
            Err(other) => panic!("{other}"),
        }
    }

    #[track_caller]
    pub fn terminal(&self, query: &str) -> Terminal {
        self.try_terminal(query).unwrap()
    }
}

pub struct Terminal {
    socket: WebSocket<TcpStream>,
    screen: String,
}

impl Terminal {
    pub fn enter(&mut self, line: &str) {
        self.socket.send(Message::binary(format!("{line}\r"))).unwrap();
    }

    pub fn control(&mut self, json: &str) {
        self.socket.send(Message::text(json)).unwrap();
    }

    /// Reads one message. Returns it if it is the portal's closing message.
    #[track_caller]
    fn read(&mut self, began: Instant) -> Option<String> {
        assert!(began.elapsed() < TIMEOUT, "timed out at:\n{}", self.screen);
        match self.socket.read() {
            Ok(Message::Binary(bytes)) => self.screen += &String::from_utf8_lossy(&bytes),
            Ok(Message::Text(end)) => return Some(end.to_string()),
            other => assert!(other.is_ok(), "{other:?} after:\n{}", self.screen),
        }
        None
    }

    #[track_caller]
    pub fn shows(&mut self, text: &str) {
        let began = Instant::now();
        while !self.screen.contains(text) {
            assert_eq!(self.read(began), None, "{text:?} is not in:\n{}", self.screen);
        }
    }

    /// Runs a command and asserts its output. Markers set the output apart from the terminal's
    /// echo.
    #[track_caller]
    pub fn answers(&mut self, command: &str, output: &str) {
        self.screen.clear();
        self.enter(&format!("printf '<%s>%s\\n' \"$({command})\" ok"));
        self.shows(">ok");
        assert!(self.screen.contains(&format!("<{output}>ok")), "{}", self.screen);
    }

    #[track_caller]
    pub fn end(&mut self) -> String {
        let began = Instant::now();
        loop {
            if let Some(end) = self.read(began) {
                return end;
            }
        }
    }
}
