//! Writes `include/cukeep.h` from `src/ffi`. With `--check`, fails if the committed file differs instead.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

fn header(root: &Path) -> String {
    let config = cbindgen::Config::from_file(root.join("cbindgen.toml")).expect("cbindgen.toml is valid");
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/ffi/mod.rs"));
    let mut text = Vec::new();
    builder.generate().expect("src/ffi parses").write(&mut text);
    let text = tidy_comments(&String::from_utf8(text).expect("the header is UTF-8"));
    statuses_and_ids_first(&text).replace("#define CUKEEP_HOST -1", "#define CUKEEP_HOST (-1)")
}

/// cbindgen orders types by first use, and separates the statuses from the other constants.
fn statuses_and_ids_first(text: &str) -> String {
    let mut blocks: Vec<_> = text.split("\n\n").collect();
    let first = blocks.iter().position(|block| block.contains("#include")).expect("the header has includes") + 1;
    blocks[first..].sort_by_key(|block| {
        let marks = ["int32_t cukeep_status;", "#define CUKEEP_OK", "#define CUKEEP_ERROR", "{\n    uint64_t id;"];
        marks.iter().position(|mark| block.contains(mark)).unwrap_or(marks.len())
    });
    blocks.join("\n\n")
}

/// cbindgen gives a comment's opener and closer a line each, which would double the header's length.
fn tidy_comments(text: &str) -> String {
    let mut tidy = String::new();
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        let Some(indent) = line.strip_suffix("/*").filter(|indent| indent.trim().is_empty()) else {
            tidy += &format!("{line}\n");
            continue;
        };
        let body: Vec<_> = lines.by_ref().map(str::trim).take_while(|&line| line != "*/").collect();
        let body = body.join(&format!("\n{indent} * ")).replace("* \n", "*\n");
        tidy += &format!("{indent}/* {body} */\n");
    }
    tidy
}

fn main() -> ExitCode {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (path, text) = (root.join("include/cukeep.h"), header(root));
    if !env::args().any(|argument| argument == "--check") {
        fs::write(&path, text).expect("the header can be written");
    } else if fs::read_to_string(&path).ok() != Some(text) {
        eprintln!("{} is out of date; run `cargo run --example generate`", path.display());
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}
