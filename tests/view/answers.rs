//! The figures behind the page, and how they are cut to a screen.

use prof_protocol::Rank;
use serde_json::{Value, json};

use super::{Viewer, job, phases};
use crate::support::Sandbox;
use crate::support::recording::{MS, Recording};

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn sum(list: &Value, pointer: &str) -> u64 {
    items(list).map(|item| item.pointer(pointer).unwrap().as_u64().unwrap()).sum()
}

fn flame(viewer: &Viewer, scope: &Value, inverted: bool, zoom: &Value, width: u32) -> Value {
    viewer.ask("flame", json!({"scope": scope, "inverted": inverted, "zoom": zoom, "width": width, "cells": 200}))
}

#[test]
fn all_views_agree_with_the_report() {
    let sandbox = Sandbox::new();
    phases().save(&sandbox, "r");
    let viewer = Viewer::start(&sandbox);
    for (scope, options, milliseconds) in [
        (json!({}), "", 1000),
        (json!({"filters": ["thread=worker"]}), "--filter thread=worker", 300),
        (json!({"filters": ["stack!=parse"], "time": "0.45:"}), "--filter stack!=parse --time-filter 0.45:", 350),
    ] {
        let report = sandbox.report(&format!("hotspots {options}"));
        let reported: f64 = items(&report).map(|row| row["self_s"].as_f64().unwrap()).sum();
        assert_eq!((reported * 1e3).round() as u64, milliseconds);
        for key in [None, Some("function"), Some("module"), Some("source-line"), Some("thread"), Some("cpu")] {
            let table = viewer.ask("table", json!({"scope": scope, "key": key, "limit": 99, "sort": "own"}));
            let column = if key.is_some() { "/own/amount" } else { "/total/amount" };
            assert_eq!([sum(&table["rows"], column), table["whole"].as_u64().unwrap()], [milliseconds * MS; 2]);
        }
        for inverted in [false, true] {
            assert_eq!(sum(&flame(&viewer, &scope, inverted, &json!([]), 1000)["boxes"], "/2"), milliseconds * MS);
        }
        let timeline = viewer.ask("timeline", json!({"scope": scope, "key": "thread", "window": "", "buckets": 77}));
        let unsampled = if options.is_empty() { 200 } else { 0 };
        assert_eq!(sum(&timeline["all"][0], ""), (milliseconds - unsampled) * MS);
        for lane in items(&timeline["lanes"]) {
            assert_eq!(sum(&lane["amounts"][0], ""), lane["totals"][0]);
        }
    }
}

#[test]
fn a_lane_keeps_only_itself_where_two_hosts_use_one_id() {
    let on_node = |index: u32| {
        let mut recording = Recording::of(&[("main;work", 10 + u64::from(index))]);
        recording.start.rank = Some(Rank { index, job_size: Some(2) });
        recording.start.target.hostname = format!("node{index}");
        recording
    };
    let sandbox = Sandbox::new();
    Recording::save_all(&[on_node(0), on_node(1)], &sandbox, "r");
    let viewer = Viewer::start(&sandbox);
    for key in ["thread", "process"] {
        let timeline = viewer.ask("timeline", json!({"scope": {}, "key": key, "window": "", "buckets": 1}));
        let kept = |lane: &Value| flame(&viewer, &json!({"filters": [lane["filter"]]}), false, &json!([]), 1000);
        let wholes: Vec<_> = items(&timeline["lanes"]).map(|lane| kept(lane)["whole"].clone()).collect();
        assert_eq!(wholes, [11 * MS, 10 * MS]);
    }
}

#[test]
fn a_wait_covers_the_time_that_it_lasted() {
    let sandbox = Sandbox::new();
    Recording::save_all(&job(), &sandbox, "r");
    let question = json!({"scope": {}, "key": "rank", "window": "0.1:0.5", "buckets": 4});
    let viewer = Viewer::start(&sandbox);
    let timeline = viewer.ask("timeline", question);
    assert_eq!(timeline["layers"], json!(["cpu", "blocked"]));
    assert_eq!(timeline["lanes"][0]["amounts"][1], json!([0, 100 * MS, 100 * MS, 100 * MS]));
    assert_eq!(timeline["lanes"][1]["amounts"], json!([vec![100 * MS; 4], vec![0; 4]]));
    let dragged = json!({"metric": "blocked", "time": "0.1:0.5"});
    assert_eq!(flame(&viewer, &dragged, false, &json!([]), 1000)["whole"], 300 * MS);
}

#[test]
fn what_the_screen_cannot_show_is_left_out_until_it_is_asked_for() {
    let sandbox = Sandbox::new();
    let mut recording = Recording::of(&[("main;hot", 5000), (&format!("main{}", ";deep".repeat(300)), 4600)]);
    for index in 0..400 {
        recording.thread.tid = 100 + index;
        recording.add(&format!("main;cold;leaf{index}"), 1);
    }
    recording.save(&sandbox, "r");
    let (viewer, all) = (Viewer::start(&sandbox), json!({}));
    let id = |name: &str| viewer.ask("search", json!({"scope": {}, "text": name}))["functions"][0].clone();
    let leaves = |it: &Value| items(&it["labels"]).filter(|it| it["name"].as_str().unwrap().contains("leaf")).count();

    let whole = flame(&viewer, &all, false, &json!([]), 1000);
    assert_eq!((leaves(&whole), &whole["goes_deeper"]), (0, &json!(true)));
    let cold = json!([whole["labels"][1]["function"], id("main"), id("cold")]);
    assert_eq!(leaves(&flame(&viewer, &all, false, &cold, 1000)), 400);
    // A search counts the boxes that are too narrow to be sent, and recursion once.
    assert_eq!(viewer.ask("search", json!({"scope": {}, "text": "LEAF"}))["total"]["samples"], 400);
    assert_eq!(viewer.ask("search", json!({"scope": {}, "text": "deep"}))["total"]["samples"], 4600);

    for (asked, left) in [(json!([]), 375), (json!([cold]), 125)] {
        let question = json!({"scope": {}, "limit": 9, "sort": "total", "open": [cold], "more": asked});
        assert_eq!(items(&viewer.ask("table", question)["rows"]).last(), Some(&json!({"depth": 3, "more": left})));
    }
    let timeline = viewer.ask("timeline", json!({"scope": {}, "key": "thread", "window": "", "buckets": 10}));
    assert_eq!((&timeline["lanes_left_out"], sum(&timeline["all"][0], "")), (&json!(101), 10_000 * MS));
}

#[test]
fn code_without_lines_gets_the_advice_that_fits() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"cc -O2 $SRC/jit.c -o jit; "$PROF" collect -- ./jit 0.2 remove"#);
    let viewer = Viewer::start(&sandbox);
    for (text, advice) in [("countdown (tier", "generated code"), ("main", "Build with -g")] {
        let found = viewer.ask("search", json!({"text": text, "scope": {}}));
        let warning = |function| viewer.ask("source", json!({"function": function}))["files"][0]["warning"].to_string();
        assert!(items(&found["functions"]).any(|function| warning(function).contains(advice)), "{text}: {found}");
    }
}
