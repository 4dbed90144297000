//! Open OnDemand parses YAML with Ruby's Psych, which gives some unquoted words other meanings than
//! our parser does.

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle};

/// Returns a spelling for which our parser gives Ruby's meaning of an unquoted word, if the two
/// differ.
fn respelled(word: &str) -> Option<String> {
    let (sign, rest) = word.split_at(usize::from(word.starts_with(['-', '+'])));
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|c| c.is_ascii_digit());
    let quoted = || format!("'{word}'");
    match rest.split(':').collect::<Vec<_>>()[..] {
        ["y" | "Y" | "n" | "N"] => Some(quoted()),
        [digits] if digits.len() > 1 && digits.starts_with('0') && is_digits(digits) => Some(
            u64::from_str_radix(digits, 8)
                .map_or_else(|_| quoted(), |octal| format!("{sign}{octal}")),
        ),
        [number] if number.parse::<f64>().is_ok() && number.contains(char::is_alphabetic) => {
            (!number.contains('.') || !number.contains(['+', '-'])).then(quoted)
        }
        // Ruby reads `1:30` and `1:30:00` as seconds. With two parts, they are hours and minutes.
        ref parts @ [_, ref later @ ..] if matches!(later.len(), 1 | 2) => {
            let is_sixtieth =
                |part: &&str| part.len() <= 2 && part.parse().is_ok_and(|value: u8| value < 60);
            let mut each = parts.iter().zip([3600, 60, 1]);
            let seconds = each.try_fold(0, |sum, (part, unit)| {
                Some(sum + u64::from(part.parse::<u32>().ok()?) * unit)
            })?;
            (sign.is_empty() && later.iter().all(is_sixtieth)).then(|| seconds.to_string())
        }
        _ => None,
    }
}

/// Returns the text with such words respelled. Line numbers do not change.
pub(crate) fn as_ruby_reads(text: &str) -> String {
    let mut result = String::new();
    let mut done = 0;
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        if let (
            Event::Scalar { value: word, style: ScalarStyle::Plain { .. }, tag: None, .. },
            Some(range),
        ) = (event, span.byte_range())
            && text.get(range.clone()) == Some(&word)
            && let Some((before, word)) = text.get(done..range.start).zip(respelled(&word))
        {
            result.extend([before, &word]);
            done = range.end;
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
