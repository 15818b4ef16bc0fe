//! The manual's first page runs as printed, and its pages link to what exists.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::Sandbox;
use crate::support::sshd::Sshd;

fn checkout() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

#[test]
fn getting_started_runs_as_printed() {
    let sandbox = Sandbox::new();
    let server = Sshd::start(&sandbox);
    let page = fs::read_to_string(checkout().join("docs/getting-started.md")).unwrap();
    let blocks: String = page.split("```sh\n").skip(1).map(|block| block.split_once("```").unwrap().0).collect();
    let script = blocks.replace("--target-system ssh:mic0", &server.args());
    let output = sandbox.sh(&format!("prof() {{ \"$PROF\" \"$@\"; }}\n{script}"));
    assert_eq!(output.matches("20000100000\n").count(), 3, "{output}");
    assert!(output.contains("sscanf") && output.contains("faster"), "{output}");
}

#[test]
fn every_link_leads_somewhere() {
    let pages = fs::read_dir(checkout().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages: Vec<PathBuf> = pages.chain([checkout().join("README.md")]).collect();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let prose: String = fs::read_to_string(page).unwrap().split('`').step_by(2).collect();
        for link in prose.split("](").skip(1) {
            let link = link.split_once(')').unwrap().0;
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let text = fs::read(&target).unwrap_or_else(|_| panic!("{page:?} links to {link}"));
            let is_anchor = |heading: &str| {
                let kept = heading.replace(|it: char| !it.is_alphanumeric() && !" -".contains(it), "");
                heading.starts_with('#') && kept.trim().to_lowercase().replace(' ', "-") == anchor
            };
            assert!(anchor.is_empty() || String::from_utf8_lossy(&text).lines().any(is_anchor), "{page:?}: {link}");
        }
    }
}
