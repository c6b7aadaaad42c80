//! A snapshot: a handle whose native pointer is the JSON text.

use super::json;
use super::survey::Survey;
use crate::error::{Result, error};
use crate::registry::census::push;
use crate::registry::{self, Facts, Held, Id, Kind, Object, Standing, Thread, Vacancy};

pub struct Snapshot {
    _text: String,
    /// The first id of each object, sorted.
    ids: Vec<u64>,
}

impl Snapshot {
    pub fn create(thread: &Thread) -> Result<Id> {
        let vacancy = Vacancy::internal(thread)?;
        let (survey, mut ids) = (Survey::take(thread)?, Vec::new());
        survey.census.entries.iter().try_for_each(|entry| push(&mut ids, entry.id.0))?;
        ids.sort_unstable();
        let text = json::write(&survey)?;
        Ok(vacancy.fill(Kind::Handle, text.as_ptr() as usize, Self { _text: text, ids }))
    }

    pub fn find(thread: &Thread, id: Id) -> Result<Held<Self>> {
        let handle = registry::pin(thread, id.expect(Kind::Handle)?)?;
        handle.downcast().ok_or_else(|| error!(InvalidArgument, "id {:#x} is not from cukeep_snapshot_create", id.0))
    }

    pub fn has(&self, id: Id) -> bool {
        self.ids.binary_search(&id.0).is_ok()
    }
}

impl Object for Snapshot {
    fn facts(&self) -> Facts {
        Facts { standing: Standing::Unlisted, ..Facts::of("snapshot") }
    }
}
