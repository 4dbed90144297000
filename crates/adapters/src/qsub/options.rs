//! Translates sbatch's options to qsub's, except those that request resources.

use onequeue_config::AccountOption;
use onequeue_model::{NativeOption, Problem};
use onequeue_slurm_syntax::units;

/// Options that are translated, that Onequeue keeps itself, or that only permit something.
const HONOURED: &str = "\
    account comment cpus-per-task exclusive get-user-env gpus gpus-per-node gpus-per-task gres \
    mail-type mail-user mem mem-per-cpu no-requeue nodes ntasks ntasks-per-node oversubscribe \
    partition propagate requeue signal tasks-per-node time time-min wckey";
const MAX_NAME_BYTES: usize = 200;

/// The options of one scheduler's qsub. Each list is separated by spaces.
pub(crate) struct Syntax {
    /// The job option that passes arguments to this qsub unchanged.
    pub own_option: &'static str,
    /// Options that would hide a job from Onequeue, or undo what Onequeue sets.
    pub reserved: &'static str,
    pub without_value: &'static str,
    pub with_two_values: &'static str,
    /// A value may be joined to its option, as in `-lselect=2`.
    pub joins_values: bool,
}

fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// The last value of an option, unless that is empty.
pub(crate) fn value<'a>(options: &'a [NativeOption], name: &str) -> Option<&'a str> {
    options
        .iter()
        .rfind(|option| option.name == name)?
        .value
        .as_deref()
        .filter(|value| !value.is_empty())
}

/// Whether a word is free of characters that have a meaning in a list of resources.
pub(crate) fn is_plain(word: &str) -> bool {
    !word.is_empty() && word.chars().all(is_plain_char)
}

fn is_plain_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.' | '+')
}

/// Returns the closest name to the job's that every scheduler accepts.
pub(crate) fn native_name(name: &str) -> String {
    let plain = name.chars().map(|c| if is_plain_char(c) { c } else { '_' });
    let plain: String = plain.take(MAX_NAME_BYTES).collect();
    // PBS writes a name such as "nan" as a number, which spoils its JSON for everybody.
    let is_word = plain.starts_with(char::is_alphabetic) && plain.parse::<f64>().is_err();
    if is_word { plain } else { format!("job_{plain}") }
}

/// The letters for `-m`: begin, end and abort.
pub(crate) fn mail_points(options: &[NativeOption]) -> Result<String, Problem> {
    let mut letters = String::new();
    for option in options.iter().filter(|option| option.name == "mail-type") {
        for kind in option.value.as_deref().unwrap_or_default().split(',') {
            letters += match kind.to_ascii_uppercase().as_str() {
                "NONE" => "",
                "BEGIN" => "b",
                "END" => "e",
                "FAIL" => "a",
                "ALL" => "abe",
                _ => {
                    let message = format!("does not support --mail-type={kind}");
                    let hint = "keep to BEGIN, END, FAIL and ALL";
                    return Err(Problem::new(message, hint).at(&option.place));
                }
            };
        }
    }
    Ok("abe".chars().filter(|letter| letters.contains(*letter)).collect())
}

/// The options for the account and the mail address, which both schedulers spell alike.
pub(crate) fn account_and_mail_options(
    options: &[NativeOption],
    account: Option<AccountOption>,
) -> Vec<String> {
    let account = if account == Some(AccountOption::Project) { "-P" } else { "-A" };
    let pair = |(flag, name): (&str, _)| Some([flag.to_owned(), value(options, name)?.to_owned()]);
    [(account, "account"), ("-M", "mail-user")].into_iter().filter_map(pair).flatten().collect()
}

/// Whether an option's whole value can be translated.
fn is_understood(name: &str, text: &str) -> bool {
    let is_gres = |item: &str| units::gres(item).len() == 1;
    match name {
        "gres" => matches!(text, "" | "none") || text.split(',').all(is_gres),
        "gpus" | "gpus-per-node" | "gpus-per-task" => {
            !text.contains(',') && is_gres(&format!("gpu:{text}"))
        }
        "account" | "mail-user" => text.bytes().all(|byte| byte.is_ascii_graphic()),
        "exclusive" => text.is_empty(),
        _ => true,
    }
}

impl Syntax {
    /// Refuses every option that would otherwise be dropped.
    pub fn check(&self, options: &[NativeOption]) -> Result<(), Problem> {
        for option in options.iter().filter(|option| option.addressee().is_none()) {
            let NativeOption { name, value, place } = option;
            let unsupported = match is_among(HONOURED, name) {
                true if is_understood(name, value.as_deref().unwrap_or_default()) => continue,
                true => option.word(),
                false => format!("--{name}"),
            };
            let hint = format!(
                "leave --{name} out, say it in qsub's own words with --{}, or name a Slurm cluster \
                 with -M",
                self.own_option
            );
            return Err(Problem::new(format!("does not support {unsupported}"), hint).at(place));
        }
        mail_points(options)?;
        self.native_words(options).map(drop)
    }

    /// Returns the qsub arguments that the job gives for this scheduler alone.
    pub fn native_words(&self, options: &[NativeOption]) -> Result<Vec<String>, Problem> {
        let mut all = Vec::new();
        for option in options.iter().filter(|option| option.name == self.own_option) {
            let wrong = |(why, hint): (String, &str)| {
                Problem::new(format!("cannot take --{}: {why}", option.name), hint)
                    .at(&option.place)
            };
            let words = shlex::split(option.value.as_deref().unwrap_or_default())
                .ok_or_else(|| wrong(("a quote is not closed".to_owned(), "close it")))?;
            self.check_words(&words).map_err(wrong)?;
            all.extend(words);
        }
        Ok(all)
    }

    /// Splits an argument into its option, the value joined to the option, and the number of values
    /// that follow.
    pub(super) fn read_word<'a>(&self, word: &'a str) -> (&'a str, &'a str, usize) {
        let joined = word.split_at_checked(2).filter(|_| self.joins_values);
        let (flag, joined) = joined.unwrap_or((word, ""));
        match !joined.is_empty() || is_among(self.without_value, flag) {
            true => (flag, joined, 0),
            false => (flag, joined, 1 + usize::from(is_among(self.with_two_values, flag))),
        }
    }

    /// Checks native arguments. qsub takes the first argument that is no option for the script, and
    /// would run that without the gate.
    fn check_words(&self, words: &[String]) -> Result<(), (String, &'static str)> {
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let (flag, _, values) = self.read_word(word);
            if !word.starts_with('-') || word == "-" {
                return Err((format!("'{word}' is not an option"), "give only options of qsub's"));
            }
            if is_among(self.reserved, flag) {
                let hint = "use sbatch's option of that meaning, if there is one";
                return Err((format!("{flag} is Onequeue's to set"), hint));
            }
            if words.by_ref().take(values).count() < values {
                return Err((format!("{flag} lacks a value"), "put both in one pair of quotes"));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_that_a_scheduler_would_refuse_or_misprint_is_made_plain() {
        let names = ["a.b-c", "1st try", "é/$(id)", "nan", "Infinity", ""];
        let plain = ["a.b-c", "job_1st_try", "job_____id_", "job_nan", "job_Infinity", "job_"];
        assert_eq!(names.map(native_name), plain);
        assert_eq!(native_name(&"x".repeat(1024)).len(), MAX_NAME_BYTES);
    }
}
