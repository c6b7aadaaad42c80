//! Labels, snapshots and reports, none of which may change what becomes of an object.

use std::ffi::{CStr, CString, c_char};

use crate::api::*;
use crate::get;
use crate::reference::{Fate, Kind};
use crate::session::{Argument, Names, Session};

/// Makes a call that writes as `snprintf` does. Gives the whole text's length, and as much of it as a label has.
fn text(call: impl FnOnce(*mut c_char, usize, *mut usize) -> cukeep_status) -> Result<(u64, CString), cukeep_status> {
    let mut buffer = [0xa5_u8; 16];
    let length = output(|length| call(buffer.as_mut_ptr().cast(), buffer.len(), length))?;
    Ok((length, CStr::from_bytes_until_nul(&buffer).expect("the text has no terminator").into()))
}

impl Session<'_> {
    pub fn diagnose(&mut self) {
        match self.input.below(8) {
            0 | 1 => self.set_label(),
            2 => self.get_label(),
            3 => self.first_id(),
            4 => self.why_alive(),
            5 => self.describe_leaks(),
            6 => self.snapshot(),
            _ => {
                let flags = if self.input.one_in(4) { CUKEEP_DIAGNOSTICS_ORIGINS } else { 0 };
                self.expect(("diagnostics", flags), done(cukeep_set_diagnostics(flags)), &[]);
                assert_eq!(cukeep_get_diagnostics(), flags);
            }
        }
    }

    fn set_label(&mut self) {
        let (argument, fault) = self.required(None);
        let (label, is_origin) = (self.input.pick(&[c"", c"one", c"another"]).unwrap(), self.input.one_in(4));
        // SAFETY: the text is a literal.
        let status =
            unsafe { (if is_origin { cukeep_set_origin } else { cukeep_set_label })(argument.id, label.as_ptr()) };
        if self.expect(("set label", is_origin, argument), done(status), &[fault]).is_some() && !is_origin {
            self.model.objects[argument.object().unwrap()].label = label;
        }
    }

    fn get_label(&mut self) {
        let (argument, fault) = self.required(None);
        // SAFETY: `text` gives a buffer, its size and a local.
        let result = text(|text, capacity, length| unsafe { cukeep_get_label(argument.id, text, capacity, length) });
        if let Some(found) = self.expect(("get label", argument), result, &[fault]) {
            let label = self.model.objects[argument.object().unwrap()].label;
            assert_eq!(found, (label.count_bytes() as u64, label.into()));
        }
    }

    fn first_id(&mut self) {
        let (argument, fault) = self.required(None);
        let result = get!(cukeep_get_first_id(argument.id));
        let fault = fault.filter(|&fault| fault != CUKEEP_ERROR_RUNTIME_DOWN);
        if let Some(id) = self.expect(("first id", argument), result, &[fault]) {
            // That of the device's runtime is the library's own.
            assert_eq!(id, *self.model.objects[argument.object().unwrap()].first_id.get_or_insert(id));
        }
    }

    fn why_alive(&mut self) {
        let (argument, fault) = self.required(None);
        // SAFETY: as above.
        let result = text(|text, capacity, length| unsafe { cukeep_why_alive(argument.id, text, capacity, length) });
        // It also explains some ids that cannot be used.
        let fault =
            fault.filter(|&fault| result.is_err() || !matches!(fault, CUKEEP_ERROR_STALE | CUKEEP_ERROR_RUNTIME_DOWN));
        if let Some((length, _)) = self.expect(("why alive", argument), result, &[fault]) {
            assert!(length > 0);
        }
    }

    fn describe_leaks(&mut self) {
        let since = cukeep_handle { id: 0 };
        // SAFETY: as above.
        let result = text(|text, capacity, length| unsafe { cukeep_describe_leaks(since, text, capacity, length) });
        let (length, _) = self.expect("leaks", result, &[]).unwrap();
        let is_leak = |id: &Argument| self.fault(*id, None).is_none() && self.kind(*id) != Some(Kind::Runtime);
        assert!(length > 0 || !self.live_ids().iter().any(is_leak), "a leak was not reported");
        let may_leak = self.model.holds > 0 || self.model.count(|object| object.fate != Fate::Released) > 0;
        assert!(length == 0 || may_leak, "a leak was reported, and there is no object");
    }

    fn snapshot(&mut self) {
        let id = self.expect_room("snapshot", 1, get!(cukeep_snapshot_create()), &[]);
        if let Some((id, object)) = id.zip(self.create(id, Kind::Handle, &[])) {
            self.model.objects[object].is_counted = false;
            self.destroy(Argument { id, names: Names::Object(object) }, 0);
        }
    }
}
