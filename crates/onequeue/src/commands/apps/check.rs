//! `onequeue apps check`, which needs no daemon.

use std::path::Path;

use nix::unistd::{Gid, Group, Uid, User, getgroups};
use onequeue_apps::AppContext;
use onequeue_config::{Config, Paths, Sources, UnixUser};
use onequeue_model::Problem;
use onequeue_model::text::counted;
use serde_json::json;

use crate::error::Error;
use crate::terminal;

fn app_context(paths: &Paths) -> Result<AppContext, Problem> {
    let config = Config::load(&Sources::read(paths, None), None, paths.is_site())?;
    let user =
        User::from_uid(Uid::effective()).ok().flatten().map(|user| user.name).unwrap_or_default();
    let home = std::env::home_dir().unwrap_or_default().display().to_string();
    let other_gids =
        getgroups().unwrap_or_default().into_iter().filter(|gid| *gid != Gid::effective());
    let name_of = |gid| Some(Group::from_gid(gid).ok()??.name);
    let groups: Vec<_> =
        [Gid::effective()].into_iter().chain(other_gids).filter_map(name_of).collect();
    // This process runs as the user, so the kernel decides which cluster files it may read and no
    // gids are needed.
    let account = UnixUser { uid: Uid::effective().as_raw(), gids: &[], groups: &groups };
    Ok(AppContext::new(&config, paths, &user, &home, &account, paths.is_site()))
}

pub fn check(paths: &Paths, dir: &Path, json: bool) -> Result<u8, Error> {
    let unusable = |error, hint| {
        Problem::new(format!("the app cannot be checked: {error}"), hint).at(dir.display())
    };
    let absolute = dir.canonicalize().map_err(|error| unusable(error, "name an app's folder"))?;
    let scratch = tempfile::tempdir()
        .map_err(|error| unusable(error, "set TMPDIR to a directory of yours"))?;
    let report = onequeue_apps::check::check(&app_context(paths)?, &absolute, scratch.path());
    if json {
        terminal::print_json(
            &json!({ "apps": report.apps, "errors": report.errors, "warnings": report.warnings }),
        )?;
    } else {
        report.warnings.iter().for_each(|warning| terminal::report("warning", warning));
        report.errors.iter().for_each(|error| terminal::report("error", error));
        let verdict = if report.errors.is_empty() { "renders" } else { "does not render" };
        let counts = [(&report.errors, "error"), (&report.warnings, "warning")]
            .map(|(problems, noun)| counted(problems.len() as u64, noun));
        terminal::print_line(&format!("{} {verdict}: {}", dir.display(), counts.join(", ")))?;
    }
    Ok(u8::from(!report.errors.is_empty()))
}
