fn main() {
    // `sqlx::migrate!` notices a changed file, but not a new one.
    println!("cargo:rerun-if-changed=migrations");
}
