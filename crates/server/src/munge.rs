//! Asks the site's MUNGE which user made a credential. MUNGE rejects a credential that has expired
//! or has been used before.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use onequeue_model::text::last_words;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::sync::Semaphore;

const TIMEOUT: Duration = Duration::from_secs(10);

/// Limits how many `unmunge` processes unauthenticated clients can start at once.
pub(crate) struct Munge(Semaphore);

impl Default for Munge {
    fn default() -> Self {
        Self(Semaphore::new(8))
    }
}

/// Parses the output of `unmunge --numeric --keys=UID`: the uid, an empty line and the payload.
/// Returns `None` if the credential was made for another payload.
fn uid_for(payload: &str, decoded: &str) -> Option<u32> {
    let (head, carried) = decoded.split_once("\n\n")?;
    if carried != payload {
        return None;
    }
    head.strip_prefix("UID:")?.trim().parse().ok()
}

impl Munge {
    /// Returns the uid that made the credential, or the reason why the credential is rejected.
    pub async fn uid(
        &self,
        credential: &str,
        payload: &str,
        socket: Option<&Path>,
    ) -> Result<u32, String> {
        let decode = async {
            let _permit = self.0.acquire().await;
            let mut command = Command::new("unmunge");
            command.args(["--numeric", "--keys=UID"]);
            command.args(socket.map(|socket| format!("--socket={}", socket.display())));
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            let mut child = command.kill_on_drop(true).spawn()?;
            if let Some(mut input) = child.stdin.take() {
                input.write_all(credential.as_bytes()).await?;
            }
            child.wait_with_output().await
        };
        let output = tokio::time::timeout(TIMEOUT, decode)
            .await
            .unwrap_or_else(|elapsed| Err(elapsed.into()));
        let output = output.map_err(|error| format!("the daemon cannot run unmunge: {error}"))?;
        match output.status.code() {
            Some(0) => {
                uid_for(payload, &String::from_utf8_lossy(&output.stdout)).ok_or_else(|| {
                    format!("it was not made for this request, with the payload '{payload}'")
                })
            }
            Some(15) => Err("it has expired".to_owned()),
            Some(16) => Err("it is from the future; check the hosts' clocks".to_owned()),
            Some(17) => Err("it has been used before".to_owned()),
            _ => Err(last_words(&String::from_utf8_lossy(&output.stderr))),
        }
    }
}
