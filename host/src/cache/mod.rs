//! Where modules and debug files are kept: in the result, and in the user's cache.

mod store;
mod unpack;
mod user;

pub use store::{Held, Store, file_name};
pub use unpack::{plausible_size, unpack};
pub use user::{Entry, LIMIT_VARIABLE, UserCache};
