//! The page, used as a person would use it. Starting Chromium is dear, so one test does much.

use prof_protocol::{Finding, Note};

use super::browser::Browser;
use super::{Viewer, job, phases};
use crate::support::recording::Recording;
use crate::support::{Run, Sandbox};

const UP: &str = "#bottom-up [role=rowgroup] .row";
const DOWN: &str = "#top-down [role=rowgroup] .row";

fn names(browser: &mut Browser, rows: &str) -> String {
    browser.texts(&format!("{rows} .name")).join(" ")
}

#[test]
fn a_known_profile_is_explored_with_mouse_and_keys() {
    let sandbox = Sandbox::new();
    phases().save(&sandbox, "r");
    let viewer = Viewer::start(&sandbox);
    let browser = &mut Browser::open(&sandbox, &viewer.address);
    for step in [summary, timeline, filters, flame_graph, trees, address_and_theme, narrow_window] {
        browser.load(&viewer.address);
        step(browser);
    }
    assert!(browser.requested.iter().all(|url| url.starts_with(&viewer.address)), "{:?}", browser.requested);

    drop(viewer);
    browser.press("2");
    browser.wait_for("document.querySelector('#error').textContent.includes('prof view has stopped')");
    browser.errors.retain(|error| !error.contains("net::ERR_"));
}

fn summary(browser: &mut Browser) {
    assert!(browser.text(".findings").contains("unsampled-time"));
    assert!(browser.text("#summary .facts").contains("CPU Time 1.000 s"));
    assert_eq!(browser.texts(".top-function .row")[0], "0.350 s 35.0% dot libapp.so");
    browser.screenshot("summary");
    browser.click(".top-function .row");
    assert_eq!(names(browser, UP), "dot work solve lex [unsampled] parse axpy main work solve");
}

fn timeline(browser: &mut Browser) {
    assert_eq!(browser.texts("#lanes .title"), ["app 10 0.500 s", "worker 11 0.300 s"]);
    assert_eq!(browser.text(".marks button, .pause"), "solving\npaused");
    browser.hover("#lanes svg", (0.25, 0.5));
    assert!(browser.text("#tip").ends_with("100.0% running"), "{}", browser.text("#tip"));

    browser.drag(".lane.all svg", 0.6, 0.35);
    assert_eq!(browser.text(".chip"), "time=0.35:0.6");
    assert_eq!(browser.texts(".top-function .row"), ["0.100 s 66.7% dot libapp.so", "0.050 s 33.3% parse libapp.so"]);
    browser.press("t ArrowRight +");
    assert_eq!(browser.text(".chip"), "time=0.4:0.65");
    assert_eq!(browser.texts(".axis span")[0], "0.40 s");
    browser.press("- Escape");
    assert_eq!(browser.text(".chip"), "");
    browser.click(".marks button");
    assert_eq!(names(browser, ".top-function"), "dot axpy");
}

fn filters(browser: &mut Browser) {
    browser.click("#lanes .lane:nth-child(2) .title");
    assert_eq!([browser.text(".chip"), browser.text("#lanes .off .name")], ["thread=11", "app"]);
    assert_eq!(names(browser, ".top-function"), "dot axpy");
    browser.click(".chip");
    browser.click("#pick-thread");
    browser.type_text("app");
    browser.click("#picker .row input");
    browser.screenshot("picker");
    assert_eq!(names(browser, ".top-function"), "lex parse dot");
    browser.press("Escape");
    browser.click("#pick-module");
    browser.click("#picker .row button");
    assert_eq!(browser.texts(".chip"), ["thread=10", "module!=libapp.so"]);
    assert!(browser.text(".top-function").starts_with("No sample passes"));
    browser.press("Escape r");
    assert_eq!(browser.text(".chip"), "");
}

fn flame_graph(browser: &mut Browser) {
    // Five levels: all, app, main, parse and lex.
    let parse = (0.35, 3.5 / 5.0);
    browser.press("2");
    browser.hover("canvas", parse);
    assert_eq!(browser.text("#tip"), "parse libapp.so 0.400 s (40.0%) · self 0.100 s (10.0%) · 400 samples");
    browser.screenshot("flame");
    browser.click_at("canvas", parse);
    assert_eq!(browser.text("#extent"), "0.400 s, 40.0% of 1.000 s");
    browser.hover("canvas", (0.7, 4.5 / 5.0));
    assert!(browser.text("#tip").starts_with("lex"));
    browser.press("Escape ArrowRight");
    assert_eq!([browser.text("#extent"), names(browser, "footer")], ["1.000 s", "solve"]);
    browser.press("ArrowUp Enter Backspace");
    assert_eq!(browser.text("#extent"), "0.800 s, 80.0% of 1.000 s");
    browser.press("/");
    browser.type_text("DOT");
    assert_eq!(browser.text("#matches"), "1 function matches: 0.350 s, 35.0%");
    browser.press("Enter Escape n f");
    assert_eq!([browser.text(".chip"), browser.text("#extent")], ["stack=dot", "0.350 s"]);
}

