//! The console, in a real browser.

mod console;
mod journey;
