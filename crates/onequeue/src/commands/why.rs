//! `onequeue why`

use onequeue_api::{RuledOut, Why};
use onequeue_config::Paths;

use crate::client::Client;
use crate::error::Error;
use crate::terminal;

fn lines(Why { mut explanation, ruled_out, hint, .. }: Why) -> Vec<String> {
    let width = ruled_out.iter().map(|excluded| excluded.cluster.chars().count()).max();
    if let Some(width) = width {
        let line = |RuledOut { cluster, reason }| format!("  {cluster:width$}  {reason}");
        explanation.push("Ruled out:".to_owned());
        explanation.extend(ruled_out.into_iter().map(line));
    }
    explanation.extend(hint.map(|hint| format!("hint: {hint}")));
    explanation
}

pub async fn why(paths: Paths, id: &str, json: bool) -> Result<u8, Error> {
    let why = Client::connect(paths).await?.why(id).await?;
    if json {
        terminal::print_json(&why)?;
    } else {
        lines(why).iter().try_for_each(|line| terminal::print_line(line))?;
    }
    Ok(0)
}
