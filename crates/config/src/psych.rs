//! Open OnDemand reads YAML by Ruby's rules, by which some bare words mean other things.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// How to write a bare word so that it means here what it means to Ruby, if that differs.
fn respelled(word: &str) -> Option<String> {
    let (sign, rest) = word.split_at(usize::from(word.starts_with(['-', '+'])));
    let is_digits = |it: &str| !it.is_empty() && it.bytes().all(|c| c.is_ascii_digit());
    let quoted = || format!("'{word}'");
    match rest.split(':').collect::<Vec<_>>()[..] {
        ["y" | "Y" | "n" | "N"] => Some(quoted()),
        [digits] if digits.len() > 1 && digits.starts_with('0') && is_digits(digits) => Some(
            u64::from_str_radix(digits, 8).map_or_else(|_| quoted(), |it| format!("{sign}{it}")),
        ),
        [number] if number.parse::<f64>().is_ok() && number.contains(char::is_alphabetic) => {
            (!number.contains('.') || !number.contains(['+', '-'])).then(quoted)
        }
        // Two parts are hours and minutes.
        ref parts @ [_, ref later @ ..] if matches!(later.len(), 1 | 2) => {
            let is_sixtieth = |it: &&str| it.len() <= 2 && it.parse().is_ok_and(|it: u8| it < 60);
            let mut each = parts.iter().zip([3600, 60, 1]);
            let seconds = each.try_fold(0, |sum, (it, unit)| {
                Some(sum + u64::from(it.parse::<u32>().ok()?) * unit)
            })?;
            (sign.is_empty() && later.iter().all(is_sixtieth)).then(|| seconds.to_string())
        }
        _ => None,
    }
}

/// The text with such words respelled. Every line stays where it is.
pub(crate) fn as_ruby_reads(text: &str) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let (
            Event::Scalar { value: word, style: ScalarStyle::Plain { .. }, tag: None, .. },
            Some(at),
        ) = (event, span.byte_range())
            && text.get(at.clone()) == Some(&word)
            && let Some((before, word)) = text.get(done..at.start).zip(respelled(&word))
        {
            result.extend([before, &word]);
            done = at.end;
        }
    }
    result + text.get(done..).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn bare_words_mean_what_they_mean_to_ruby() {
        let text =
            "n: [é, Y, yes, 010, 08, '010', 1e3, 1.0e+3, 3.10, 1:00:00, 1:30, 1:60, nan, a:b]";
        let expected = json!({
            "n": ["é", "Y", true, 8, "08", "010", "1e3", 1000.0, 3.1, 3600, 5400, "1:60", "nan", "a:b"],
        });
        assert_eq!(crate::read_yaml("", text).unwrap(), expected);
    }
}
