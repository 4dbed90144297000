//! qstat's XML, which one job's name, variables or state can leave malformed.

use roxmltree::{Document, Node};

use crate::AdapterError;

/// The document with the root `root`, cut out of whatever was printed around it, and made legal.
pub(super) fn repaired(output: &str, root: &str) -> Result<String, AdapterError> {
    let (open, close) = (format!("<{root}"), format!("</{root}>"));
    let document = output.find(&open).zip(output.rfind(&close));
    let document = document.and_then(|(start, end)| output.get(start..end + close.len()));
    let document =
        document.ok_or_else(|| AdapterError(format!("qstat: its answer has no <{root}>")))?;
    let is_illegal = |c| matches!(c, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    Ok(with_legal_tags(&document.replace(is_illegal, "\u{fffd}")))
}

/// The items of a list are tagged with the list's name inside qmaster, which may be empty or have
/// spaces, as in `<job ids>`. Nothing is read by such a name.
fn with_legal_tags(document: &str) -> String {
    let mut legal = String::with_capacity(document.len());
    for piece in document.split('<').skip(1) {
        let (start, piece) = piece.strip_prefix('/').map_or(("<", piece), |piece| ("</", piece));
        let is_name = |tag: &str| {
            tag.starts_with(|c: char| c.is_ascii_alphabetic())
                && tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
        };
        match piece.split_once('>') {
            Some((tag, text)) if !is_name(tag) && !tag.contains(['=', '/', '!']) => {
                legal.extend([start, "element>", text]);
            }
            _ => legal.extend([start, piece]),
        }
    }
    legal
}

pub(super) fn parse(text: &str) -> Result<Document<'_>, AdapterError> {
    Document::parse(text)
        .map_err(|error| AdapterError(format!("qstat: its XML is broken: {error}")))
}

pub(super) fn all<'a>(node: Node<'a, 'a>, tag: &'a str) -> impl Iterator<Item = Node<'a, 'a>> {
    node.descendants().filter(move |it| it.has_tag_name(tag))
}

pub(super) fn child<'a>(node: Node<'a, 'a>, tag: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|it| it.has_tag_name(tag))
}

pub(super) fn text<'a>(node: Node<'a, 'a>, tag: &str) -> Option<&'a str> {
    child(node, tag)?.text()
}

/// The text of the child `tag` that has this `name` attribute.
pub(super) fn named<'a>(node: Node<'a, 'a>, tag: &str, name: &str) -> Option<&'a str> {
    node.children().find(|it| it.has_tag_name(tag) && it.attribute("name") == Some(name))?.text()
}

/// Text of a user's. Son of Grid Engine misspells one entity.
pub(super) fn words(text: &str) -> String {
    text.replace("%lt;", "<")
}
