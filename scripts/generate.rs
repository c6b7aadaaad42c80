//! Writes the C header and the Cython, cffi and ctypes declarations from `src/ffi`. With `--check`, fails if a
//! committed file differs instead.

use std::path::Path;
use std::process::ExitCode;
use std::{env, fs};

use cbindgen::{Config, Language};

const NOTICE: &str = "Generated from src/ffi by `cargo run --example generate`. cukeep.h is the reference.";

fn generate(root: &Path, adjust: impl FnOnce(&mut Config)) -> String {
    let mut config = Config::from_file(root.join("cbindgen.toml")).expect("cbindgen.toml is valid");
    adjust(&mut config);
    let builder = cbindgen::Builder::new().with_config(config).with_src(root.join("src/ffi/mod.rs"));
    let mut text = Vec::new();
    builder.generate().expect("src/ffi parses").write(&mut text);
    String::from_utf8(text).expect("the declarations are UTF-8")
}

fn header(root: &Path) -> String {
    let text = tidy_comments(&generate(root, |_| ()));
    let bracket = |line: &str| match line.split_once(" -").filter(|_| line.starts_with("#define ")) {
        Some((start, number)) => format!("{start} (-{number})\n"),
        None => format!("{line}\n"),
    };
    statuses_and_ids_first(&text).lines().map(bracket).collect()
}

/// Declarations alone, without comments or blank lines.
fn bare(root: &Path, language: Language) -> String {
    let text = generate(root, |config| {
        (config.language, config.documentation, config.cpp_compat) = (language, false, false);
        (config.header, config.include_guard, config.sys_includes) = (None, None, Vec::new());
        config.cython.header = Some(r#""cukeep.h" nogil"#.into());
    });
    text.lines().filter(|line| !line.trim().is_empty()).map(|line| format!("{line}\n")).collect()
}

fn cython(root: &Path) -> String {
    let integers = "from libc.stdint cimport int32_t, int64_t, uint8_t, uint32_t, uint64_t";
    format!("# {NOTICE}\n\n{integers}\n\n{}", bare(root, Language::Cython))
}

fn cffi(root: &Path) -> String {
    format!("/* {NOTICE} */\n\n{}", bare(root, Language::C))
}

/// cbindgen has no ctypes, but its bare C is regular: constants, and then declarations that each end a line with `;`.
fn ctypes(root: &Path) -> String {
    let mut text = format!(
        "\"\"\"The C API for ctypes, ready declared, on the copy of the library that the package uses.\n\n\
         {NOTICE}\n\"\"\"\n\n# fmt: off\n# ruff: noqa: E501\n\nimport ctypes as _c\n\n\
         _library = _c.CDLL(\"libcukeep.so.1\")\n\n"
    );
    let mut declaration = String::new();
    for line in bare(root, Language::C).lines() {
        if let Some(constant) = line.strip_prefix("#define ") {
            text += &format!("{}\n", constant.replacen(' ', " = ", 1));
            continue;
        }
        declaration += line.trim();
        if line.ends_with(';') && declaration.contains('{') == declaration.contains('}') {
            text += &format!("\n{}\n", ctypes_declaration(std::mem::take(&mut declaration).trim_end_matches(';')));
        }
    }
    text
}

fn ctypes_declaration(declaration: &str) -> String {
    if let Some((fields, name)) = declaration.strip_prefix("typedef struct {").and_then(|rest| rest.split_once("} ")) {
        let fields = fields.split_terminator(';').map(ctypes_variable).map(|(name, ty)| format!("(\"{name}\", {ty}),"));
        return format!("class {name}(_c.Structure):\n    _fields_ = ({})", fields.collect::<Vec<_>>().join(" "));
    }
    if let Some(alias) = declaration.strip_prefix("typedef ") {
        let (name, ty) = ctypes_variable(alias);
        return format!("{name} = {ty}");
    }
    let (head, arguments) = declaration.strip_suffix(')').and_then(|rest| rest.split_once('(')).expect("a function");
    let mut depth = 0;
    let arguments = arguments.split(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    });
    let arguments: Vec<_> = arguments.filter(|&one| one != "void").map(|one| ctypes_variable(one).1).collect();
    let (name, result) = ctypes_variable(head);
    format!("{name} = _library.{name}\n{name}.argtypes = [{}]\n{name}.restype = {result}", arguments.join(", "))
}

/// The name and the type in `const char *path`, `char message[256]` or `void (*hook)(void *context)`.
fn ctypes_variable(variable: &str) -> (&str, String) {
    // A prototype would refuse None, and every function of a CDLL. c_void_p takes those, callbacks and addresses.
    if let Some((name, _)) = variable.split_once("(*").and_then(|(_, rest)| rest.split_once(')')) {
        return (name, "_c.c_void_p".into());
    }
    if let Some((element, length)) = variable.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
        let (name, ty) = ctypes_variable(element);
        return (name, format!("{ty} * {length}"));
    }
    let (base, name) = variable.trim().trim_start_matches("const ").split_once(' ').expect("a type and a name");
    let value = match base {
        "void" => "None".into(),
        "size_t" => "_c.c_size_t".into(),
        _ if base.starts_with("cukeep_") => base.into(),
        _ => format!("_c.c_{}", base.trim_end_matches("_t")),
    };
    let ty = name.matches('*').fold(value, |target: String, _| match target.as_str() {
        "None" => "_c.c_void_p".into(),
        "_c.c_char" => "_c.c_char_p".into(),
        _ => format!("_c.POINTER({target})"),
    });
    (name.trim_start_matches('*'), ty)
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
    let only_check = env::args().any(|argument| argument == "--check");
    let mut outcome = ExitCode::SUCCESS;
    for (file, text) in [
        ("include/cukeep.h", header(root)),
        ("python/cukeep/__init__.pxd", cython(root)),
        ("python/cukeep/cukeep.cdef", cffi(root)),
        ("python/cukeep/ctypes.py", ctypes(root)),
    ] {
        if fs::read_to_string(root.join(file)).is_ok_and(|committed| committed == text) {
            continue;
        }
        if only_check {
            eprintln!("{file} is out of date; run `cargo run --example generate`");
            outcome = ExitCode::FAILURE;
        } else {
            fs::write(root.join(file), text).expect("the file can be written");
        }
    }
    outcome
}
