//! The files of the page, built into the binary as they are.

macro_rules! embed {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("assets/", $name)))),*] };
}

const FILES: &[(&str, &str)] = embed![
    "index.html" "icon.svg" "page.css" "timeline.css" "views.css"
    "api.js" "code.js" "colors.js" "dom.js" "filters.js" "flame.js" "flame-paint.js" "format.js" "main.js"
    "state.js" "status.js" "summary.js" "symbols.js" "timeline.js" "timeline-paint.js" "tree.js"
];

/// The media type and text of a file.
pub fn find(name: &str) -> Option<(&'static str, &'static str)> {
    let name = if name.is_empty() { "index.html" } else { name };
    let &(_, text) = FILES.iter().find(|(file, _)| *file == name)?;
    let media_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        _ => "text/javascript",
    };
    Some((media_type, text))
}
