//! The binary on real cells of Grid Engine.

mod cancels;
mod directives;
mod doctor;
mod evidence;
mod outcomes;
mod requests;
mod routes;
mod site_and_ssh;
