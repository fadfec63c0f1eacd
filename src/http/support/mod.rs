//! What all routes share: reading requests, limits, caching, problems and the OpenAPI document.

pub mod cached;
pub mod csv;
pub mod limits;
pub mod openapi;
mod order;
pub mod path;
pub mod problem;
pub mod request;
pub mod user_list;
