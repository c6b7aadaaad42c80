//! Builds a stack of allocators from one line, such as `managed | pool(1GiB, maximum=50%) | statistics`.
//!
//! The whole line is read before anything is built, so an unknown word reserves no memory and replaces no log.

pub mod size;
mod syntax;

use std::path::PathBuf;

use self::size::Size;
use self::syntax::{Layer, Word};
use super::adaptors::{aligned, binning, fallback, limiting, logging, prefetch, statistics, tracking};
use super::allocator::{ALIGNMENT, Allocator};
use super::pool::{self, Shape};
use super::sources::{driver_pool, plain, virtual_memory};
use crate::device::{Device, Memory};
use crate::error::{Result, Status, error, quoted, refuse};
use crate::object::RefTo;
use crate::release::{OwnedId, Thread};
use crate::table::Id;

const MAX_BYTES: usize = 4096;
const MAX_NESTING: usize = 8;

/// Each allocator's name, and its settings in the order in which they may be given without names.
const KINDS: [(&str, &[&str]); 16] = [
    ("plain", &[]),
    ("pinned", &[]),
    ("managed", &[]),
    ("virtual", &[]),
    ("driver_pool", &["release_threshold"]),
    ("pool", &["initial", "maximum"]),
    ("arena", &["size"]),
    ("fixed_size", &["block_size", "blocks_per_chunk"]),
    ("binning", &["smallest", "largest"]),
    ("limiting", &["limit"]),
    ("statistics", &[]),
    ("tracking", &["backtraces"]),
    ("logging", &["path", "unbuffered"]),
    ("aligned", &["alignment", "threshold"]),
    ("prefetch", &[]),
    ("fallback", &["to"]),
];

type Source = Box<dyn FnOnce(&Thread, i32) -> Result<Id>>;
type Adaptor<'a> = Box<dyn FnOnce(&Thread, &RefTo<Allocator>) -> Result<Id> + 'a>;

struct Plan<'a> {
    source: Source,
    adaptors: Vec<(Word<'a>, Adaptor<'a>)>,
}

/// A layer's arguments, in the order of its kind's settings.
struct Settings<'a, 'd> {
    device: &'d Device,
    layer: Word<'a>,
    kind: &'static str,
    names: &'static [&'static str],
    values: Vec<Option<Word<'a>>>,
}

impl<'a, 'd> Settings<'a, 'd> {
    fn new(device: &'d Device, layer: &Layer<'a>) -> Result<Self> {
        let unknown =
            || layer.name.fault(format_args!("is not an allocator; they are {}", KINDS.map(|kind| kind.0).join(", ")));
        let (kind, names) = KINDS.into_iter().find(|(kind, _)| layer.name.is(kind)).ok_or_else(unknown)?;
        let takes = if names.is_empty() { "no settings".to_owned() } else { names.join(", ") };
        let mut values = vec![None; names.len()];
        for (position, &(name, value)) in layer.arguments.iter().enumerate() {
            let index = name.map_or(Some(position), |name| names.iter().position(|known| name.is(known)));
            let word = name.unwrap_or(value);
            let slot = index.and_then(|index| values.get_mut(index));
            if slot
                .ok_or_else(|| word.fault(format_args!("does not suit {kind}, which takes {takes}")))?
                .replace(value)
                .is_some()
            {
                return Err(word.fault("sets what is already set"));
            }
        }
        Ok(Self { device, layer: layer.name, kind, names, values })
    }

