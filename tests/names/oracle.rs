//! Lines and inlined frames all over real code, against LLVM's reading of the same DWARF.

use std::fs::{self, File};
use std::path::Path;
use std::sync::Arc;

use object::{Object, ObjectSection};
use prof::locate::SearchDirs;
use prof::result::ResultDir;
use prof::symbolize::Symbolizer;
use prof_protocol::{Analysis, Module, ModuleKind};
use serde_json::Value;

use crate::support::{Run, Sandbox};

const ADDRESSES: usize = 3000;

/// `files/module` has the code and `dwarf` its debug info.
fn assert_agrees(sandbox: &Sandbox, dwarf: &str) {
    let bytes = fs::read(sandbox.path("files/module")).unwrap();
    let text =
        object::File::parse(&*bytes).unwrap().section_by_name(".text").map(|it| (it.address(), it.size())).unwrap();
    let addresses: Vec<u64> = (text.0..text.0 + text.1).step_by((text.1 as usize).div_ceil(ADDRESSES)).collect();
    let (identity, arch) = (prof_elf::identity(&bytes), prof_elf::arch(&bytes).unwrap());
    let module = Module { kind: ModuleKind::Elf, path: "/module".into(), identity, arch, problem: None };
    let result = ResultDir::create(Some(&sandbox.path("r@@@")), Analysis::Hotspots, "oracle").unwrap();
    let search = Arc::new(SearchDirs::new(vec![sandbox.path("files")]).unwrap());
    let names = Symbolizer::new(&result, search).resolve(&module, &addresses);

    let list =
        sandbox.write("addresses", addresses.iter().map(|address| format!("{address:#x}\n")).collect::<String>());
    let mut llvm = sandbox.command("llvm-symbolizer");
    let answers = llvm.args(["--output-style=JSON", "--obj", dwarf]).stdin(File::open(list).unwrap()).succeeds().stdout;
    let file_name = |path: &str| Path::new(path).file_name().unwrap_or_default().to_str().unwrap().to_owned();
    let (mut inlined, mut differences) = (0, Vec::new());
    for (answer, place) in answers.lines().zip(&names.places) {
        let answer: Value = serde_json::from_str(answer).unwrap();
        let frames = answer["Symbol"].as_array().unwrap().iter().rev();
        let known = |line: u64, file: &str| (line > 0).then(|| (file_name(file), line));
        let expected: Vec<_> =
            frames.map(|it| known(it["Line"].as_u64().unwrap(), it["FileName"].as_str().unwrap())).collect();
        let actual = place.frames.iter().map(|it| known(it.line?.into(), &names.files[it.file? as usize].path));
        let actual: Vec<_> = actual.collect();
        inlined += usize::from(actual.len() > 1);
        if actual != expected {
            differences.push(format!("{}: {actual:?}, not {expected:?}", answer["Address"]));
        }
    }
    assert_eq!(answers.lines().count(), addresses.len());
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(10)].join("\n")
    );
    assert!(inlined > addresses.len() / 10);
    let is_mangled = |name: &&String| name.starts_with("_Z");
    assert_eq!(names.functions.iter().find(is_mangled), None);
}

#[test]
fn the_c_library() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"mkdir files; cp "$(gcc -print-file-name=libc.so.6)" files/module
        id=$(readelf -n files/module | sed -n 's|.*Build ID: \(..\)|\1/|p')
        objcopy --decompress-debug-sections /usr/lib/debug/.build-id/$id.debug files/module.debug"#);
    assert_agrees(&sandbox, "files/module.debug");
}

#[test]
fn templates_from_both_compilers() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "words.cpp",
        "#include <algorithm>\n#include <map>\n#include <string>\n#include <vector>
        int main(int count, char **words) {
            std::vector<std::string> all(words, words + count);
            std::stable_sort(all.begin(), all.end(), [](auto &a, auto &b) { return a.size() < b.size(); });
            std::map<std::string, std::vector<int>> places;
            for (auto &word : all) places[word].push_back(count--);
            return places.size();
        }",
    );
    for compiler in ["g++", "clang++"] {
        sandbox.sh(&format!("mkdir -p files; {compiler} -O2 -g words.cpp -o files/module"));
        assert_agrees(&sandbox, "files/module");
    }
}
