//! Decides who turns on a job's mail: qsub, or the attempt that wins a race.

use onequeue_config::Commands;
use onequeue_model::Problem;

use super::options;
use crate::SubmitRequest;

pub(crate) struct Mail {
    /// The letters for qsub's `-m`. Empty if qsub is to turn no mail on.
    pub points: String,
    /// The command that the wrapper runs once it has won the gate. Empty unless the job races.
    pub winner_command: Vec<String>,
}

impl Mail {
    /// In a race, only the winner turns mail on. Otherwise each losing attempt would send mail too.
    pub fn of(submit: &SubmitRequest<'_>, commands: &Commands) -> Result<Self, Problem> {
        let points = options::mail_points(&submit.request.options)?;
        if points.is_empty() || !submit.job.routing.is_race() {
            return Ok(Self { points, winner_command: Vec::new() });
        }
        let qalter = commands.in_bin("qalter").display().to_string();
        // The wrapper appends the job's id to the last word.
        let winner_command = vec![qalter, "-m".to_owned(), points, String::new()];
        Ok(Self { points: String::new(), winner_command })
    }
}
