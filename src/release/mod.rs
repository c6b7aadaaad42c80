//! When, and on which thread, an object that has lost its last reference is released.
//!
//! ```text
//! destroy, drop --> pending list --> attempt                 on the calling thread, if the policy allows
//!                        |              | too early
//!                        v              v
//!                      inbox -------> queue --> worker --> attempt      on a helper, or in a poll, flush or drain
//! ```

mod abandon;
mod attempt;
mod backlog;
mod callback;
mod destroy;
mod end;
mod flush;
pub mod helpers;
pub mod hold;
mod inbox;
pub mod interpreter;
mod owned_id;
mod pending;
mod place;
mod queue;
mod ready;
pub mod revoke;
mod thread;
mod worker;

pub use attempt::disown;
pub use backlog::{list_queued, this_thread};
pub use callback::Callback;
pub use destroy::{clone, destroy, destroy_later, drop_inline, is_inline, record_ending};
pub use end::prepare;
pub use flush::{drain, flush, last_ticket, poll, release_handles};
pub use owned_id::OwnedId;
pub use pending::{queue_pending, run_pending};
pub use thread::{Thread, Watch};
