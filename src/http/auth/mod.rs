//! Credentials: buyers' tokens, operators' keys, and the console's sign-in.

pub mod access;
pub mod keyring;
pub mod session;
