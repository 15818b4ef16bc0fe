//! Who gets an answer, and how the user gets there.

use std::fs;
use std::net::TcpListener;

use serde_json::json;

use super::{Viewer, phases, view};
use crate::support::{Run, Sandbox, wait_until};

fn with_result() -> Sandbox {
    let sandbox = Sandbox::new();
    phases().save(&sandbox, "r");
    sandbox
}

#[test]
fn only_the_token_at_a_loopback_name_gets_an_answer() {
    let sandbox = with_result();
    let (viewer, other) = (Viewer::start(&sandbox), Viewer::start(&sandbox));
    let page = viewer.get(&viewer.root);
    assert_eq!(page.status, 200);
    assert!(page.head.contains("Content-Security-Policy: default-src 'none'; script-src 'self';"), "{}", page.head);
    assert!(page.head.contains("Referrer-Policy: no-referrer") && !page.head.contains("unsafe-"));
    assert!(viewer.get(viewer.root.trim_end_matches('/')).head.contains(&format!("Location: {}", viewer.root)));

    for path in ["/", "/main.js", "//", &other.root, &viewer.root[..20]] {
        let reply = viewer.get(path);
        assert_eq!(reply.status, 403, "{path}");
        assert!(!(reply.head + &reply.body).contains(&viewer.root));
    }
    assert_eq!(viewer.request("POST", "/api/overview", "127.0.0.1", "{}").status, 403);
    assert_eq!(viewer.get(&format!("{}../Cargo.toml", viewer.root)).status, 404);
    for (host, status) in
        [("LocalHost:9000", 200), ("[::1]:9000", 200), ("other.test", 403), ("localhost.other.test:80", 403), ("", 403)]
    {
        assert_eq!(viewer.request("GET", &viewer.root, host, "").status, status, "{host}");
    }
    let listening = format!("{:08X}:{:04X} 00000000:0000 0A", u32::from_ne_bytes([127, 0, 0, 1]), viewer.port);
    wait_until("it listens on loopback", || fs::read_to_string("/proc/net/tcp").unwrap().contains(&listening));
}

#[test]
fn the_browsers_command_line_is_of_use_to_no_other_user() {
    let sandbox = with_result();
    let browser = sandbox.script("browser", r#"echo "$2" >draft; mv draft "$1""#);
    for (mut command, status) in [(view(&sandbox, ""), 303), (sandbox.prof_unprivileged("view -r r"), 403)] {
        sandbox.sh("chmod -R a+rX r; rm -f opened");
        let viewer = Viewer::of(&sandbox, command.env("BROWSER", format!("missing:{} opened", browser.display())));
        wait_until("the browser starts", || sandbox.path("opened").exists());
        let opened = fs::read_to_string(sandbox.path("opened")).unwrap();
        assert!(!opened.contains(&viewer.root));
        let reply = viewer.get(opened.trim().strip_prefix(&format!("http://127.0.0.1:{}", viewer.port)).unwrap());
        assert_eq!((reply.status, reply.head.contains(&viewer.root)), (status, status == 303));
    }
}

#[test]
fn under_ssh_it_says_how_to_forward_the_port() {
    let sandbox = with_result();
    let mut command = view(&sandbox, "");
    let viewer = Viewer::of(&sandbox, command.env("SSH_CONNECTION", "127.0.0.1 5 127.0.0.1 22").env("USER", "me"));
    viewer.get("/");
    let said = fs::read_to_string(sandbox.path("view.err")).unwrap();
    assert!(said.contains(&format!("ssh -N -L {0}:127.0.0.1:{0} ", viewer.port)) && said.contains("me@"), "{said}");
}

#[test]
fn mistakes_are_explained() {
    let sandbox = with_result();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    view(&sandbox, &format!("--port {}", taken.local_addr().unwrap().port())).exits(125).says("another --port");
    view(&sandbox, "--source-search-dir nowhere").exits(125).says("nowhere is not a folder");

    let viewer = Viewer::start(&sandbox);
    for (topic, question, reason) in [
        ("search", json!({"text": "", "scope": {"filters": ["colour=red"]}}), "no key `colour`"),
        ("search", json!({"text": "", "scope": {"time": "2:1"}}), "FROM must be less"),
        ("search", json!({"text": "", "scope": {"metric": "wait"}}), "did not measure `wait`"),
        ("source", json!({"function": 99999}), "no function 99999"),
        ("timeline", json!({"scope": {}, "key": "module", "window": "", "buckets": 1}), "no lanes by module"),
    ] {
        let reply = viewer.post(topic, &question);
        assert!(reply.status == 400 && reply.body.contains(reason), "{question}: {}", reply.body);
    }
    // A bookmark of another result may name functions and times that this one lacks.
    let flame = json!({"scope": {}, "inverted": false, "zoom": [99999], "width": 0, "cells": 0});
    assert_eq!(viewer.ask("flame", flame)["zoom"], json!([]));
    viewer.ask("table", json!({"scope": {}, "limit": 9, "sort": "own", "open": [[99999, 1]]}));
    let late = viewer.ask("timeline", json!({"scope": {}, "key": "cpu", "window": "50:60", "buckets": 0}));
    assert_eq!(late["all"], json!([[]]));
}
