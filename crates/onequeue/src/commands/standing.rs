//! `onequeue usage`

use onequeue_api::{Balance, FairShare, Quota};
use onequeue_config::Paths;
use onequeue_model::text::{percent, size};

use crate::client::Client;
use crate::error::Error;
use crate::table::{self, Fit};
use crate::terminal::{self, local_time};

fn known(text: Option<String>) -> String {
    text.unwrap_or("-".to_owned())
}

fn shares(shares: Vec<FairShare>) -> String {
    let columns = [
        ("CLUSTER", Fit::Whole),
        ("ACCOUNT", Fit::Whole),
        ("SHARE", Fit::Number),
        ("RECENT USE", Fit::Number),
        ("FAIR SHARE FACTOR", Fit::Number),
    ];
    let row = |FairShare { cluster, account, share, usage, factor }| {
        let factor = factor.map(|factor| format!("{factor:.3}"));
        [
            cluster,
            known(account),
            known(share.map(percent)),
            known(usage.map(percent)),
            known(factor),
        ]
    };
    table::render(columns, shares.into_iter().map(row), None)
}

fn quotas(quotas: Vec<Quota>) -> String {
    let columns = [
        ("PATH", Fit::Whole),
        ("USED", Fit::Number),
        ("LIMIT", Fit::Number),
        ("FILES", Fit::Number),
        ("FILE LIMIT", Fit::Number),
        ("AS OF", Fit::Whole),
    ];
    let row = |Quota { path, bytes, files, byte_limit, file_limit, as_of, .. }| {
        let file_limit = known(file_limit.map(|limit| limit.to_string()));
        [
            path,
            size(bytes),
            known(byte_limit.map(size)),
            files.to_string(),
            file_limit,
            known(as_of.map(local_time)),
        ]
    };
    table::render(columns, quotas.into_iter().map(row), None)
}

fn balances(balances: Vec<Balance>) -> String {
    let columns = [
        ("PROJECT", Fit::Whole),
        ("BALANCE", Fit::Number),
        ("UNIT", Fit::Whole),
        ("AS OF", Fit::Whole),
    ];
    let row = |Balance { project, value, unit, as_of, .. }| {
        [known(project), value.to_string(), known(unit), known(as_of.map(local_time))]
    };
    table::render(columns, balances.into_iter().map(row), None)
}

pub async fn usage(paths: Paths, json: bool) -> Result<u8, Error> {
    let standing = Client::connect(paths).await?.standing().await?;
    if json {
        return terminal::print_json(&standing).map(|()| 0);
    }
    let tables = [
        (!standing.shares.is_empty()).then(|| shares(standing.shares)),
        (!standing.quotas.is_empty()).then(|| quotas(standing.quotas)),
        (!standing.balances.is_empty()).then(|| balances(standing.balances)),
    ];
    let tables: Vec<String> = tables.into_iter().flatten().collect();
    terminal::print(&tables.join("\n"))?;
    if tables.is_empty() {
        terminal::print_line(
            "No cluster has a fair share for you, and no file has a quota or a balance.",
        )?;
        terminal::say("hint: 'onequeue report' shows what your jobs have used");
    }
    standing.warnings.iter().for_each(|warning| terminal::say(&format!("warning: {warning}")));
    standing.notes.iter().for_each(|note| terminal::say(&format!("note: {note}")));
    Ok(0)
}
