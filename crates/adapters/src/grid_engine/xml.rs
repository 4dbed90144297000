//! qstat's XML, which one job's name, variables or state can leave malformed.

use roxmltree::{Document, Node};

use crate::AdapterError;

/// Cuts the document whose root element is `root` out of the output, and makes it well-formed.
pub(super) fn repaired(output: &str, root: &str) -> Result<String, AdapterError> {
    let open = format!("<{root}");
    let close = format!("</{root}>");
    let document = output.find(&open).zip(output.rfind(&close));
    let document = document.and_then(|(start, end)| output.get(start..end + close.len()));
    let document =
        document.ok_or_else(|| AdapterError(format!("qstat: its answer has no <{root}>")))?;
    let is_illegal = |c| matches!(c, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    Ok(with_legal_tags(&document.replace(is_illegal, "\u{fffd}")))
}

/// Replaces illegal tag names. qstat tags a list's items with the list's name inside qmaster, which
/// may be empty or have spaces, as in `<job ids>`. Nothing is looked up by such a name.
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
    node.descendants().filter(move |element| element.has_tag_name(tag))
}

pub(super) fn child<'a>(node: Node<'a, 'a>, tag: &str) -> Option<Node<'a, 'a>> {
    node.children().find(|child| child.has_tag_name(tag))
}

pub(super) fn text<'a>(node: Node<'a, 'a>, tag: &str) -> Option<&'a str> {
    child(node, tag)?.text()
}

/// The text of the child `tag` that has this `name` attribute.
pub(super) fn named<'a>(node: Node<'a, 'a>, tag: &str, name: &str) -> Option<&'a str> {
    node.children()
        .find(|child| child.has_tag_name(tag) && child.attribute("name") == Some(name))?
        .text()
}

/// Decodes text that a user wrote. Son of Grid Engine misspells one entity.
pub(super) fn words(text: &str) -> String {
    text.replace("%lt;", "<")
}
