//! The command lines with which Slurm's own `salloc`, `srun` and `sbatch` ask for a new job.

use std::ops::Range;

use crate::{Environment, Output, srun};

/// A job, or one component of a heterogeneous job.
#[derive(Debug, PartialEq, Eq)]
pub struct Component {
    /// The component's request, as sbatch's options.
    pub options: Vec<String>,
    /// The job's default name.
    pub name: String,
    /// Where the component's options end among the command's arguments.
    end: usize,
    /// Where its `-M` options lie among them.
    clusters: Vec<Range<usize>>,
}

/// Splits a command line at each `:`, and reads the options of each part.
pub fn components(
    command: &str,
    words: &[String],
    environment: &Environment,
) -> Result<Vec<Component>, Output> {
    let mut components = Vec::new();
    let mut start = 0;
    for part in words.split(|word| word == ":") {
        let (options, command_words) = match command {
            "sbatch" => (part.to_vec(), 0),
            _ => srun::job_options(command, part, environment)?,
        };
        let (own, program) = part.split_at(part.len() - command_words);
        let own = own.strip_suffix(&["--".to_owned()]).unwrap_or(own);
        let clusters = own.iter().enumerate().filter_map(|(index, word)| {
            let length = match word.split_once('=') {
                Some(("--cluster" | "--clusters", _)) => 1,
                None if matches!(&**word, "-M" | "--cluster" | "--clusters") => 2,
                _ => word.starts_with("-M").then_some(1)?,
            };
            Some(start + index..start + index + length)
        });
        let name = program.first().map_or("interactive", String::as_str).to_owned();
        let end = start + own.len();
        components.push(Component { options, name, end, clusters: clusters.collect() });
        start += part.len() + 1;
        // To salloc, a colon after the command is one of that command's arguments.
        if command == "salloc" && !program.is_empty() {
            break;
        }
    }
    // `-M` applies to the whole job.
    let is_clusters = |word: &&String| word.starts_with("--clusters=");
    let all = components.iter().flat_map(|component| &component.options);
    if let Some(clusters) = all.rev().find(is_clusters).cloned() {
        components.iter_mut().for_each(|component| component.options.push(clusters.clone()));
    }
    Ok(components)
}

/// Returns the command line without `-M`, and with more options after each component's own.
pub fn arguments(words: &[String], components: &[Component], added: &[Vec<String>]) -> Vec<String> {
    let mut words = words.to_vec();
    for (component, added) in components.iter().zip(added).rev() {
        words.splice(component.end..component.end, added.iter().cloned());
        for range in component.clusters.iter().rev().filter(|range| range.end <= component.end) {
            words.drain(range.clone());
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_component_gets_its_options_before_its_command_and_loses_its_clusters() {
        let words: Vec<String> =
            "-M a,b -n2 -l x -M y : --site=1 -N1 -- z".split(' ').map(str::to_owned).collect();
        let components = components("srun", &words, &Environment::new()).unwrap();
        assert_eq!(components[1].options, ["--nodes=1", "--clusters=a,b"]);
        let added = [vec!["--qos=q".to_owned()], vec!["--time=5".to_owned()]];
        assert_eq!(
            arguments(&words, &components, &added).join(" "),
            "-n2 -l --qos=q x -M y : --site=1 -N1 --time=5 -- z"
        );
    }
}
