//! Finds out which words of a command line are the values of a site's own options.
//!
//! In `--image x job.sh`, only a cluster can say whether `x` is the value or the script.

use std::ffi::OsString;

use onequeue_api::{Call, EXIT_CODE, OPTION_TAKES_VALUE};
use onequeue_config::Paths;

use crate::client::Client;

/// Returns the words with each such value joined to its option. `doubtful` returns the position of an
/// unknown option that is followed by the first operand.
pub async fn with_joined_values(
    words: &[OsString],
    doubtful: impl Fn(&[String]) -> Option<usize>,
) -> Vec<OsString> {
    let mut words = words.to_vec();
    loop {
        let texts: Vec<String> = words.iter().map(|word| word.to_string_lossy().into()).collect();
        let Some(at) = doubtful(&texts).filter(|at| at + 1 < words.len()) else { return words };
        if takes_value(texts[at].trim_start_matches('-')).await != Some(true) {
            return words;
        }
        let value = words.remove(at + 1);
        words[at].extend(["=".as_ref(), value.as_os_str()]);
    }
}

/// If the daemon cannot be reached, the command that follows says so.
async fn takes_value(name: &str) -> Option<bool> {
    let client = Client::unchecked(Paths::from_environment(false).ok()?).ok()?;
    let call = Call { arguments: vec![name.to_owned()], ..Call::default() };
    let reply = client.call(OPTION_TAKES_VALUE, &call, true).await.ok()?;
    Some(reply.headers().get(EXIT_CODE)? == "0")
}