fn trees(browser: &mut Browser) {
    browser.press("3 ArrowDown ArrowRight");
    assert_eq!(browser.texts(UP)[..2], ["0.350 s 35.0% 0.350 s 35.0% dot libapp.so", "0.250 s 25.0% work libapp.so"]);
    browser.press("ArrowLeft");
    browser.click("#bottom-up .sort-total");
    assert!(names(browser, UP).starts_with("main parse dot"));
    browser.click("#bottom-up .sort-name");
    browser.click("#bottom-up .sort-name");
    assert_eq!(names(browser, UP), "work solve parse main lex dot axpy [unsampled]");
    browser.choose("Group by", "thread");
    assert_eq!(names(browser, UP), "worker app [unsampled]");

    browser.click("#tab-top-down");
    assert_eq!(names(browser, DOWN), "app [unsampled]");
    browser.press("h");
    assert_eq!(names(browser, DOWN), "app main parse lex solve work [unsampled]");
    assert_eq!(browser.text("#top-down [aria-selected]"), "0.300 s 30.0% 0.300 s 30.0% lex libapp.so");
    browser.screenshot("top-down");
    browser.click(&format!("{DOWN}:nth-child(2) .twist"));
    assert_eq!(names(browser, DOWN), "app main work [unsampled]");
}

fn narrow_window(browser: &mut Browser) {
    let size = serde_json::json!({"width": 480, "height": 720, "deviceScaleFactor": 1, "mobile": false});
    browser.call("Emulation.setDeviceMetricsOverride", size);
    for (key, part, least) in [("1", "#search", 100), ("3", ".indented", 200), ("5", "#source-pane", 400)] {
        browser.press(key);
        let place = format!("document.querySelector('{part}').getBoundingClientRect()");
        assert_eq!(browser.eval(&format!("{place}.width >= {least} && {place}.right <= 480")), true, "{part}");
    }
}

fn address_and_theme(browser: &mut Browser) {
    let background = "getComputedStyle(document.body).backgroundColor";
    let light = browser.eval(background);
    browser.press("d 4 h");
    browser.drag("#lanes svg", 0.2, 0.9);
    let (rows, dark) = (browser.texts(DOWN), browser.eval(background));
    assert_ne!(light, dark);
    let address = browser.eval("location.href");
    browser.eval("history.back()");
    browser.wait_for("!document.querySelector('.chip')");
    browser.load(address.as_str().unwrap());
    assert_eq!((browser.texts(DOWN), browser.eval(background)), (rows, dark));
    browser.screenshot("dark");
}

#[test]
fn ranks_waits_and_names_that_look_like_markup() {
    const MARKUP: &str = "<img src=x onerror=alert(1)></script>&amp";
    let (sandbox, mut job) = (Sandbox::new(), job());
    (job[1].thread.name, job[1].thread.process_name) = (MARKUP.into(), MARKUP.into());
    job[1].notes.extend([Note::Mark { time_ns: 0, label: MARKUP.into() }, Note::Finding(Finding::new("odd", MARKUP))]);
    job[1].add(&format!("main;{MARKUP}"), 100);
    Recording::save_all(&job, &sandbox, "r");
    let viewer = Viewer::start(&sandbox);
    let browser = &mut Browser::open(&sandbox, &viewer.address);

    assert_eq!(browser.texts("#lanes .title"), ["rank 0 node0 0.200 s", "rank 1 node1 0.700 s"]);
    assert_eq!(browser.text(".opener"), "Host\nRank\nProcess\nThread\nModule");
    browser.choose("Lanes", "thread");
    for place in ["#lanes", ".marks", ".findings", ".top-function"] {
        assert!(browser.text(place).contains(MARKUP), "{place}");
    }
    browser.click(".top-function .row:nth-child(2)");
    browser.press("f 5 4 h 2");
    assert_eq!(browser.text(".chip"), format!("stack={MARKUP}"));
    assert_eq!(browser.text("#extent"), "0.100 s");
    assert_eq!(browser.eval("document.images.length"), 1);

    browser.press("r");
    browser.click("#pick-host");
    browser.click("#picker .row:nth-child(2) input");
    assert_eq!([browser.text(".chip"), browser.text("#extent")], ["host=node0", "0.200 s"]);
    browser.press("Escape r");
    browser.choose("Metric", "wait");
    browser.hover("canvas", (0.5, 3.5 / 4.0));
    assert!(browser.text("#tip").starts_with("barrier libapp.so 0.400 s (100.0%)"), "{}", browser.text("#tip"));
    let lane = 1 + browser.texts("#lanes .title").iter().position(|title| title.contains("rank 0")).unwrap();
    browser.hover(&format!("#lanes .lane:nth-child({lane}) svg"), (0.5, 0.5));
    assert!(browser.text("#tip").ends_with("0.0% running · 100.0% blocked"), "{}", browser.text("#tip"));
    browser.screenshot("waits");
}