    fn required(&self, index: usize) -> Result<Word<'a>> {
        self.values[index].ok_or_else(|| self.layer.fault(format_args!("needs its {} in brackets", self.names[index])))
    }

    fn size(&self, index: usize) -> Result<usize> {
        let word = self.required(index)?;
        bytes(self.device, size::parse(word.text()).map_err(|complaint| word.fault(complaint))?)
    }

    fn size_or(&self, index: usize, default: usize) -> Result<usize> {
        self.values[index].map_or(Ok(default), |_| self.size(index))
    }

    fn count(&self, index: usize) -> Result<usize> {
        self.values[index].map_or(Ok(0), |word| word.text().parse().map_err(|_| word.fault("is not a whole number")))
    }

    fn switch(&self, index: usize) -> Result<bool> {
        match self.values[index] {
            Some(word) if ["true", "yes", "on", "1", self.names[index]].iter().any(|yes| word.is(yes)) => Ok(true),
            Some(word) if !["false", "no", "off", "0"].iter().any(|no| word.is(no)) => {
                Err(word.fault("is not yes or no"))
            }
            _ => Ok(false),
        }
    }

    fn source(&self) -> Result<Option<Source>> {
        let memory = |memory| -> Source { Box::new(move |thread, ordinal| plain::create(thread, ordinal, memory)) };
        Ok(Some(match self.kind {
            "plain" => memory(Memory::Plain),
            "pinned" => memory(Memory::Pinned),
            "managed" => memory(Memory::Managed),
            "virtual" => Box::new(virtual_memory::create),
            "driver_pool" => {
                let threshold = self.size_or(0, usize::MAX)?;
                Box::new(move |thread, ordinal| driver_pool::create(thread, ordinal, threshold))
            }
            _ => return Ok(None),
        }))
    }

    fn adaptor(&self, nesting: usize) -> Result<Adaptor<'a>> {
        let pool = |shape| -> Adaptor<'a> { Box::new(move |thread, upstream| pool::create(thread, upstream, shape)) };
        Ok(match self.kind {
            "pool" => {
                let maximum = Some(self.size_or(1, 0)?).filter(|&maximum| maximum != 0);
                pool(Shape::Growing { initial: self.size_or(0, 0)?, maximum })
            }
            "arena" => pool(Shape::Arena { size: self.size(0)? }),
            "fixed_size" => pool(Shape::FixedSize { block: self.size(0)?, blocks_per_chunk: self.count(1)? }),
            "binning" => {
                let (smallest, largest) = (self.size_or(0, ALIGNMENT)?, self.size_or(1, 1 << 20)?);
                Box::new(move |thread, upstream| doubling_bins(thread, upstream, smallest, largest))
            }
            "limiting" => {
                let limit = self.size(0)?;
                Box::new(move |thread, upstream| limiting::create(thread, upstream, limit))
            }
            "statistics" => Box::new(statistics::create),
            "tracking" => {
                let backtraces = self.switch(0)?;
                Box::new(move |thread, upstream| tracking::create(thread, upstream, backtraces))
            }
            "logging" => {
                let (path, is_buffered) = (PathBuf::from(self.required(0)?.text()), !self.switch(1)?);
                Box::new(move |thread, upstream| logging::create(thread, upstream, &path, is_buffered))
            }
            "aligned" => {
                let (alignment, threshold) = (self.size(0)?, self.size_or(1, 0)?);
                Box::new(move |thread, upstream| aligned::create(thread, upstream, alignment, threshold))
            }
            "prefetch" => Box::new(prefetch::create),
            "fallback" => {
                let second = Plan::new(self.device, self.required(0)?, nesting + 1)?;
                Box::new(move |thread, first| {
                    let second = second.build(thread, first.device.ordinal)?;
                    fallback::create(thread, first, &Allocator::find(thread, second.id())?)
                })
            }
            _ => return Err(self.layer.fault("is a source of memory, so it must come first")),
        })
    }
}

/// A fixed-size bin for `smallest` and each doubling of it up to `largest`.
fn doubling_bins(thread: &Thread, upstream: &RefTo<Allocator>, smallest: usize, largest: usize) -> Result<Id> {
    if smallest == 0 || smallest > largest {
        refuse!(InvalidArgument, "the smallest bin must be above zero, and no larger than the largest");
    }
    let sizes = std::iter::successors(Some(smallest), |size| size.checked_mul(2).filter(|&next| next <= largest));
    let bins = sizes.map(|block| {
        let bin = OwnedId::new(pool::create(thread, upstream, Shape::FixedSize { block, blocks_per_chunk: 0 })?);
        Ok((block, Allocator::find(thread, bin.id())?))
    });
    binning::create(thread, upstream, bins.collect::<Result<_>>()?)
}

impl<'a> Plan<'a> {
    fn new(device: &Device, text: Word<'a>, nesting: usize) -> Result<Self> {
        if nesting > MAX_NESTING {
            return Err(text.fault(format_args!("is nested more than {MAX_NESTING} deep")));
        }
        let plain: Source = Box::new(|thread, ordinal| plain::create(thread, ordinal, Memory::Plain));
        let mut plan = Self { source: plain, adaptors: Vec::new() };
        for (position, layer) in text.stack()?.iter().enumerate() {
            let settings = Settings::new(device, layer)?;
            match settings.source()? {
                Some(source) if position == 0 => plan.source = source,
                _ => plan.adaptors.push((layer.name, settings.adaptor(nesting)?)),
            }
        }
        Ok(plan)
    }

    fn build(self, thread: &Thread, ordinal: i32) -> Result<OwnedId> {
        let source = OwnedId::new((self.source)(thread, ordinal)?);
        self.adaptors.into_iter().try_fold(source, |upstream, (name, adaptor)| {
            adaptor(thread, &Allocator::find(thread, upstream.id())?).map(OwnedId::new).map_err(|error| {
                match error.status {
                    Status::InvalidArgument => name.fault(format_args!("cannot be built: {}", error.message)),
                    _ => error,
                }
            })
        })
    }
}

pub fn build(thread: &Thread, ordinal: i32, text: &str) -> Result<Id> {
    if text.len() > MAX_BYTES {
        refuse!(InvalidArgument, "a description has at most {MAX_BYTES} bytes, and this has {}", text.len());
    }
    let device = Device::open(thread, ordinal)?;
    Plan::new(&device, Word::all_of(text), 0)?.build(thread, device.ordinal).map(OwnedId::into_id)
}

fn bytes(device: &Device, size: Size) -> Result<usize> {
    match size {
        Size::Bytes(bytes) => Ok(bytes),
        Size::Percent(percent) => {
            let bytes = (device.backend.total_memory()? as f64 * percent / 100.0) as usize;
            Ok(bytes.next_multiple_of(ALIGNMENT))
        }
    }
}

/// One size on its own. Only a percentage touches the device.
pub fn parse_size(thread: &Thread, ordinal: i32, text: &str) -> Result<usize> {
    match size::parse(text).map_err(|complaint| error!(InvalidArgument, "{} {complaint}", quoted(text, 80)))? {
        Size::Bytes(bytes) => Ok(bytes),
        percent => bytes(&Device::open(thread, ordinal)?, percent),
    }
}
