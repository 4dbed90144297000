//! Why a command ends early.

use std::io;

use onequeue_model::Problem;

#[derive(Debug)]
pub enum Error {
    Problem(Problem),
    /// Whatever read the output has closed it, as `head` does.
    ReaderGone,
}

impl<T: Into<Problem>> From<T> for Error {
    fn from(problem: T) -> Self {
        Self::Problem(problem.into())
    }
}

impl Error {
    pub fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::ReaderGone,
            _ => {
                Problem::new(format!("the output cannot be written: {error}"), "send it elsewhere")
                    .into()
            }
        }
    }
}
