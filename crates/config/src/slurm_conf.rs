//! A `slurm.conf` on disk, with the files that it includes.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use onequeue_model::Problem;
use onequeue_slurm_syntax::conf::Conf;

const MAX_BYTES: u64 = 16 << 20;

/// Reads a file in any encoding that a byte-order mark announces, or else as UTF-8. Invalid bytes
/// are replaced, since at worst they are in a name.
pub fn read_saved_text(file: File, limit: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    if file.metadata()?.len() > limit
        || file.take(limit + 1).read_to_end(&mut bytes)? as u64 > limit
    {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {} MiB",
            limit >> 20
        )));
    }
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Fails only if the file itself cannot be read.
pub fn read_slurm_conf(file: &Path) -> Result<Conf, Problem> {
    let text =
        File::open(file).and_then(|file| read_saved_text(file, MAX_BYTES)).map_err(|error| {
            Problem::new(format!("it cannot be read: {error}"), "name a slurm.conf")
                .at(file.display())
        })?;
    // Opening an included named pipe or device could block for ever.
    let open = |file: &Path| match file.metadata()?.is_file() {
        true => File::open(file),
        false => Err(io::Error::other("it is not a regular file")),
    };
    let included = |file: &Path| {
        open(file)
            .and_then(|opened| read_saved_text(opened, MAX_BYTES))
            .map_err(|error| error.to_string())
    };
    Ok(Conf::read(file, &text, &included))
}
