//! The snapshot's format, which `docs/diagnostics.md` describes. Within a version, fields are only added.

use std::fmt::{self, Display, Formatter, Write};

use super::origins::Names;
use super::survey::Survey;
use crate::error::{Fallible, Result};
use crate::registry::census::{NO_ROOM, Stage};
use crate::registry::{Kind, Standing, Wait};

const VERSION: u32 = 1;

struct Text<T>(T);

impl<T: AsRef<str>> Display for Text<T> {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        out.write_char('"')?;
        self.0.as_ref().chars().try_for_each(|character| match character {
            '"' | '\\' => write!(out, "\\{character}"),
            // Some readers end a line at the last two.
            '\0'..='\x1f' | '\x7f'..='\u{9f}' | '\u{2028}' | '\u{2029}' => write!(out, "\\u{:04x}", character as u32),
            _ => out.write_char(character),
        })?;
        out.write_char('"')
    }
}

/// As a string, since many readers keep only 53 bits of a number.
struct Hex(u64);

impl Display for Hex {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        write!(out, "\"{:#x}\"", self.0)
    }
}

fn field(out: &mut Fallible, name: &str, value: Option<impl Display>) -> fmt::Result {
    match value {
        Some(value) => write!(out, ",\"{name}\":{value}"),
        None => write!(out, ",\"{name}\":null"),
    }
}

fn list(out: &mut Fallible, name: &str, values: impl Iterator<Item = impl Display>) -> fmt::Result {
    write!(out, ",\"{name}\":[")?;
    values.enumerate().try_for_each(|(place, value)| write!(out, "{}{value}", if place == 0 { "" } else { "," }))?;
    out.write_char(']')
}

/// An object to a line, and a NUL at the end.
pub fn write(survey: &Survey) -> Result<String> {
    let mut text = Fallible::default();
    write_to(&mut text, survey).map(|()| text.0).map_err(|_| NO_ROOM)
}

fn write_to(out: &mut Fallible, survey: &Survey) -> fmt::Result {
    let (library, process) = (Text(env!("CARGO_PKG_VERSION")), std::process::id());
    write!(out, r#"{{"format":"cukeep-snapshot","version":{VERSION},"library":{library},"process":{process}"#)?;
    out.write_str(",\"objects\":[")?;
    let (id, mut names) = (|place: usize| Hex(survey.census.entries[place].id.0), Names::default());
    for (number, (place, entry, reason)) in survey.listed().enumerate() {
        let (state, wait) = match entry.stage {
            Stage::Live => ("live", None),
            Stage::Queued(wait) => ("queued", wait),
            Stage::Abandoned => ("abandoned", None),
        };
        let wait = wait.map(|wait| match wait {
            Wait::Hold => "hold",
            Wait::Capture => "capture",
            Wait::Stream => "stream",
        });
        let has_native =
            entry.native != 0 && entry.kind != Kind::Allocator && entry.facts.standing != Standing::Unlisted;
        write!(out, "{}\n{{\"id\":{}", if number == 0 { "" } else { "," }, id(place))?;
        field(out, "kind", Some(Text(entry.kind.name())))?;
        field(out, "type", entry.facts.variety.as_ref().map(Text))?;
        field(out, "label", entry.note.label.as_ref().map(Text))?;
        field(out, "state", Some(Text(state)))?;
        field(out, "waits_for", wait.map(Text))?;
        field(out, "device", entry.device)?;
        field(out, "bytes", entry.facts.bytes)?;
        field(out, "native", has_native.then_some(Hex(entry.native as u64)))?;
        field(out, "ids", Some(entry.ids))?;
        field(out, "kept", Some(entry.is_kept))?;
        list(out, "parents", survey.census.parents(place).map(id))?;
        field(out, "held_by", reason.held_by.map(id))?;
        list(out, "origin", entry.note.origin.iter().flat_map(|origin| names.lines(origin)).map(Text))?;
        out.write_char('}')?;
    }
    out.write_str("\n]}\n\0")
}