#[test]
fn a_real_run_shows_its_source_its_assembly_and_what_lacks_symbols() {
    let sandbox = Sandbox::new();
    sandbox.sh("cc -g -O2 $SRC/inlined_shares.c -o named; cc -s -O1 $SRC/inlined_shares.c -o stripped");
    sandbox.prof("collect -- sh -c './named; ./stripped'").succeeds();
    let viewer = Viewer::start(&sandbox);
    let browser = &mut Browser::open(&sandbox, &format!("{}#view=bottom-up&search=outer", viewer.address));

    browser.press("ArrowDown Enter");
    assert_eq!(names(browser, "footer"), "outer");
    assert!(
        browser.text("#source-pane [aria-selected]").ends_with(" 9 inlined();"),
        "{}",
        browser.text("#source-pane")
    );
    browser.press("ArrowDown");
    assert!(browser.text("#assembly-pane .linked").contains("<called>"), "{}", browser.text("#assembly-pane"));
    browser.screenshot("source");
    browser.press("ArrowRight h");
    assert!(browser.text("#assembly-pane [aria-selected]").contains('%'));
    assert_eq!(browser.texts("#source-pane .linked").len(), 1);

    browser.press("6");
    let missing = browser.text("#symbols details[open]");
    assert!(
        missing.contains("stripped") && missing.contains("--search-dir") && missing.contains("Searched"),
        "{missing}"
    );
    assert!(browser.text("#symbols summary").contains("named functions and lines"));
    browser.screenshot("symbols");
}

#[test]
fn the_summary_has_the_sections_of_the_analysis() {
    let sandbox = Sandbox::new();
    sandbox.prof("collect -a threading -- sleep 0.2").succeeds();
    let viewer = Viewer::start(&sandbox);
    let text = Browser::open(&sandbox, &viewer.address).text("#summary");
    assert!(["Blocked", "Wait (s)", "on average"].iter().all(|part| text.contains(part)), "{text}");
}

#[test]
fn a_warning_and_the_callers_are_in_sight() {
    let sandbox = Sandbox::new();
    let filler = "n = n * 3 + 1;\n".repeat(150);
    sandbox
        .write("long.c", format!("volatile int n;\nint main() {{ for (int i = 0; i < 500000; i++) {{\n{filler}}} }}"));
    sandbox.sh(r#"cc -g -O1 long.c -o long; "$PROF" collect -r r -- ./long; touch -d tomorrow long.c"#);
    let stacks: Vec<_> = (0..80).map(|index| (format!("main;caller{index};f{index}"), 100 - index)).collect();
    let in_sight = |browser: &mut Browser, part: &str| {
        let place = format!("document.querySelector('{part}').getBoundingClientRect()");
        let seen = format!("document.elementFromPoint({place}.left + 9, {place}.top + 9)?.closest('{part}')");
        assert_eq!(browser.eval(&format!("!!{seen}")), true, "{part}");
    };
    let viewer = Viewer::start(&sandbox);
    let browser = &mut Browser::open(&sandbox, &format!("{}#view=source", viewer.address));
    browser.eval("document.querySelector('#source-pane').scrollTop = 1000");
    in_sight(browser, "#source-pane .warning");

    Recording::of(&Vec::from_iter(stacks.iter().map(|(stack, count)| (&**stack, *count)))).save(&sandbox, "many");
    let viewer = Viewer::of(&sandbox, &mut super::view(&sandbox, "-r many"));
    browser.load(&format!("{}#view=bottom-up&search=f70", viewer.address));
    browser.press("ArrowDown");
    browser.press("c");
    in_sight(browser, "#bottom-up [aria-selected] + .row");
}
