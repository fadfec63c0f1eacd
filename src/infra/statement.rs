//! SQL text. A test prepares every statement against the schema.

/// A statement, in which `{NAME}` stands for a constant such as a list of columns.
///
/// Statements name their columns. With `*`, a migration that adds one would break those that
/// running instances have prepared.
macro_rules! sql {
    ($text:literal) => {{
        const TEXT: &str = const_format::formatcp!($text);
        #[cfg(feature = "tools")]
        inventory::submit!($crate::infra::statement::Statement(TEXT));
        TEXT
    }};
}
pub(crate) use sql;

#[cfg(feature = "tools")]
pub struct Statement(pub &'static str);

#[cfg(feature = "tools")]
inventory::collect!(Statement);
