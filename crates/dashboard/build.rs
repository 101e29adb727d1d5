//! Makes one document of the page and its files, so that it needs one request and one set of credentials.

use std::path::Path;
use std::{env, fs};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=page");
    let mut page = fs::read_to_string("page/index.html")?;
    for file in fs::read_dir("page")? {
        let (file, name) =
            file.map(|it| (it.path(), it.file_name().to_string_lossy().into_owned()))?;
        let inline = |tag| {
            fs::read_to_string(&file).map(|it| format!("<{tag} nonce=\"%NONCE%\">\n{it}</{tag}>"))
        };
        page = page
            .replace(&format!("<script src=\"{name}\"></script>"), &inline("script")?)
            .replace(&format!("<link rel=\"stylesheet\" href=\"{name}\">"), &inline("style")?);
    }
    fs::write(Path::new(&env::var_os("OUT_DIR").unwrap_or_default()).join("page.html"), page)
}
