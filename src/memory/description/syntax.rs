//! The grammar of a description.
//!
//! ```text
//! stack    = layer { "|" layer }
//! layer    = name [ "(" [ argument { "," argument } ] ")" ]
//! argument = [ name "=" ] value
//! ```
//!
//! A value is quoted, or runs to the next comma or closing bracket outside brackets of its own.

use crate::error::{Error, Result, error, quoted};

/// A piece of a description, which knows where it stands in the whole.
#[derive(Clone, Copy)]
pub struct Word<'a> {
    whole: &'a str,
    start: usize,
    end: usize,
}

pub struct Layer<'a> {
    pub name: Word<'a>,
    pub arguments: Vec<(Option<Word<'a>>, Word<'a>)>,
}

impl<'a> Word<'a> {
    pub fn all_of(whole: &'a str) -> Self {
        Self { whole, start: 0, end: whole.len() }.trimmed()
    }

    pub fn text(self) -> &'a str {
        &self.whole[self.start..self.end]
    }

    /// Whether it is `name`, in any letter case and with `-` for `_`.
    pub fn is(self, name: &str) -> bool {
        self.text().replace('-', "_").eq_ignore_ascii_case(name)
    }

    pub fn fault(self, complaint: impl std::fmt::Display) -> Error {
        let column = self.whole[..self.start].chars().count() + 1;
        let whole = quoted(self.whole, 200);
        match self.text() {
            "" => error!(InvalidArgument, "the gap at column {column} {complaint}, in {whole}"),
            text => error!(InvalidArgument, "{} at column {column} {complaint}, in {whole}", quoted(text, 80)),
        }
    }

    fn part(self, from: usize, to: usize) -> Self {
        Self { start: self.start + from, end: self.start + to, ..self }
    }

    fn trimmed(self) -> Self {
        let from = self.text().len() - self.text().trim_start().len();
        self.part(from, from + self.text().trim().len())
    }

    /// The parts between the separators that are outside brackets and quotes.
    fn split(self, separator: char) -> Result<Vec<Self>> {
        let (mut parts, mut from) = (Vec::new(), 0);
        let mut open: Vec<(usize, char)> = Vec::new();
        for (at, character) in self.text().char_indices() {
            match (open.last().map(|&(_, opener)| opener), character) {
                (Some('"'), '"') | (Some('\''), '\'') | (Some('('), ')') => _ = open.pop(),
                (Some('"' | '\''), _) => {}
                (_, '(' | '"' | '\'') => open.push((at, character)),
                (_, ')') => return Err(self.part(at, at + 1).fault("closes nothing")),
                (None, _) if character == separator => {
                    parts.push(self.part(from, at).trimmed());
                    from = at + 1;
                }
                _ => {}
            }
        }
        if let Some((at, _)) = open.pop() {
            return Err(self.part(at, at + 1).fault("is never closed"));
        }
        parts.push(self.part(from, self.text().len()).trimmed());
        Ok(parts)
    }

    /// The name that it begins with, and the rest.
    fn split_name(self) -> (Self, Self) {
        let text = self.text();
        let end = text.find(|c: char| !c.is_alphanumeric() && !"_-".contains(c)).unwrap_or(text.len());
        (self.part(0, end), self.part(end, text.len()).trimmed())
    }

    /// What lies between a first and a last character.
    fn inside(self, opener: char, closer: char) -> Option<Self> {
        let inner = self.text().strip_prefix(opener)?.strip_suffix(closer)?;
        Some(self.part(1, 1 + inner.len()))
    }

    fn argument(self) -> (Option<Self>, Self) {
        let (name, value) = match self.split_name() {
            (name, rest) if rest.text().starts_with('=') => (Some(name), rest.part(1, rest.text().len()).trimmed()),
            _ => (None, self),
        };
        (name, value.inside('"', '"').or_else(|| value.inside('\'', '\'')).unwrap_or(value))
    }

    fn layer(self) -> Result<Layer<'a>> {
        let (name, rest) = self.split_name();
        if name.text().is_empty() {
            return Err(self.fault("should be the name of an allocator"));
        }
        let arguments = match rest.inside('(', ')').map(Self::trimmed) {
            Some(list) if !list.text().is_empty() => list.split(',')?.into_iter().map(Self::argument).collect(),
            None if !rest.text().is_empty() => {
                return Err(rest.fault("was not expected; put settings in brackets, and | between allocators"));
            }
            _ => Vec::new(),
        };
        Ok(Layer { name, arguments })
    }

    pub fn stack(self) -> Result<Vec<Layer<'a>>> {
        self.split('|')?.into_iter().map(Self::layer).collect()
    }
}
