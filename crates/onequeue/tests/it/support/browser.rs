//! Headless Chromium, driven through ChromeDriver. A test that uses it has `browser::` in its path.
//!
//! Elements are named by CSS selectors. Each action waits for its element and tries again until it
//! works, since a live page replaces its elements at any time.

use std::fmt::Display;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use fantoccini::elements::Element;
use fantoccini::error::CmdError;
pub use fantoccini::key::Key;
use fantoccini::wd::WebDriverCompatibleCommand;
use fantoccini::{Client, ClientBuilder, Locator};
use hyper::Method;
use hyper_util::client::legacy::connect::HttpConnector;
use nix::unistd::geteuid;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use url::Url;

use super::{TIMEOUT, until};

pub const WIDE: (u32, u32) = (1280, 800);
pub const NARROW: (u32, u32) = (390, 844);

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
    --disable-background-networking --disable-component-update --disable-dev-shm-usage \
    --no-proxy-server --hide-scrollbars";
const LOOPBACK_ONLY: &str = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost, EXCLUDE *.localhost";

/// Where `lab/browser install` has put the tests' npm packages.
pub fn tools() -> PathBuf {
    let dir = std::env::var_os("BROWSER_LAB_DIR");
    let dir = PathBuf::from(dir.unwrap_or("/var/cache/onequeue-lab/browser".into()));
    assert!(dir.join("installed").exists(), "run 'lab/browser install {}'", dir.display());
    dir
}

/// The real browser libraries, for a daemon's `ONEQUEUE_ASSETS`.
pub fn assets() -> String {
    let dir = tools().join("assets");
    let is_installed = onequeue_config::assets::are_in(&dir);
    assert!(is_installed, "run 'onequeue assets install --to {}'", dir.display());
    dir.to_str().unwrap().to_owned()
}

