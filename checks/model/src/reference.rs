//! The reference model: objects, edges and fates, with no table, no queue and no thread.

use std::ffi::CStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Runtime,
    Handle,
    Stream,
    Event,
    Allocator,
    Buffer,
    Hold,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Live,
    Released,
    Abandoned,
}

/// An adopted handle's release policy. On the model's one thread, `CUKEEP_RELEASE_THIS_THREAD` is inline too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    Background,
    Inline,
    Explicit,
}

/// What an allocator refuses by itself, whatever its upstreams have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limit {
    /// A request for more bytes than this.
    Each(u64),
    /// More bytes outstanding than this, with each size rounded up to 256.
    Total(u64),
}

/// Whether an allocator has the memory for a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supply {
    Enough,
    Short,
    /// It depends on where blocks lie and what layers add to a size, which the model does not know.
    Unknown,
}

#[derive(Debug)]
pub struct Object {
    pub kind: Kind,
    pub fate: Fate,
    /// Ids, and whatever else keeps it as an id does.
    pub owners: usize,
    pub fixed: Vec<usize>,
    pub declared: Vec<usize>,
    /// Taken by a shutdown.
    pub is_down: bool,
    /// It has a destructor that has not been seen to run.
    pub awaits_destructor: bool,
    pub fails: bool,
    pub policy: Policy,
    /// The number of the latest call that ended an id of its own or of a released dependant, and whether a finalizer
    /// made it.
    pub ending: (u64, bool),
    /// By the library's counters.
    pub is_counted: bool,
    pub first_id: Option<u64>,
    pub label: &'static CStr,
    /// A buffer's address and size.
    pub memory: (u64, u64),
    /// The stream that a buffer was allocated on.
    pub stream: Option<usize>,
    /// A stream that is a borrow of the default stream, or a buffer that was declared as used on that.
    pub has_default_stream: bool,
    pub limit: Option<Limit>,
    /// An allocator below this one has a limit.
    pub draws_on_limit: bool,
    /// It is a pool, or its memory may come from one. Such a free need not wait for a hold.
    pub is_pooled: bool,
}

impl Object {
    /// Once nothing keeps it alive.
    fn is_to_be_abandoned(&self) -> bool {
        self.policy == Policy::Explicit && self.ending.1 && !self.is_down
    }

    fn parents(&self) -> impl Iterator<Item = usize> {
        self.fixed.iter().chain(&self.declared).copied()
    }
}

/// Objects are never removed, and a released one keeps its edges, so that the order can be checked afterwards.
#[derive(Default)]
pub struct Model {
    pub objects: Vec<Object>,
    /// The ids of holds that have not been destroyed.
    pub holds: usize,
    endings: u64,
}

impl Model {
    pub fn add(&mut self, kind: Kind, parents: &[Option<usize>]) -> usize {
        self.objects.push(Object {
            kind,
            fate: Fate::Live,
            owners: 0,
            fixed: parents.iter().flatten().copied().collect(),
            declared: Vec::new(),
            is_down: false,
            awaits_destructor: false,
            fails: false,
            policy: Policy::Background,
            ending: (0, false),
            is_counted: !matches!(kind, Kind::Runtime | Kind::Hold),
            first_id: None,
            label: c"",
            memory: (0, 0),
            stream: None,
            has_default_stream: false,
            limit: None,
            draws_on_limit: kind == Kind::Allocator && parents.iter().flatten().any(|&below| self.is_limited(below)),
            is_pooled: parents.iter().flatten().any(|&below| self.objects[below].is_pooled),
        });
        self.objects.len() - 1
    }

    fn is_limited(&self, allocator: usize) -> bool {
        self.objects[allocator].limit.is_some() || self.objects[allocator].draws_on_limit
    }

    pub fn supply(&self, allocator: usize, size: u64) -> Supply {
        let users = || self.children(allocator).map(|child| &self.objects[child]);
        let outstanding = || {
            let buffers = users().filter(|user| user.fate == Fate::Live && user.fixed.first() == Some(&allocator));
            buffers.map(|buffer| buffer.memory.1.next_multiple_of(256)).sum::<u64>()
        };
        // Running out drains the queue, so what has been released is back in time. A hold stops that.
        let is_unused = || self.holds == 0 && users().all(|user| user.fate == Fate::Released);
        match self.objects[allocator].limit {
            _ if size == 0 => Supply::Enough,
            Some(Limit::Each(most)) if size > most => Supply::Short,
            Some(Limit::Total(most)) if outstanding() + size > most => Supply::Short,
            Some(Limit::Total(_)) if !is_unused() => Supply::Unknown,
            _ if self.objects[allocator].draws_on_limit => Supply::Unknown,
            _ => Supply::Enough,
        }
    }

