//! `#BSUB` lines, with the meaning that Slurm's sbatch gives them.

use super::{Line, SbatchError, Translation};

pub(super) fn translate(translation: &mut Translation, lines: &[Line]) -> Result<(), SbatchError> {
    let by_letter = |word: &String| if word == "-cwd" { "-c".to_owned() } else { word.clone() };
    let line = |(words, place): &Line| (words.iter().map(by_letter).collect(), place.clone());
    let lines: Vec<Line> = lines.iter().map(line).collect();
    translation.read_letters(&lines, "x", |to, letter, value| {
        match letter {
            'c' => to.set("chdir", value),
            'e' => to.set("error", value),
            'J' => to.set("job-name", value),
            'm' => to.set("nodelist", value.replace(' ', ",")),
            'M' if value.ends_with(|c: char| c.is_ascii_digit()) => {
                to.set("mem-per-cpu", format!("{value}K"));
            }
            'M' => to.set("mem-per-cpu", value),
            'n' => to.set("ntasks", value.split_once(',').map_or(value, |(_, most)| most)),
            'o' => to.set("output", value),
            'q' => to.set("partition", value),
            'W' => to.set("time", value),
            'x' => to.add("exclusive", None),
            _ => return false,
        }
        true
    })
}
