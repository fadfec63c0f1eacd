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

/// A statement over many rows at once, with a name, a type and a value for each of their columns.
///
/// In its text, `{ROWS}` is those rows as the table `given`, `{COLUMNS}` is their names, and `$1` is the
/// first column as an array.
macro_rules! rows {
    (
        $query:path, $text:literal,
        $row:pat in $rows:expr => { $($name:ident: $type:ident = $value:expr,)+ }
    ) => {{
        const COLUMNS: &str = const_format::str_splice!(concat!($(", ", stringify!($name)),+), ..2, "").output;
        const ARRAYS: &str = rows!(@arrays "" [1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20] $($type)+);
        const ROWS: &str = const_format::formatcp!("unnest({ARRAYS}) AS given ({COLUMNS})");
        $query($crate::infra::sql!($text))
            $(.bind(Vec::from_iter($rows.iter().map(#[allow(unused_variables)] |$row| $value))))+
    }};
    (@arrays $comma:literal [$number:literal $($numbers:literal)*] $type:ident $($types:ident)*) => {
        concat!($comma, "$", $number, "::", stringify!($type), "[]", rows!(@arrays ", " [$($numbers)*] $($types)*))
    };
    (@arrays $comma:literal $unused:tt) => { "" };
}
pub(crate) use rows;

#[cfg(feature = "tools")]
pub struct Statement(pub &'static str);

#[cfg(feature = "tools")]
inventory::collect!(Statement);