/// One of ChromeDriver's own commands: its path within the session, and its body.
#[derive(Debug)]
struct Extension(&'static str, Value);

impl WebDriverCompatibleCommand for Extension {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, url::ParseError> {
        base.join(&format!("session/{}/{}", session.unwrap(), self.0))
    }

    fn method_and_body(&self, _: &Url) -> (Method, Option<String>) {
        (Method::POST, Some(self.1.to_string()))
    }
}

/// ChromeDriver and the browser that it starts, as one process group, with their files.
struct Driver {
    child: Child,
    dir: TempDir,
}

impl Driver {
    fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let log = File::create(dir.path().join("log")).unwrap();
        let driver = which::which("chromedriver").expect("chromedriver is not on the PATH");
        let mut command = Command::new("setsid");
        // The shell kills the process group when its stdin closes, which happens even if the tests
        // are killed.
        command.args(["bash", "-c", r#""$0" --port=0 & read -r; kill -KILL 0"#]).arg(driver);
        command.env("HOME", dir.path()).env("TMPDIR", dir.path());
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        Self { child: command.spawn().unwrap(), dir }
    }

    fn url(&self) -> String {
        let port = || {
            let log = fs::read_to_string(self.dir.path().join("log")).ok()?;
            Some(log.split_once("successfully on port ")?.1.split_once('.')?.0.to_owned())
        };
        until("ChromeDriver listens", || port().is_some());
        format!("http://127.0.0.1:{}", port().unwrap())
    }

    fn capabilities(&self) -> Value {
        let mut flags: Vec<&str> = FLAGS.split(' ').chain([LOOPBACK_ONLY]).collect();
        // Chromium does not start as root unless its sandbox is off.
        flags.extend(geteuid().is_root().then_some("--no-sandbox"));
        json!({
            "acceptInsecureCerts": true,
            "unhandledPromptBehavior": "ignore",
            "timeouts": {"script": TIMEOUT.as_millis(), "pageLoad": TIMEOUT.as_millis()},
            "goog:loggingPrefs": {"browser": "SEVERE"},
            "goog:chromeOptions": {
                "binary": which::which("chromium").expect("chromium is not on the PATH"),
                "args": flags,
            },
        })
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        drop(self.child.stdin.take());
        let _ = self.child.wait();
    }
}

/// A browser with its own profile. It starts [`WIDE`], with the light theme.
pub struct Browser {
    client: Client,
    runtime: Runtime,
    driver: Driver,
}

impl Browser {
    pub fn start() -> Self {
        let driver = Driver::start();
        let runtime = Builder::new_current_thread().enable_all().build();
        let runtime = runtime.unwrap();
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(serde_json::from_value(driver.capabilities()).unwrap());
        let client = runtime.block_on(builder.connect(&driver.url())).unwrap();
        let browser = Self { client, runtime, driver };
        let saving = json!({"behavior": "allow", "downloadPath": browser.downloads()});
        browser.devtools("Browser.setDownloadBehavior", saving);
        browser.resize(WIDE);
        browser.dark(false);
        browser
    }

    fn downloads(&self) -> PathBuf {
        self.driver.dir.path().join("downloads")
    }

    #[track_caller]
    fn once<T>(&self, command: impl Future<Output = Result<T, CmdError>>) -> T {
        self.runtime.block_on(command).unwrap()
    }

    /// Retries until `attempt` succeeds. Unlike [`until`], it reports the last error on a timeout.
    #[track_caller]
    fn keep_trying<T>(&self, what: impl Display, attempt: impl Fn() -> Result<T, String>) -> T {
        let began = Instant::now();
        loop {
            match attempt() {
                Ok(value) => return value,
                Err(last) => assert!(began.elapsed() < TIMEOUT, "timed out on {what}: {last}"),
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn attempt<T>(
        &self,
        found_by: Locator<'_>,
        action: impl AsyncFn(Element) -> Result<T, CmdError>,
    ) -> Result<T, String> {
        let work = async { action(self.client.find(found_by).await?).await };
        self.runtime.block_on(work).map_err(|error| error.to_string())
    }

    #[track_caller]
    fn with<T>(&self, css: &str, action: impl AsyncFn(Element) -> Result<T, CmdError>) -> T {
        self.keep_trying(css, || self.attempt(Locator::Css(css), &action))
    }

    #[track_caller]
    fn devtools(&self, command: &str, parameters: Value) -> Value {
        let body = json!({"cmd": command, "params": parameters});
        self.once(self.client.issue_cmd(Extension("goog/cdp/execute", body)))
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.once(self.client.goto(url));
    }

    /// The `Cookie` header that the present page would be sent.
    pub fn cookies(&self) -> String {
        let cookies = self.once(self.client.get_all_cookies());
        let pairs: Vec<_> =
            cookies.iter().map(|cookie| format!("{}={}", cookie.name(), cookie.value())).collect();
        pairs.join("; ")
    }

    pub fn forget_cookies_of_this_host(&self) {
        self.once(self.client.delete_all_cookies());
    }

    /// Opens another page of the same site.
    #[track_caller]
    pub fn go(&self, path: &str) {
        self.open(Url::parse(&self.url()).unwrap().join(path).unwrap().as_str());
    }

    /// Replaces the text in the page's editor, using the keyboard.
    #[track_caller]
    pub fn edit(&self, text: &str) {
        self.click(".ace_content");
        self.type_in(".ace_text-input", &format!("{}a{}{text}", Key::Control, Key::Null));
    }

    #[track_caller]
    pub fn url(&self) -> String {
        self.once(self.client.current_url()).into()
    }

    #[track_caller]
    pub fn click(&self, css: &str) {
        self.with(css, async |element| element.click().await);
    }

    /// Clicks the first link or button that has exactly this text.
    #[track_caller]
    pub fn press(&self, label: &str) {
        let path = format!("(//a | //button | //summary)[normalize-space() = \"{label}\"]");
        let click = async |element: Element| element.click().await;
        self.keep_trying(label, || self.attempt(Locator::XPath(&path), click));
    }

    /// Appends text to a field. `\n` is Enter, and a [`Key`] can be formatted into the text.
    #[track_caller]
    pub fn type_in(&self, css: &str, text: &str) {
        let keys = text.replace('\n', &Key::Enter);
        self.with(css, async |element| element.send_keys(&keys).await);
    }

    /// Replaces a field's text.
    #[track_caller]
    pub fn fill(&self, css: &str, text: &str) {
        self.with(css, async |element| element.clear().await);
        self.type_in(css, text);
    }

    #[track_caller]
    pub fn choose(&self, css: &str, value: &str) {
        self.with(css, async |element| element.select_by_value(value).await);
    }

    /// `css` names an `<input type="file">`.
    #[track_caller]
    pub fn upload(&self, css: &str, file: impl AsRef<Path>) {
        self.type_in(css, file.as_ref().to_str().unwrap());
    }

    /// Waits until the browser has saved a file of this name.
    #[track_caller]
    pub fn downloaded(&self, name: &str) -> Vec<u8> {
        let file = self.downloads().join(name);
        self.keep_trying(name, || fs::read(&file).map_err(|error| error.to_string()))
    }

    /// Waits for a `confirm` or an `alert`, accepts it, and returns its text.
    #[track_caller]
    pub fn accept_dialog(&self) -> String {
        let text = || self.runtime.block_on(self.client.get_alert_text());
        let text = self.keep_trying("a dialog", || text().map_err(|error| error.to_string()));
        self.once(self.client.accept_alert());
        text
    }

    /// Returns the element's rendered text.
    #[track_caller]
    pub fn text(&self, css: &str) -> String {
        self.with(css, async |element| element.text().await)
    }

    #[track_caller]
    pub fn value(&self, css: &str) -> String {
        self.with(css, async |element| element.prop("value").await).unwrap_or_default()
    }

    /// Counts the matching elements, without waiting for any.
    #[track_caller]
    pub fn count(&self, css: &str) -> usize {
        self.once(self.client.find_all(Locator::Css(css))).len()
    }

    #[track_caller]
    pub fn until_there(&self, css: &str) {
        self.with(css, async |_| Ok(()));
    }

    /// Waits until the element's text contains `part`, and returns the whole text.
    #[track_caller]
    pub fn until_text(&self, css: &str, part: &str) -> String {
        self.keep_trying(format_args!("{part:?} in {css}"), || {
            let text = self.attempt(Locator::Css(css), async |element| element.text().await)?;
            if text.contains(part) { Ok(text) } else { Err(text) }
        })
    }

    /// Waits until a JavaScript expression is true.
    #[track_caller]
    pub fn until(&self, expression: &str) {
        let script = format!("return Boolean({expression})");
        self.keep_trying(expression, || {
            match self.runtime.block_on(self.client.execute(&script, Vec::new())) {
                Ok(Value::Bool(true)) => Ok(()),
                other => Err(format!("{other:?}")),
            }
        });
    }

    /// Runs a function's body in the page. A promise that it returns is awaited.
    #[track_caller]
    pub fn run(&self, script: &str) -> Value {
        self.once(self.client.execute(script, Vec::new()))
    }

    #[track_caller]
    pub fn in_frame<T>(&self, css: &str, work: impl FnOnce() -> T) -> T {
        self.with(css, async |element| element.enter_frame().await);
        let result = work();
        self.once(self.client.enter_parent_frame());
        result
    }

    /// Waits for a second window or tab, works in it, and closes it.
    #[track_caller]
    pub fn in_other_window<T>(&self, work: impl FnOnce() -> T) -> T {
        let own = self.once(self.client.window());
        let other = self.keep_trying("a second window", || {
            let mut windows = self.once(self.client.windows()).into_iter();
            windows.find(|window| *window != own).ok_or("there is none".to_owned())
        });
        self.once(self.client.switch_to_window(other));
        let result = work();
        self.once(self.client.close_window());
        self.once(self.client.switch_to_window(own));
        result
    }

    /// Sets the page's size: a window cannot be made as narrow as a phone.
    pub fn resize(&self, (width, height): (u32, u32)) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size);
    }

    /// Sets the colour scheme. Also turns animations off, so that nothing is measured in the middle
    /// of a transition.
    pub fn dark(&self, dark: bool) {
        let features = json!([
            {"name": "prefers-color-scheme", "value": if dark { "dark" } else { "light" }},
            {"name": "prefers-reduced-motion", "value": "reduce"},
        ]);
        self.devtools("Emulation.setEmulatedMedia", json!({ "features": features }));
    }

    /// Answers the browser's question about notifications with yes, for every site.
    pub fn allow_notifications(&self) {
        self.devtools("Browser.grantPermissions", json!({ "permissions": ["notifications"] }));
    }

    /// The console's errors since the last call: exceptions, failed loads, and violations of the
    /// content security policy.
    pub fn errors(&self) -> Vec<String> {
        let log = self.once(self.client.issue_cmd(Extension("se/log", json!({"type": "browser"}))));
        let messages =
            log.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap());
        messages.filter(|message| !message.contains("/favicon.ico")).map(str::to_owned).collect()
    }

    #[track_caller]
    pub fn assert_no_errors(&self) {
        assert_eq!(self.errors(), [""; 0], "in the console at {}", self.url());
    }

    /// Returns axe-core's serious and critical violations, each with its element.
    pub fn accessibility_violations(&self) -> Vec<String> {
        if self.run("return typeof axe") == "undefined" {
            self.run(
                &fs::read_to_string(tools().join("node_modules/axe-core/axe.min.js")).unwrap(),
            );
        }
        // Preloading fetches the style sheets anew, which a content security policy may refuse.
        let script = "return axe.run({preload: false, resultTypes: ['violations']}).then(found =>
            found.violations.filter(rule => ['serious', 'critical'].includes(rule.impact))
                .flatMap(rule => rule.nodes.map(node => `${rule.id} at ${node.target}: ${node.failureSummary}`)))";
        serde_json::from_value(self.run(script)).unwrap()
    }

    #[track_caller]
    pub fn assert_accessible(&self) {
        let accessibility_violations = self.accessibility_violations();
        assert!(
            accessibility_violations.is_empty(),
            "axe-core at {}:\n{}",
            self.url(),
            accessibility_violations.join("\n")
        );
    }

    /// Saves the whole page as `NAME.png` in `$BROWSER_SCREENSHOTS`, if that is set.
    pub fn screenshot(&self, name: &str) {
        let Some(dir) = std::env::var_os("BROWSER_SCREENSHOTS") else { return };
        let mut clip = self.devtools("Page.getLayoutMetrics", json!({}))["cssContentSize"].take();
        clip["scale"] = 1.into();
        let how = json!({"clip": clip, "captureBeyondViewport": true});
        let shot = self.devtools("Page.captureScreenshot", how);
        let png = BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap();
        fs::create_dir_all(&dir).unwrap();
        fs::write(Path::new(&dir).join(format!("{name}.png")), png).unwrap();
    }

    /// Takes a screenshot of the page in the narrow, dark and wide views. Asserts that nothing is
    /// wider than the screen, and that neither axe-core nor the console reports an error. Leaves
    /// the browser wide and light.
    #[track_caller]
    pub fn inspect(&self, name: &str) {
        let views = [(NARROW, "narrow", false), (WIDE, "dark", true), (WIDE, "wide", false)];
        for (size, view, dark) in views {
            self.resize(size);
            self.dark(dark);
            self.run(
                "return new Promise(go => requestAnimationFrame(() => requestAnimationFrame(go)))",
            );
            self.screenshot(&format!("{name}-{view}"));
            let width = self.run("return document.documentElement.scrollWidth");
            assert!(
                width.as_u64() <= Some(size.0.into()),
                "{name}, {view}, is {width} pixels wide"
            );
            self.assert_accessible();
        }
        self.assert_no_errors();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // The driver may be what failed, and a second panic would end all the tests.
        let report_and_close = async {
            if std::thread::panicking() {
                let page = "return `${location}\n${document.body.innerText}`";
                let page = self.client.execute(page, Vec::new()).await.unwrap_or_default();
                let log = Extension("se/log", json!({"type": "browser"}));
                let log = self.client.issue_cmd(log).await.unwrap_or_default();
                println!("the browser was at {}\n{log:#}", page.as_str().unwrap_or_default());
            }
            self.client.clone().close().await
        };
        let limit = Duration::from_secs(10);
        let _ =
            self.runtime.block_on(async { tokio::time::timeout(limit, report_and_close).await });
    }
}

/// Tests of the harness itself, since a broken check would pass every page.
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs the browser"]
    fn faults_of_a_page_are_noticed() {
        let browser = Browser::start();
        browser.open(
            "data:text/html,<html lang=en><title>t</title>\
             <meta http-equiv=content-security-policy content=\"default-src 'none'\">\
             <script>1</script><input id=nameless>",
        );
        super::super::assert_has(&browser.errors().concat(), &["Content Security Policy"]);
        super::super::assert_has(
            &browser.accessibility_violations().concat(),
            &["label at #nameless"],
        );
    }

    #[test]
    #[ignore = "needs the browser"]
    fn harness_operates_a_page_as_a_user_would() {
        let browser = Browser::start();
        let home = super::super::Home::new();
        let page = r#"<!doctype html><html lang=en><title>t</title><main>
            <label>Name <input id=name value=old></label><label>File <input id=file type=file></label>
            <label>Kind <select id=kind><option>a<option value=b>b</select></label><p id=said></p>
            <button onclick="if (confirm('sure?')) said.append(file.files[0].name)">Go</button>
            <a href="data:,saved" download=got.txt>Save</a> <a href=page.html target=_blank>More</a>
            <iframe title=inner srcdoc="<p>within"></iframe></main>"#;
        home.write("page.html", page);
        browser.open(&format!("file://{}/page.html", home.dir()));
        browser.fill("#name", "new");
        browser.choose("#kind", "b");
        browser.upload("#file", format!("{}/job.sh", home.dir()));
        browser.click("button");
        assert_eq!(browser.accept_dialog(), "sure?");
        browser.until_text("#said", "job.sh");
        assert_eq!([browser.value("#name"), browser.value("#kind")], ["new", "b"]);
        assert_eq!(browser.in_frame("iframe", || browser.text("p")), "within");
        browser.press("Save");
        assert_eq!(browser.downloaded("got.txt"), b"saved");
        browser.press("More");
        browser.in_other_window(|| browser.until_there("#said:empty"));
        browser.dark(true);
        browser.until("matchMedia('(prefers-color-scheme: dark)').matches");
        assert_eq!(browser.count("iframe"), 1);
        assert!(Path::new(&assets()).join("uplot/LICENSE").exists());
        browser.inspect("harness");
    }
}
