//! Parses sshare's list of associations.

use onequeue_model::usage::Share;

use super::present;

pub const OPTIONS: [&str; 3] =
    ["-nP", "--all", "--format=Account,User,NormShares,EffectvUsage,FairShare"];

/// Returns the associations of users. Those of accounts are left out.
pub fn parse(output: &str) -> Vec<Share> {
    let share = |line: &str| {
        let &[account, user, shares, usage, factor] = &line.split('|').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let number = |text: &str| text.parse().ok().filter(|number: &f64| number.is_finite());
        Some(Share {
            user: present(user)?.to_owned(),
            account: Some(account.trim().to_owned()),
            share: number(shares),
            usage: number(usage),
            factor: number(factor),
        })
    };
    output.lines().filter_map(share).collect()
}
