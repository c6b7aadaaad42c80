//! The calls that change something, each with its effect on the model.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use crate::api::*;
use crate::foreign::{self, Call};
use crate::get;
use crate::reference::{Fate, Kind, Limit, Policy};
use crate::session::{Argument, Names, Session};

/// More than a sequence can allocate.
const AMPLE: usize = 1 << 40;
/// Limits that one allocation, or a few, run into.
const SCANT: &[usize] = &[256, 1024, 8192];

/// Its file is removed at once.
fn create_logging(upstream: cukeep_allocator, number: usize) -> Result<u64, cukeep_status> {
    let path = std::env::temp_dir().join(format!("cukeep-model-{}-{number}.csv", std::process::id()));
    let text = CString::new(path.as_os_str().as_encoded_bytes()).unwrap();
    get!(cukeep_allocator_create_logging(upstream, text.as_ptr())).inspect(|_| std::fs::remove_file(path).unwrap())
}

impl Session<'_> {
    pub fn step(&mut self) {
        match self.input.below(74) {
            0..8 => self.adopt(),
            8..19 => {
                let (argument, form) = (self.argument(None), self.input.below(7));
                self.destroy(argument, form);
            }
            19..22 => self.clone_id(),
            22..29 => self.depend(),
            29 => self.undepend(),
            30..32 => self.create_runtime(),
            32..36 => self.create_on_device(),
            36..39 => self.create_adaptor(),
            39 => self.create_callback_allocator(),
            40..44 => self.allocate(),
            44..46 => self.free(),
            46 => self.use_on(),
            47 => self.enqueue(),
            48 => self.default_allocator(),
            49..51 => self.flush(),
            51..53 => self.toggle_hold(),
            53 => self.shut_down(),
            54 => self.churn(),
            55 => self.create_limited(),
            56 => self.stream_of_buffer(),
            57..61 => self.diagnose(),
            61 => self.poll(),
            62..65 => self.detach(),
            _ => self.probe(),
        }
    }

    pub fn end(&mut self, ending: usize) {
        self.end_holds();
        if ending < 2 {
            self.live_ids().into_iter().for_each(|argument| self.destroy(argument, ending));
            while !self.pointers.is_empty() {
                self.free();
            }
        }
        self.flush();
        assert_eq!(cukeep_is_exiting(), 0);
        let release = ending != 2;
        self.expect(("exit", release), done(cukeep_runtime_shutdown(PROCESS, release.into())), &[]);
        self.follow_shutdown(None, release);
        self.check_counts();
        assert_eq!(cukeep_is_exiting(), 1);
        self.expect("create at exit", get!(cukeep_event_create(HOST, 0)), &[Some(CUKEEP_ERROR_EXITING)]);
        for argument in self.live_ids() {
            self.expect("destroy at exit", done(cukeep_destroy(argument.id)), &[]);
        }
        assert_eq!(foreign::take_calls(), []);
    }

    pub fn create(&mut self, id: Option<u64>, kind: Kind, parents: &[Option<usize>]) -> Option<usize> {
        let id = id?;
        let object = self.model.add(kind, parents);
        self.model.objects[object].first_id = Some(id);
        self.issue(id, object);
        Some(object)
    }

    /// The host's runtime, which the library owns and replaces after a shutdown.
    fn device(&mut self) -> Option<usize> {
        if self.device.is_none_or(|device| self.model.objects[device].is_down) {
            let device = self.model.add(Kind::Runtime, &[]);
            self.model.objects[device].owners = 1;
            self.device = Some(device);
        }
        self.device
    }

    fn adopt(&mut self) {
        let (runtime, fault) = self.optional(Kind::Runtime);
        let (within, native) = (cukeep_runtime { id: runtime.id }, self.model.objects.len() as *mut c_void);
        let form = self.input.below(8);
        let (flags, policy) = match self.input.below(8) {
            4 | 5 => (CUKEEP_RELEASE_INLINE, Policy::Inline),
            6 => (CUKEEP_RELEASE_THIS_THREAD, Policy::Inline),
            7 => (CUKEEP_RELEASE_EXPLICIT, Policy::Explicit),
            _ => (0, Policy::Background),
        };
        let result = match form {
            6 => get!(cukeep_handle_adopt(within, native, None, flags)),
            7 => get!(cukeep_handle_adopt_with(within, native, Some(foreign::failing_destructor), null_mut(), flags)),
            _ => get!(cukeep_handle_adopt(within, native, Some(foreign::destructor), flags)),
        };
        let id = self.expect_room(("adopt", runtime, policy), 1, result, &[fault]);
        if let Some(object) = self.create(id, Kind::Handle, &[runtime.object()]) {
            self.model.objects[object].policy = policy;
            self.model.objects[object].awaits_destructor = form != 6;
            self.model.objects[object].fails = form == 7;
        }
    }

    /// Adopts many pointers, to fill the table, and may destroy each at once, to use generations up.
    fn churn(&mut self) {
        let keeps = self.input.one_in(4);
        for _ in 0..self.input.below(64) {
            let native = self.model.objects.len() as *mut c_void;
            let result = get!(cukeep_handle_adopt(PROCESS, native, Some(foreign::destructor), 0));
            let Some(id) = self.expect_room("churn", 1, result, &[]) else { return };
            let object = self.create(Some(id), Kind::Handle, &[]).unwrap();
            self.model.objects[object].awaits_destructor = true;
            if !keeps {
                self.destroy(Argument { id, names: Names::Object(object) }, 0);
            }
        }
    }

    pub fn destroy(&mut self, argument: Argument, form: usize) {
        let (id, mut kind) = (argument.id, None);
        let mut fault = self.fault(argument, None).filter(|&fault| match fault {
            CUKEEP_ERROR_INVALID_ID => id != 0,
            other => other == CUKEEP_ERROR_STALE,
        });
        let status = match form {
            1 => cukeep_destroy_later(id),
            2 => {
                cukeep_finalize(id as *mut c_void);
                fault.unwrap_or(CUKEEP_OK)
            }
            3 => {
                use Kind::*;
                let any = self.input.pick(&[Runtime, Handle, Stream, Event, Allocator, Buffer, Hold]);
                kind = self.kind(argument).filter(|_| !self.input.one_in(4)).or(any);
                match kind.unwrap() {
                    Runtime => cukeep_runtime_destroy(cukeep_runtime { id }),
                    Handle => cukeep_handle_destroy(cukeep_handle { id }),
                    Stream => cukeep_stream_destroy(cukeep_stream { id }),
                    Event => cukeep_event_destroy(cukeep_event { id }),
                    Allocator => cukeep_allocator_destroy(cukeep_allocator { id }),
                    Buffer => cukeep_buffer_destroy(cukeep_buffer { id }),
                    Hold => cukeep_hold_destroy(cukeep_hold { id }),
                }
            }
            5 | 6 => cukeep_drop(id),
            _ => cukeep_destroy(id),
        };
        if id != 0 && kind.is_some() && kind != self.kind(argument) {
            fault = Some(CUKEEP_ERROR_INVALID_ID);
        }
        self.stale_destroys += u64::from(fault == Some(CUKEEP_ERROR_STALE));
        let (was_quiet, is_finalizer) = (self.is_quiet, matches!(form, 1 | 2 | 5 | 6));
        self.is_quiet &= !is_finalizer;
        let retired = self.expect(("destroy", form, argument), done(status), &[fault]).and(argument.object());
        if let Some(object) = retired {
            self.retire(id, object);
            self.model.let_go(object, is_finalizer);
        }
        self.check();
        // With nothing else queued, an inline release is run by its drop, or else by the next poll.
        if let Some(object) = retired.filter(|&object| was_quiet && self.model.objects[object].policy == Policy::Inline)
        {
            if matches!(form, 1 | 2) {
                if self.input.one_in(2) {
                    return;
                }
                self.poll();
            }
            self.check_destructors_ran(&[object], "an inline release is late");
        }
    }

    fn detach(&mut self) {
        let (handle, fault) = self.required(Kind::Handle);
        // A dependant that is still queued would hold it.
        self.flush();
        let is_held = fault.is_none() && handle.object().is_some_and(|object| self.model.is_shared(object));
        let result = get!(cukeep_handle_detach(cukeep_handle { id: handle.id }));
        if let Some(native) = self.expect(("detach", handle), result, &[fault, is_held.then_some(CUKEEP_ERROR_BUSY)]) {
            let object = handle.object().unwrap();
            assert_eq!(native, object as u64);
            self.retire(handle.id, object);
            self.model.detach(object);
        }
    }

    fn poll(&mut self) {
        self.expect("poll", done(cukeep_poll()), &[]);
        self.check();
    }

    fn clone_id(&mut self) {
        let (original, fault) = self.required(None);
        if let Some(id) = self.expect_room(("clone", original), 1, get!(cukeep_clone(original.id)), &[fault]) {
            self.issue(id, original.object().unwrap());
        }
    }

    fn cycle(&self, child: Option<usize>, parent: Option<usize>) -> Option<cukeep_status> {
        self.model.family(child?).contains(&parent?).then_some(CUKEEP_ERROR_INVALID_ARGUMENT)
    }

    fn depend(&mut self) {
        let ((child, first), (parent, second)) = (self.required(None), self.required(None));
        let faults = [first, second, self.cycle(child.object(), parent.object())];
        if self.expect(("depend", child, parent), done(cukeep_depend(child.id, parent.id)), &faults).is_some() {
            self.model.objects[child.object().unwrap()].declared.extend(parent.object());
        }
    }

    fn undepend(&mut self) {
        let ((child, first), mut parent) = (self.required(None), self.argument(None));
        let declared = child.object().map_or(Vec::new(), |child| self.model.objects[child].declared.clone());
        let is_declared = |parent: Argument| parent.object().is_some_and(|parent| declared.contains(&parent));
        if !self.input.one_in(4) {
            parent = self.live_ids().into_iter().find(|&other| is_declared(other)).unwrap_or(parent);
        }
        let missing = (!is_declared(parent)).then_some(CUKEEP_ERROR_INVALID_ARGUMENT);
        let faults = [first.or(self.fault(parent, None)).or(missing)];
        if self.expect(("undepend", child, parent), done(cukeep_undepend(child.id, parent.id)), &faults).is_some() {
            self.model.objects[child.object().unwrap()].declared.retain(|&other| Some(other) != parent.object());
        }
    }

    fn create_runtime(&mut self) {
        if self.input.one_in(2) {
            let (outer, fault) = self.optional(Kind::Runtime);
            let result = get!(cukeep_runtime_create_in(cukeep_runtime { id: outer.id }, c"inner".as_ptr(), 0));
            let id = self.expect_room(("inner runtime", outer), 1, result, &[fault]);
            self.create(id, Kind::Runtime, &[outer.object()]);
        } else if !self.input.one_in(4) {
            let id = self.expect_room("runtime", 1, get!(cukeep_runtime_create(c"model".as_ptr(), 0)), &[]);
            self.create(id, Kind::Runtime, &[]);
        } else if let Some(id) = self.expect_room("device runtime", 2, get!(cukeep_device_runtime(HOST)), &[]) {
            let device = self.device().unwrap();
            self.issue(id, device);
        }
    }

    fn create_on_device(&mut self) {
        let form = self.input.below(8);
        let (kind, result) = match form {
            0 => (Kind::Stream, get!(cukeep_stream_create(HOST, 0, 0))),
            1 => (Kind::Stream, get!(cukeep_stream_lease(HOST, 0, 0))),
            2 => (Kind::Stream, get!(cukeep_stream_borrow(HOST, null_mut(), 0))),
            3 => {
                let flags = CUKEEP_EVENT_TIMING | if self.input.one_in(2) { CUKEEP_EVENT_BLOCKING } else { 0 };
                (Kind::Event, get!(cukeep_event_create(HOST, flags)))
            }
            4 => (Kind::Allocator, get!(cukeep_allocator_create_pinned(HOST))),
            5 => (Kind::Allocator, get!(cukeep_allocator_create_managed(HOST))),
            6 => (Kind::Allocator, get!(cukeep_allocator_create_from_description(HOST, c"plain".as_ptr()))),
            _ => (Kind::Allocator, get!(cukeep_allocator_create(HOST))),
        };
        let (id, device) = (self.expect_room((kind, form), 2, result, &[]), self.device());
        if let Some(object) = self.create(id, kind, &[device]) {
            self.model.objects[object].has_default_stream = form == 2;
        }
    }

    fn create_callback_allocator(&mut self) {
        let ((runtime, fault), device) = (self.optional(Kind::Runtime), self.device());
        let (within, context) = (cukeep_runtime { id: runtime.id }, self.model.objects.len() as *mut c_void);
        let (allocate, free, flags) = (foreign::allocate, foreign::free, self.input.below(2) as u32);
        let result = get!(cukeep_allocator_create_callback(HOST, within, Some(allocate), Some(free), context, flags));
        let id = self.expect_room(("callback allocator", runtime), 2, result, &[fault]);
        self.create(id, Kind::Allocator, &[device, runtime.object()]);
    }

    fn create_adaptor(&mut self) {
        let ((upstream, fault), form) = (self.required(Kind::Allocator), self.input.below(12));
        let (other, other_fault) = match form {
            8 | 9 => self.required(Kind::Allocator),
            10 => self.optional(Kind::Runtime),
            _ => (upstream, None),
        };
        let (first, second) = (cukeep_allocator { id: upstream.id }, cukeep_allocator { id: other.id });
        let result = match form {
            0 => get!(cukeep_allocator_create_limiting(first, AMPLE)),
            1 => get!(cukeep_allocator_create_statistics(first)),
            2 => get!(cukeep_allocator_create_tracking(first, 0)),
            3 => get!(cukeep_allocator_create_aligned(first, 1024, 300)),
            4 => get!(cukeep_allocator_create_prefetch(first)),
            5 => create_logging(first, self.model.objects.len()),
            8 => get!(cukeep_allocator_create_fallback(first, second)),
            9 => get!(cukeep_allocator_create_binning(first, &cukeep_bin { size: 256, allocator: second }, 1)),
            10 => {
                let within = cukeep_runtime { id: other.id };
                get!(cukeep_allocator_create_failure_callback(first, within, Some(foreign::give_up), null_mut()))
            }
            _ => get!(cukeep_allocator_create_pool(first, 0, 0)),
        };
        let id = self.expect_room(("adaptor", form, upstream, other), 1, result, &[fault, other_fault]);
        if let Some(object) = self.create(id, Kind::Allocator, &[upstream.object(), other.object()]) {
            self.model.objects[object].is_pooled |= matches!(form, 6 | 7 | 11);
        }
    }

    fn create_limited(&mut self) {
        let (upstream, fault) = self.required(Kind::Allocator);
        let (below, size, form) =
            (cukeep_allocator { id: upstream.id }, self.input.pick(SCANT).unwrap(), self.input.below(4));
        let (total, each) = (Limit::Total(size as u64), Limit::Each(size as u64));
        let (limit, reserves, result) = match form {
            0 => (total, size, get!(cukeep_allocator_create_arena(below, size))),
            1 => (each, 0, get!(cukeep_allocator_create_fixed_size(below, size, self.input.below(3)))),
            2 => (total, 0, get!(cukeep_allocator_create_pool(below, 0, size))),
            _ => (total, 0, get!(cukeep_allocator_create_limiting(below, size))),
        };
        let id = self.expect_memory(("limited", form, size, upstream), (upstream, reserves), result, &[fault]);
        if let Some(object) = self.create(id, Kind::Allocator, &[upstream.object()]) {
            self.model.objects[object].limit = Some(limit);
            self.model.objects[object].is_pooled |= form < 3;
        }
    }

    fn default_allocator(&mut self) {
        let current = self.default_allocator.filter(|&allocator| !self.model.objects[allocator].is_down);
        if let Some(current) = current.filter(|_| self.input.one_in(2)) {
            if let Some(id) = self.expect_room("get default", 1, get!(cukeep_device_get_allocator(HOST)), &[]) {
                self.issue(id, current);
            }
            return;
        }
        let (new, fault) = self.optional(Kind::Allocator);
        let result = done(cukeep_device_set_allocator(HOST, cukeep_allocator { id: new.id }));
        if self.expect_room(("set default", new), 2, result, &[fault]).is_some() {
            current.into_iter().for_each(|old| self.model.objects[old].owners -= 1);
            new.object().into_iter().for_each(|new| self.model.objects[new].owners += 1);
            self.default_allocator = new.object();
        }
    }

    fn allocate(&mut self) {
        let ((allocator, first), (stream, second)) = (self.required(Kind::Allocator), self.optional(Kind::Stream));
        let (from, on) = (cukeep_allocator { id: allocator.id }, cukeep_stream { id: stream.id });
        let (size, is_raw) = (self.input.pick(&[0, 1, 256, 257, 5000]).unwrap(), self.input.one_in(2));
        let result =
            if is_raw { get!(cukeep_malloc(from, size, on)) } else { get!(cukeep_buffer_create(from, size, on)) };
        let what = ("allocate", size, is_raw, allocator, stream);
        let Some(made) = self.expect_memory(what, (allocator, size), result, &[first, second]) else { return };
        let address = if is_raw { made } else { get!(cukeep_buffer_data(cukeep_buffer { id: made })).unwrap() };
        let end = address + size as u64;
        assert!(address % 256 == 0 && (address == 0) == (size == 0), "{size} bytes are at {address:#x}");
        for other in self.model.objects.iter().filter(|other| other.fate != Fate::Released) {
            let (start, length) = other.memory;
            assert!(end <= start || start + length <= address, "{address:#x} overlaps {other:x?}");
        }
        if is_raw && size == 0 {
            return;
        }
        let object = self.model.add(Kind::Buffer, &[allocator.object(), stream.object()]);
        self.model.objects[object].memory = (address, size as u64);
        self.model.objects[object].stream = stream.object();
        if !is_raw {
            self.model.objects[object].first_id = Some(made);
            self.issue(made, object);
        } else {
            self.model.objects[object].owners = 1;
            self.pointers.push(object);
        }
    }

    fn stream_of_buffer(&mut self) {
        let (buffer, fault) = self.required(Kind::Buffer);
        let result = get!(cukeep_buffer_stream(cukeep_buffer { id: buffer.id }));
        let Some(id) = self.expect_room(("stream of", buffer), 1, result, &[fault]) else { return };
        match self.model.objects[buffer.object().unwrap()].stream {
            Some(stream) => self.issue(id, stream),
            None => assert_eq!(id, 0),
        }
    }

    /// An address from `cukeep_malloc`, and the latest allocation there: a shutdown lets an address be given twice.
    fn pointer(&mut self) -> Option<(*mut c_void, usize)> {
        let address = |object: usize| self.model.objects[object].memory.0;
        let chosen = address(self.input.pick(&self.pointers)?);
        Some((chosen as *mut c_void, *self.pointers.iter().rfind(|&&other| address(other) == chosen)?))
    }

    fn free(&mut self) {
        let Some((pointer, object)) = self.pointer() else { return };
        let is_later = self.input.one_in(2);
        let status = if is_later { cukeep_free_later } else { cukeep_free }(pointer, DEFAULT_STREAM);
        self.expect(("free", pointer, is_later), done(status), &[]);
        self.model.objects[object].owners = 0;
        self.model.let_go(object, is_later);
        self.pointers.retain(|&other| other != object);
        self.check();
    }

    fn use_on(&mut self) {
        let (stream, stream_fault) = self.optional(Kind::Stream);
        let on = cukeep_stream { id: stream.id };
        let pointer = self.pointer().filter(|_| self.input.one_in(2));
        let (id, object, fault) = if let Some((_, object)) = pointer {
            (0, Some(object), self.model.objects[object].is_down.then_some(CUKEEP_ERROR_RUNTIME_DOWN))
        } else {
            let (buffer, fault) = self.required(Kind::Buffer);
            (buffer.id, buffer.object(), fault)
        };
        let has_default = |object: Option<usize>| object.is_some_and(|it| self.model.objects[it].has_default_stream);
        let is_borrow = stream_fault.is_none() && has_default(stream.object());
        // A further borrow is kept if it has a dependency, and may be kept otherwise, so the counts would be unknown.
        if is_borrow && fault.is_none() && has_default(object) {
            return;
        }
        let status = match pointer {
            Some((pointer, _)) => cukeep_use_on(pointer, on),
            None => cukeep_buffer_use_on(cukeep_buffer { id }, on),
        };
        let faults = [fault, stream_fault, self.cycle(object, stream.object())];
        if self.expect(("use on", object, stream), done(status), &faults).is_some() {
            let buffer = &mut self.model.objects[object.unwrap()];
            buffer.fixed.extend(stream.object());
            buffer.has_default_stream |= is_borrow || stream.id == 0;
        }
    }

    fn enqueue(&mut self) {
        let ((stream, first), (runtime, second)) = (self.optional(Kind::Stream), self.optional(Kind::Runtime));
        let (on, within) = (cukeep_stream { id: stream.id }, cukeep_runtime { id: runtime.id });
        // SAFETY: the function ignores its argument.
        let status = unsafe { cukeep_stream_enqueue(on, within, Some(foreign::enqueued), null_mut()) };
        let faults = [first, second, (stream.id == 0).then_some(CUKEEP_ERROR_INVALID_ARGUMENT)];
        let is_accepted = self.expect_room(("enqueue", stream, runtime), 1, done(status), &faults).is_some();
        if is_accepted {
            self.expect("synchronize", done(cukeep_stream_synchronize(on)), &[]);
        }
        self.check();
        assert_eq!(std::mem::take(&mut self.enqueued_runs), usize::from(is_accepted));
    }

    fn end_holds(&mut self) {
        for argument in self.live_ids() {
            if self.kind(argument) == Some(Kind::Hold) {
                let form = self.input.below(3);
                self.destroy(argument, form);
            }
        }
    }

    fn toggle_hold(&mut self) {
        if self.model.holds > 0 && !self.input.one_in(4) {
            return self.end_holds();
        }
        // The model has no queue, so it cannot tell what a hold catches there.
        self.flush();
        let id = self.expect_room("hold", 1, get!(cukeep_hold_create()), &[]);
        self.create(id, Kind::Hold, &[]);
    }

    fn shut_down(&mut self) {
        let ((runtime, fault), release) = (self.required(Kind::Runtime), !self.input.one_in(2));
        if runtime.id == 0 {
            return;
        }
        // A release that is queued would race with it. Under a hold none runs, so that case is certain.
        self.flush();
        let is_busy = release && self.model.holds > 0 && fault.is_none();
        let expected =
            fault.filter(|&fault| fault != CUKEEP_ERROR_RUNTIME_DOWN).or(is_busy.then_some(CUKEEP_ERROR_BUSY));
        let status = cukeep_runtime_shutdown(cukeep_runtime { id: runtime.id }, release.into());
        self.expect(("shutdown", runtime, release), done(status), &[expected]);
        if fault.is_none() {
            self.follow_shutdown(runtime.object(), release && !is_busy);
        }
        // So that it can be repeated, a shutdown that fails keeps every runtime that it took.
        if is_busy {
            self.model.abandon(&self.model.family(runtime.object().unwrap()));
        }
    }

    fn follow_shutdown(&mut self, root: Option<usize>, release: bool) {
        // A release gives memory back to the allocators that it takes, up to the moment at which it returns.
        foreign::forget_calls(|call| release && matches!(call, Call::Allocator(_)));
        let taken = self.model.shut_down(root, release);
        self.is_quiet = false;
        self.check();
        self.check_destructors_ran(&taken, "a shutdown returned early");
    }
}
