//! Failures: a status, the vendor's own code, and words.

use std::borrow::Cow;
use std::fmt::{self, Write};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Stale,
    InvalidId,
    InvalidArgument,
    Exiting,
    Forked,
    RuntimeDown,
    /// `RuntimeDown` to the caller. Inside, it also says that the native object no longer exists.
    Reset,
    Unavailable,
    OutOfMemory,
    Vendor,
    Busy,
    Internal,
}

#[derive(Clone, Debug)]
pub struct Error {
    pub status: Status,
    /// The code that the driver, a library or a destructor returned, or 0.
    pub code: i32,
    pub message: Cow<'static, str>,
}

impl Error {
    pub const EXITING: Self = Self::new(Status::Exiting, "the process is exiting");

    pub const fn new(status: Status, message: &'static str) -> Self {
        Self { status, code: 0, message: Cow::Borrowed(message) }
    }

    /// Formats a message, as far as memory allows: running out of it must not abort the report.
    #[cold]
    pub fn format(status: Status, words: fmt::Arguments<'_>) -> Self {
        struct Fallible(String);
        impl Write for Fallible {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                self.0.try_reserve(text.len()).map_err(|_| fmt::Error)?;
                self.0.write_str(text)
            }
        }
        if let Some(message) = words.as_str() {
            return Self::new(status, message);
        }
        let mut text = Fallible(String::new());
        match text.write_fmt(words) {
            Ok(()) => Self { status, code: 0, message: Cow::Owned(text.0) },
            Err(fmt::Error) => Self::new(status, "there is no memory left to describe the failure"),
        }
    }

    pub fn with_code(self, code: i32) -> Self {
        Self { code, ..self }
    }

    /// Whether a closed gate refused the call.
    pub fn is_down(&self) -> bool {
        matches!(self.status, Status::Exiting | Status::RuntimeDown | Status::Reset)
    }
}

/// `error!(Busy, "waited {n} ms")` makes an [`Error`].
macro_rules! error {
    ($status:ident, $($words:tt)+) => {
        $crate::error::Error::format($crate::error::Status::$status, format_args!($($words)+))
    };
}

/// Returns an [`error!`] from the enclosing function.
macro_rules! refuse {
    ($($all:tt)+) => {
        return Err($crate::error::error!($($all)+))
    };
}

pub(crate) use {error, refuse};
