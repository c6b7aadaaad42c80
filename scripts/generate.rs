//! Writes the C header and the Cython, cffi, ctypes and Rust declarations from `src/ffi`. With `--check`, fails if a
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

fn read(root: &Path, file: &str) -> String {
    fs::read_to_string(root.join(file)).unwrap_or_else(|error| panic!("{file}: {error}"))
}

fn header(root: &Path) -> String {
    let text = generate(root, |_| ());
    let bracket = |line: &str| match line.split_once(" -").filter(|_| line.starts_with("#define ")) {
        Some((start, number)) => format!("{start} (-{number})\n"),
        None => format!("{line}\n"),
    };
    let sections: String = in_sections(root, &tidy_comments(&text)).lines().map(bracket).collect();
    let quote = |line| format!(" *     {line}").trim_end().to_owned() + "\n";
    let program: String = read(root, "examples/c/first.c").lines().map(quote).collect();
    read(root, "src/ffi/cukeep.h.in").replace("@FIRST_PROGRAM@\n", &program).replace("@SECTIONS@\n", &sections)
}

/// Declarations alone, without comments or blank lines.
fn bare(root: &Path, language: Language) -> String {
    let text = generate(root, |config| {
        (config.language, config.documentation) = (language, false);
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

/// cbindgen has no ctypes and no Rust, but its bare C is regular: constants, and then declarations that each end a line
/// with `;`. This puts each on one line, without the `;`.
fn statements(root: &Path) -> Vec<String> {
    let (mut statements, mut statement) = (Vec::new(), String::new());
    for line in bare(root, Language::C).lines() {
        statement += line.trim();
        if line.starts_with("#define ") || (line.ends_with(';') && statement.contains('{') == statement.contains('}')) {
            statements.push(std::mem::take(&mut statement).trim_end_matches(';').into());
        }
    }
    statements
}

/// The fields and the name in `typedef struct {uint64_t id;} cukeep_hold`.
fn structure(statement: &str) -> Option<(impl Iterator<Item = &str>, &str)> {
    let (fields, name) = statement.strip_prefix("typedef struct {")?.split_once("} ")?;
    Some((fields.split_terminator(';'), name))
}

/// What precedes the parameters in `void *f(int a, void (*b)(int c, int d))`, and each of them.
fn function(declaration: &str) -> (&str, impl Iterator<Item = &str>) {
    let (head, parameters) = declaration.strip_suffix(')').and_then(|rest| rest.split_once('(')).expect("a function");
    let mut depth = 0;
    let parameters = parameters.split(move |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    });
    (head, parameters.filter(|&one| one != "void"))
}

fn ctypes(root: &Path) -> String {
    let mut text = format!(
        "\"\"\"The C API for ctypes, ready declared, on the copy of the library that the package uses.\n\n\
         {NOTICE}\n\"\"\"\n\n# fmt: off\n# ruff: noqa: E501\n\nimport ctypes as _c\n\n\
         _library = _c.CDLL(\"libcukeep.so.1\")\n\n"
    );
    for statement in statements(root) {
        text += &match statement.strip_prefix("#define ") {
            Some(constant) => format!("{}\n", constant.replacen(' ', " = ", 1)),
            None => format!("\n{}\n", ctypes_declaration(&statement)),
        };
    }
    text
}

fn ctypes_declaration(declaration: &str) -> String {
    if let Some((fields, name)) = structure(declaration) {
        let fields = fields.map(ctypes_variable).map(|(name, ty)| format!("(\"{name}\", {ty}),"));
        return format!("class {name}(_c.Structure):\n    _fields_ = ({})", fields.collect::<Vec<_>>().join(" "));
    }
    if let Some(alias) = declaration.strip_prefix("typedef ") {
        let (name, ty) = ctypes_variable(alias);
        return format!("{name} = {ty}");
    }
    let (head, parameters) = function(declaration);
    let arguments: Vec<_> = parameters.map(|one| ctypes_variable(one).1).collect();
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

fn rust(root: &Path) -> String {
    let mut text = format!(
        "//! The C API, as `cukeep.h` declares and documents it.\n\n// {NOTICE}\n\n\
         #![allow(missing_docs, non_camel_case_types)]\n\nuse std::ffi::{{c_char, c_void}};\n\n"
    );
    // C's constants have no types, but Cython's do: `const int32_t CUKEEP_HOST # = -1`.
    for line in bare(root, Language::Cython).lines() {
        if let Some((variable, value)) = line.split_once(" # = ") {
            text += &format!("pub const {} = {value};\n", rust_binding(variable));
        }
    }
    let mut functions = String::new();
    for statement in statements(root).iter().filter(|statement| !statement.starts_with("#define ")) {
        if let Some((fields, name)) = structure(statement) {
            let fields: String = fields.map(|field| format!("    pub {},\n", rust_binding(field))).collect();
            text += &format!("\n#[repr(C)]\n#[derive(Clone, Copy, Debug)]\npub struct {name} {{\n{fields}}}\n");
        } else if let Some(alias) = statement.strip_prefix("typedef ") {
            let (name, ty) = rust_variable(alias);
            text += &format!("\npub type {name} = {ty};\n");
        } else {
            let (name, signature) = rust_function(statement);
            functions += &format!("    pub fn {name}{signature};\n");
        }
    }
    format!("{text}\nunsafe extern \"C\" {{\n{functions}}}\n")
}

/// A function's name, and what follows that in Rust.
fn rust_function(declaration: &str) -> (String, String) {
    let (head, parameters) = function(declaration);
    let (name, result) = rust_variable(head);
    let result = if result == "c_void" { String::new() } else { format!(" -> {result}") };
    (name, format!("({}){result}", parameters.map(rust_binding).collect::<Vec<_>>().join(", ")))
}

fn rust_binding(variable: &str) -> String {
    let (name, ty) = rust_variable(variable);
    format!("{name}: {ty}")
}

/// As `ctypes_variable`, for Rust.
fn rust_variable(variable: &str) -> (String, String) {
    if let Some((result, rest)) = variable.split_once("(*") {
        let (name, signature) = rust_function(&format!("{result}{}", rest.replacen(')', "", 1)));
        return (name, format!("Option<unsafe extern \"C\" fn{signature}>"));
    }
    if let Some((element, length)) = variable.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
        let (name, ty) = rust_variable(element);
        return (name, format!("[{ty}; {length}]"));
    }
    let (base, name) = variable.trim().trim_start_matches("const ").split_once(' ').expect("a type and a name");
    let value = match base {
        "void" | "char" => format!("c_{base}"),
        "float" => "f32".into(),
        "size_t" => "usize".into(),
        _ if base.starts_with("cukeep_") => base.into(),
        _ => base.trim_end_matches("_t").replace("uint", "u").replace("int", "i"),
    };
    let mut pointers = vec!["*mut "; name.matches('*').count()];
    if let Some(innermost) = pointers.last_mut().filter(|_| variable.trim().starts_with("const ")) {
        *innermost = "*const ";
    }
    (name.trim_start_matches('*').into(), pointers.concat() + &value)
}

/// cbindgen orders declarations by their kind. This gives each public module of `src/ffi` a section instead, with the
/// first sentence of the module's comment as its title, and its declarations in the order of the source.
fn in_sections(root: &Path, text: &str) -> String {
    let mut blocks: Vec<_> = text.trim().split("\n\n").collect();
    let mut sections = String::new();
    for module in read(root, "src/ffi/mod.rs").lines().filter_map(|line| line.strip_prefix("pub mod ")) {
        let source = read(root, &format!("src/ffi/{}.rs", module.trim_end_matches(';')));
        let (title, _) = source.trim_start_matches("//! ").split_once('.').expect("the module has a comment");
        sections += &format!("/* {:=<114} */\n\n", format!("==== {title} "));
        for name in source.lines().filter(|line| line.starts_with("pub ")).filter_map(exported_name) {
            let position = blocks.iter().position(|block| declares(block, name));
            sections += &format!("{}\n\n", blocks.remove(position.unwrap_or_else(|| panic!("{name} is unused"))));
        }
    }
    assert!(blocks.is_empty(), "these are in no public module of src/ffi: {blocks:?}");
    sections
}

fn exported_name(line: &str) -> Option<&str> {
    let mut words = line.split(|character: char| !character.is_alphanumeric() && character != '_');
    words.find(|word| word.to_lowercase().starts_with("cukeep_"))
}

fn declares(block: &str, name: &str) -> bool {
    let code = block.strip_prefix("/*").and_then(|rest| rest.split_once("*/")).map_or(block, |(_, code)| code);
    let marks = [format!("#define {name} "), format!("{name}("), format!("(*{name})")];
    code.ends_with(&format!(" {name};")) || marks.iter().any(|mark| code.contains(mark))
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
        ("rust/src/sys.rs", rust(root)),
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
