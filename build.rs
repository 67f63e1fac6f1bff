fn main() {
    // include_dir cannot tell cargo that a file was added or removed.
    println!("cargo::rerun-if-changed=manifests");
}
