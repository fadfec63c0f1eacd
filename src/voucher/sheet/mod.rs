//! A catalogue as a spreadsheet: `table` turns a file into cells, `columns` and `cells` those into terms,
//! and `import` those into vouchers. `export` goes the other way.

mod cells;
mod columns;
pub mod export;
mod import;
mod rows;
mod table;

pub use self::import::{Import, Imported, import};
pub use self::table::MAX_FILE_BYTES;