    fn children(&self, parent: usize) -> impl Iterator<Item = usize> {
        (0..self.objects.len()).filter(move |&child| self.objects[child].parents().any(|other| other == parent))
    }

    /// The object and all that depend on it, or did when they were released.
    pub fn family(&self, root: usize) -> Vec<usize> {
        let (mut family, mut next) = (vec![root], 0);
        while let Some(&member) = family.get(next) {
            next += 1;
            for child in self.children(member) {
                if !family.contains(&child) {
                    family.push(child);
                }
            }
        }
        family
    }

    /// Notes what kind of call has ended an id of the object, or freed it.
    pub fn let_go(&mut self, object: usize, is_finalizer: bool) {
        // A shutdown has ended its ids already.
        if !self.objects[object].is_down {
            self.endings += 1;
            self.objects[object].ending = (self.endings, is_finalizer);
        }
    }

    /// Releases whatever nothing keeps alive. Returns the kinds.
    ///
    /// Under a hold only a free that runs no foreign code happens. Whether it does depends on the way that the block
    /// took through its allocators, which the model does not know, so the library's count of `live` objects decides.
    pub fn collect(&mut self, live: u64) -> Vec<Kind> {
        let mut kinds = Vec::new();
        let next = |model: &Self| {
            let unused = || (0..model.objects.len()).filter(|&index| model.is_unused(index));
            let may_be_freed = |it: &Object| it.kind == Kind::Buffer && (it.is_pooled || it.memory.1 == 0);
            let has_gone = model.count(|object| object.fate == Fate::Live) > live;
            let certain = unused().find(|&index| model.holds == 0 || model.objects[index].is_to_be_abandoned());
            certain.or_else(|| unused().find(|&index| has_gone && may_be_freed(&model.objects[index])))
        };
        while let Some(unused) = next(self) {
            let object = &mut self.objects[unused];
            object.fate = if object.is_to_be_abandoned() { Fate::Abandoned } else { Fate::Released };
            kinds.push(object.kind);
            self.hand_ending_up(unused);
        }
        kinds
    }

    fn hand_ending_up(&mut self, child: usize) {
        let ending = self.objects[child].ending;
        for parent in self.objects[child].parents().collect::<Vec<_>>() {
            self.objects[parent].ending = self.objects[parent].ending.max(ending);
        }
    }

    /// Whether more than one id keeps it alive.
    pub fn is_shared(&self, index: usize) -> bool {
        self.objects[index].owners > 1 || self.children(index).any(|child| self.objects[child].fate != Fate::Released)
    }

    /// Releases a handle at once, even under a hold, and without its destructor.
    pub fn detach(&mut self, index: usize) {
        self.let_go(index, false);
        let object = &mut self.objects[index];
        (object.fate, object.awaits_destructor, object.fails) = (Fate::Released, false, false);
        self.hand_ending_up(index);
    }

    fn is_unused(&self, index: usize) -> bool {
        let object = &self.objects[index];
        object.fate == Fate::Live
            && (object.owners == 0 || object.is_down)
            && self.children(index).all(|child| self.objects[child].fate == Fate::Released)
    }

    /// Takes a runtime's family, or everything. What cannot be released at once never is.
    pub fn shut_down(&mut self, root: Option<usize>, release: bool) -> Vec<usize> {
        let taken = root.map_or_else(|| (0..self.objects.len()).collect(), |root| self.family(root));
        for &index in &taken {
            if release && self.objects[index].owners > 0 {
                self.let_go(index, false);
            }
            self.objects[index].is_down = true;
        }
        if release {
            self.collect(u64::MAX);
        }
        // A runtime has no destructor to withhold, so it may still go and let the one around it go.
        let stays =
            |&index: &usize| self.objects[index].kind != Kind::Runtime || !self.objects[index].declared.is_empty();
        self.abandon(&taken.iter().copied().filter(stays).collect::<Vec<_>>());
        taken
    }

    pub fn abandon(&mut self, objects: &[usize]) {
        for &index in objects {
            if self.objects[index].fate == Fate::Live {
                self.objects[index].fate = Fate::Abandoned;
            }
        }
    }

    /// As the library's counters count.
    pub fn count(&self, test: impl Fn(&Object) -> bool) -> u64 {
        self.objects.iter().filter(|object| object.is_counted && test(object)).count() as u64
    }
}
