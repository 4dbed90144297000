//! Why a command ends early.

use std::io;

use onequeue_model::Problem;

#[derive(Debug)]
pub enum Error {
    Problem(Problem),
    /// The program that was reading the output has closed the pipe, as `head` does.
    BrokenPipe,
}

impl<T: Into<Problem>> From<T> for Error {
    fn from(problem: T) -> Self {
        Self::Problem(problem.into())
    }
}

impl Error {
    /// Converts an error from writing the command's output.
    pub fn from_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::BrokenPipe,
            _ => {
                Problem::new(format!("the output cannot be written: {error}"), "send it elsewhere")
                    .into()
            }
        }
    }
}
