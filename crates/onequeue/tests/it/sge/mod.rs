//! The binary on real cells of Grid Engine.

mod doctor;
mod evidence;
mod outcomes;
mod reach;
mod requests;
mod routes;
