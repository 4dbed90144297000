//! The binary on real cells of Grid Engine.

mod cancels;
mod doctor;
mod evidence;
mod outcomes;
mod reach;
mod requests;
mod routes;
