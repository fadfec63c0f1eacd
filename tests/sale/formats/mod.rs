//! What released versions stored and promised.

mod stored;
mod upgrade;
